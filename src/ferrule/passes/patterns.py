"""Rewrite rules that read like the identities that they apply.

    @rule(1 / call("sqrt", x))
    def find_rsqrt(x: Value) -> Value:
        return ops.rsqrt(x)

The function gets the pattern's variables by name, and the matched node's primitive as `op`, if it
asks for them. It returns the replacement, or None to decline.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ferrule.graph import Node, Op, Value
from ferrule.graph.graph import Rule
from ferrule.ops.elementwise import Elementwise, scalar_of

Bindings = dict[str, Any]
COMMUTATIVE = (Elementwise("add"), Elementwise("mul"))


class Pattern:
    def match(self, x: Value) -> Bindings | None:
        raise NotImplementedError

    def __mul__(self, other: Pattern | float) -> OpPattern:
        return call("mul", self, other)

    def __truediv__(self, other: Pattern | float) -> OpPattern:
        return call("div", self, other)

    def __rtruediv__(self, other: float) -> OpPattern:
        return call("div", other, self)

    def __pow__(self, other: Pattern | float) -> OpPattern:
        return call("pow", self, other)


@dataclass(frozen=True)
class AnyValue(Pattern):
    """Any value."""

    name: str

    def match(self, x: Value) -> Bindings:
        return {self.name: x}


@dataclass(frozen=True)
class Number(Pattern):
    """A constant of one element: this number, or else any, which is bound to this name."""

    wanted: float | str

    def match(self, x: Value) -> Bindings | None:
        if (number := scalar_of(x)) is not None and isinstance(self.wanted, str):
            return {self.wanted: number}
        return {} if number == self.wanted else None


@dataclass(frozen=True)
class OpPattern(Pattern):
    """A result of this primitive, or of one of this class, which may be bound to a name."""

    op: Op | type[Op]
    operands: tuple[Pattern, ...]
    name: str = ""

    def match(self, x: Value) -> Bindings | None:
        return self.match_node(x.recipe.op, x.recipe.inputs) if x.recipe else None

    def match_node(self, op: Op, inputs: tuple[Value, ...]) -> Bindings | None:
        is_wanted = isinstance(op, self.op) if isinstance(self.op, type) else op == self.op
        if not is_wanted or len(inputs) != len(self.operands):
            return None
        for order in (inputs, inputs[::-1]) if op in COMMUTATIVE else (inputs,):
            found = [operand.match(x) for operand, x in zip(self.operands, order, strict=True)]
            if (bindings := _merged({self.name: op} if self.name else {}, *found)) is not None:
                return bindings
        return None


def _merged(*parts: Bindings | None) -> Bindings | None:
    """None unless all matched, and a name that is repeated has one meaning."""
    merged: Bindings = {}
    for part in parts:
        if part is None or any(merged[name] != part[name] for name in merged.keys() & part):
            return None
        merged |= part
    return merged


def call(op: str | type[Op], *operands: Pattern | float, name: str = "") -> OpPattern:
    """A string names an elementwise function."""
    patterns = tuple(x if isinstance(x, Pattern) else Number(x) for x in operands)
    return OpPattern(Elementwise(op) if isinstance(op, str) else op, patterns, name)


def rule(*patterns: OpPattern) -> Callable[[Callable[..., Value | None]], Rule]:
    def make(function: Callable[..., Value | None]) -> Rule:
        wanted = list(inspect.signature(function).parameters)

        def rewrite(node: Node, inputs: tuple[Value, ...]) -> Value | None:
            for pattern in patterns:
                if (found := pattern.match_node(node.op, inputs)) is not None:
                    found["op"] = node.op
                    return function(**{name: found[name] for name in wanted if name in found})
            return None

        return rewrite

    return make


def first_of(*rules: Rule) -> Rule:
    def rewrite(node: Node, inputs: tuple[Value, ...]) -> Value | tuple[Value, ...] | None:
        return next((y for each in rules if (y := each(node, inputs)) is not None), None)

    return rewrite

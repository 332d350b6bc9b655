"""Tensors whose shapes differ between a loop's iterations, or between branches."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ferrule.graph import Dim, Shape, Sym, Value, apply, constant
from ferrule.graph.formulas import evaluate, symbols_of
from ferrule.ops.checks import replace_dim
from ferrule.ops.elementwise import Cast, cast
from ferrule.ops.halves import rounded, widened
from ferrule.ops.known import counts
from ferrule.ops.movement import Concat, Reserve, concat, full
from ferrule.ops.views import narrow, reshape


class Blank(Value):
    """Rows of zeros whose type and shape are not known yet, as in a new list.

    It is part of no graph. A loop or a branch gives it the type of what takes its place.
    """

    def __init__(self, count: Dim = 0) -> None:
        super().__init__(np.dtype(bool), (count,))


def filled(x: Value, like: Value) -> Value:
    """`x`, with the rows of `like` if it is blank."""
    if not isinstance(x, Blank) or isinstance(like, Blank):
        return x
    return full((x.shape[0], *like.shape[1:]), 0, like.dtype)


def extended(rows: Value, more: Value) -> Value:
    return concat([filled(rows, more), more], 0)


def is_inner(dim: Dim) -> bool:
    """Whether a size is measured inside a loop, and so may differ on each iteration."""
    return isinstance(dim, Sym) and not symbols_of(dim.formula).isdisjoint(dim.scope.inner)


def differ(a: Dim, b: Dim) -> bool:
    """As `!=`, but also with a loop's sizes at 1: they often agree only on the first iteration."""
    if isinstance(gap := a - b, Sym) and is_inner(gap):
        with suppress(ZeroDivisionError):
            if evaluate(gap.formula, gap.scope.typical | dict.fromkeys(gap.scope.inner, 1)):
                return True
    return a != b


def are_alike(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and not any(map(differ, a, b))


@dataclass(frozen=True)
class ReservedBuffer:
    """A tensor of varying shape, as a buffer that holds it at index 0 and its sizes on `axes`."""

    shape: Shape
    axes: tuple[int, ...] = ()

    def pack(self, x: Value) -> list[Value]:
        sizes = enumerate(self.shape)
        x = reshape(x, [x.shape[axis] if axis in self.axes else size for axis, size in sizes])
        if not self.axes:
            return [x]
        lengths = np.array([x.shape[axis] for axis in self.axes], object)
        return [apply(Reserve(self.shape), x), constant(lengths, np.int64)]

    def unpack(self, values: Iterator[Value]) -> Value:
        x = next(values)
        for axis, length in zip(self.axes, counts(next(values)) if self.axes else [], strict=True):
            x = narrow(x, axis, 0, length)
        return x


def stored(x: Value) -> Value:
    """As `rounded`, but each part of a concat by itself, so a float16 KV cache grows in place."""
    if x.dtype != np.float16 or not isinstance(op := (wide := widened(x)).op, Concat):
        return x if isinstance(x, Blank) else rounded(x)
    return concat([_narrowed(part) for part in wide.operands], op.axis)


def _narrowed(wide: Value) -> Value:
    is_copy = isinstance(wide.op, Cast) and wide.operands[0].dtype == np.float16
    return wide.operands[0] if is_copy else cast(wide, np.float16)


def common_start(a: Value, b: Value, axis: int) -> tuple[list[Value], Value, Value]:
    """The tensor that both begin with along an axis, if there is one, and the rest of each."""
    first, second = (x.operands if x.op == Concat(axis) else (x,) for x in (a, b))
    if first[0] is not second[0]:
        return [], a, b
    nothing = full(replace_dim(a.shape, axis, 0), 0, a.dtype)
    a, b = (concat(parts[1:] or [nothing], axis) for parts in (first, second))
    return [first[0]], a, b

"""Sizes as plain data: polynomials in symbols, and what a program assumes of them."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

# Formulas are nested tuples, so they hash and sort. An atom is ("size", name), ("div", formula,
# formula) or ("ramp", formula), which is the formula or zero, whichever is larger. No atom is ever
# negative, so machine code may divide unsigned.
Atom: TypeAlias = tuple[Any, ...]
Formula: TypeAlias = tuple[tuple[tuple[Atom, ...], int], ...]
# (relation of the formula to zero: "==" or "<", formula, whether it held).
Guard: TypeAlias = tuple[str, Formula, bool]

ROOM = "loop.room"  # the symbol for the spare capacity of a growing loop state, such as a KV cache


class Irregular(Exception):
    """A size inside a branch or a loop broke a guard, so the path of this call must be unrolled."""


def evaluate(formula: Formula, sizes: Mapping[str, Any]) -> Any:
    """A formula's value, given its symbols as integers or as anything with their arithmetic."""
    total = 0
    for atoms, factor in formula:
        total = total + math.prod([_value(atom, sizes) for atom in atoms], start=factor)
    return total


def _value(atom: Atom, sizes: Mapping[str, Any]) -> Any:
    if atom[0] == "size":
        return sizes[atom[1]]
    x = evaluate(atom[1], sizes)
    return x // evaluate(atom[2], sizes) if atom[0] == "div" else (x + abs(x)) // 2


@lru_cache(maxsize=4096)
def symbols_of(formula: Formula) -> frozenset[str]:
    found: set[str] = set()
    for kind, *parts in (atom for atoms, _ in formula for atom in atoms):
        found.update(*([parts] if kind == "size" else map(symbols_of, parts)))
    return frozenset(found)


def relates(relation: str, difference: Any) -> Any:
    return difference == 0 if relation == "==" else difference < 0


def holds(guard: Guard, sizes: Mapping[str, int]) -> bool:
    relation, formula, answer = guard
    try:
        return bool(relates(relation, evaluate(formula, sizes)) == answer)
    except ZeroDivisionError:
        return False


def text(formula: Formula, spell: Callable[[str], str] = str) -> str:
    """A Python expression. `spell` gives each symbol's."""

    def atom(kind: str, *parts: Any) -> str:
        if kind == "size":
            return spell(parts[0])
        inner = [text(part, spell) for part in parts]
        return f"(({inner[0]})//({inner[1]}))" if kind == "div" else f"max({inner[0]},0)"

    terms = (
        "*".join([str(factor)] * (factor != 1 or not atoms) + [atom(*a) for a in atoms])
        for atoms, factor in reversed(formula)
    )
    return "+".join(terms).replace("+-", "-")


def checker(guards: Sequence[Guard]) -> Callable[[Mapping[str, int]], bool]:
    """A function that tests all the guards. It is compiled, since each new shape runs it."""
    tests = (
        f"({text(formula, lambda name: f'sizes[{name!r}]')}{relation}0)=={answer}"
        for relation, formula, answer in guards
    )
    function = eval(f"lambda sizes: all(({''.join(f'{test},' for test in tests)}))")

    def check(sizes: Mapping[str, int]) -> bool:
        try:
            return bool(function(sizes))
        except ZeroDivisionError:
            return False

    return check

"""Dimensions: plain integers, or polynomials in the sizes that vary between calls.

A `Sym` behaves like an int, so shape code is written once for both. Arithmetic stays symbolic.
A comparison answers from the example sizes and records a guard; the compiled variant then serves
every call that passes its guards. Where either answer would be correct and one is merely faster,
ask with `same` or `hint`, which record nothing.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

# Formulas are nested tuples, so they hash, sort and pass through JSON. An atom is ("size", name)
# or ("div", formula, formula). No atom is ever negative, so machine code may divide unsigned.
Atom: TypeAlias = tuple[Any, ...]
Formula: TypeAlias = tuple[tuple[tuple[Atom, ...], int], ...]
Guard: TypeAlias = tuple[str, Formula, bool]  # formula "==" or "<" zero, and the answer given


class Scope:
    """The symbols of one variant: their example values, and what has been assumed of them."""

    def __init__(self) -> None:
        self.examples: dict[str, int] = {}
        self.guards: set[Guard] = set()

    def symbol(self, name: str, example: int) -> Sym:
        self.examples[name] = example
        return Sym((((("size", name),), 1),), self)


class Sym:
    """A dimension that is known only at run time."""

    __slots__ = ("formula", "scope")

    def __init__(self, formula: Formula, scope: Scope) -> None:
        self.formula = formula
        self.scope = scope

    def _sum(self, terms: Iterable[tuple[tuple[Atom, ...], int]]) -> Dim:
        total: Counter[tuple[Atom, ...]] = Counter()
        for atoms, factor in terms:
            total[tuple(sorted(atoms))] += factor
        formula = tuple(sorted(term for term in total.items() if term[1]))
        return Sym(formula, self.scope) if any(a for a, _ in formula) else total[()]

    def __add__(self, other: Dim) -> Dim:
        if not hasattr(other, "__index__"):  # a graph value, which takes a dimension as an operand
            return NotImplemented
        return self._sum(self.formula + formula_of(other))

    def __mul__(self, other: Dim) -> Dim:
        if not hasattr(other, "__index__"):
            return NotImplemented
        return self._sum((a + b, m * n) for a, m in self.formula for b, n in formula_of(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __abs__(self) -> Dim:
        return -self if self < 0 else self

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return self._divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return self._divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def _divide(self, top: Dim, bottom: Dim) -> Dim:
        if bottom == 0:
            raise ZeroDivisionError("a dimension is divided by zero")
        if bottom < 0:
            return self._divide(-top, -bottom)
        if same(top, bottom):
            return 1
        terms, divisor = formula_of(top), formula_of(bottom)
        if not isinstance(bottom, Sym):
            whole = self._sum((atoms, n // int(bottom)) for atoms, n in terms)
            rest = self._sum((atoms, n % int(bottom)) for atoms, n in terms)
            return whole + self._quotient(rest, bottom) if isinstance(rest, Sym) else whole
        common, factor = Counter(divisor[0][0]), divisor[0][1]
        if len(divisor) == 1 and all(common <= Counter(a) and n % factor == 0 for a, n in terms):
            return self._sum(
                (tuple((Counter(a) - common).elements()), n // factor) for a, n in terms
            )
        return self._quotient(top, bottom) if top >= 0 else -((bottom - 1 - top) // bottom)

    def _quotient(self, top: Dim, bottom: Dim) -> Dim:
        return self._sum([((("div", formula_of(top), formula_of(bottom)),), 1)])

    def _assume(self, relation: str, difference: Dim) -> bool:
        answer = _relates(relation, hint(difference))
        if isinstance(difference, Sym):
            self.scope.guards.add((relation, difference.formula, answer))
        return answer

    def __eq__(self, other: object) -> bool:
        if not hasattr(other, "__index__"):
            return NotImplemented
        return self._assume("==", self - other)  # type: ignore[operator]

    def __lt__(self, other: Dim) -> bool:
        return self._assume("<", self - other)

    def __gt__(self, other: Dim) -> bool:
        return self._assume("<", other - self)

    def __le__(self, other: Dim) -> bool:
        return not self > other

    def __ge__(self, other: Dim) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """Give up on this dimension: the variant will serve only its example value."""
        self._assume("==", self - hint(self))
        return hint(self)

    def __hash__(self) -> int:
        return hash(self.formula)

    def __repr__(self) -> str:
        return _text(self.formula)


Dim: TypeAlias = int | Sym
Shape: TypeAlias = tuple[Dim, ...]


def formula_of(dim: Dim) -> Formula:
    return dim.formula if isinstance(dim, Sym) else (((), int(dim)),)


def evaluate(formula: Formula, sizes: Mapping[str, Any]) -> Any:
    """A formula's value, given its symbols as integers or as anything with their arithmetic."""

    def atom(kind: str, *parts: Any) -> Any:
        if kind == "size":
            return sizes[parts[0]]
        return evaluate(parts[0], sizes) // evaluate(parts[1], sizes)

    return sum(math.prod((atom(*a) for a in atoms), start=factor) for atoms, factor in formula)


def symbols_of(formula: Formula) -> set[str]:
    found: set[str] = set()
    for kind, *parts in (atom for atoms, _ in formula for atom in atoms):
        found.update(parts if kind == "size" else symbols_of(parts[0]) | symbols_of(parts[1]))
    return found


def holds(guard: Guard, sizes: Mapping[str, int]) -> bool:
    relation, formula, answer = guard
    try:
        return _relates(relation, evaluate(formula, sizes)) == answer
    except ZeroDivisionError:
        return False


def hint(dim: Dim) -> int:
    """The example value. It may steer a choice between equally correct codes, and nothing else."""
    return int(evaluate(dim.formula, dim.scope.examples) if isinstance(dim, Sym) else dim)


def same(a: Dim | Shape, b: Dim | Shape) -> bool:
    """Whether two dimensions, or two shapes, are equal at every size."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, Sym) or isinstance(b, Sym):
        return isinstance(a, Sym) and isinstance(b, Sym) and a.formula == b.formula
    return a == b


def size_of(shape: Iterable[Dim]) -> Dim:
    size: Dim = 1
    for dim in shape:
        size = size * dim
    return size


def ceil_div(a: Any, b: Any) -> Any:
    return (a + (b - 1)) // b


def _relates(relation: str, difference: int) -> bool:
    return difference == 0 if relation == "==" else difference < 0


def _text(formula: Formula) -> str:
    def atom(kind: str, *parts: Any) -> str:
        return str(parts[0]) if kind == "size" else f"(({_text(parts[0])})//({_text(parts[1])}))"

    terms = (
        "*".join([str(factor)] * (factor != 1 or not atoms) + [atom(*a) for a in atoms])
        for atoms, factor in reversed(formula)
    )
    return "+".join(terms).replace("+-", "-")

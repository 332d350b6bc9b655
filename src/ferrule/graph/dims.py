"""Dimensions: plain integers, or polynomials in the sizes that vary between calls.

A `Sym` behaves like an int, so shape code is written once for both. Arithmetic stays symbolic.
A comparison answers from the example sizes and records a guard; the compiled variant then serves
every call that passes its guards. Where either answer would be correct and one is merely faster,
ask with `same` or `typical`, which ignore the example sizes. So all the calls that a variant serves
would compile to that very variant.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

from ferrule.graph.formulas import Atom, Formula, Guard, evaluate, relates, symbols_of, text

TYPICAL_SIZE = 256


class Scope:
    """The symbols of one variant: their example values, and what has been assumed of them."""

    def __init__(self) -> None:
        self.examples: dict[str, int] = {}
        self.typical: dict[str, int] = {}
        self.guards: set[Guard] = set()
        self.fixed: set[str] = set()  # the symbols whose examples became numbers in the graph
        self.erratic: set[str] = set()  # symbols from data, whose guards would often fail
        self.inner: list[str] = []  # symbols measured inside branches and loops, in order
        self.hashes = 0  # how often a `Sym` was hashed, which records no guard
        self.is_tracing = True  # examples change only while evaluating
        self.checks: dict[str, list[Guard]] = {}  # `inner_guards`, while evaluating
        self._syms: dict[Formula, Sym] = {}  # equal ones are one object, and so share their memos

    def symbol(self, name: str, example: int, typical: int = TYPICAL_SIZE) -> Sym:
        self.examples[name] = example
        self.typical.setdefault(name, typical)
        return self.sym((((("size", name),), 1),))

    def sym(self, formula: Formula) -> Sym:
        if formula not in self._syms:
            self._syms[formula] = Sym(formula, self)
        return self._syms[formula]

    def inner_guards(self) -> dict[str, list[Guard]]:
        """The guards on `inner` symbols, each keyed by the last of its symbols to be measured."""
        places = {name: i for i, name in enumerate(self.inner)}
        guards: dict[str, list[Guard]] = {name: [] for name in places}
        for guard in sorted(self.guards):
            if names := symbols_of(guard[1]) & places.keys():
                guards[max(names, key=places.__getitem__)].append(guard)
        return guards

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Run reference kernels inside: their use of the example sizes records no guards."""
        saved, self.is_tracing = (self.guards, self.fixed, self.examples, self.is_tracing), False
        self.checks = self.inner_guards() if self.inner and saved[-1] else self.checks
        self.guards, self.fixed, self.examples = set(), set(), dict(self.examples)
        try:
            yield
        finally:
            self.guards, self.fixed, self.examples, self.is_tracing = saved


class Sym:
    """A dimension that is known only at run time."""

    __slots__ = ("_example", "_memo", "_text", "formula", "scope")

    def __init__(self, formula: Formula, scope: Scope) -> None:
        self.formula = formula
        self.scope = scope
        self._memo: dict[tuple[object, ...], tuple[Any, Any]] = {}
        self._example: int | None = None
        self._text = ""

    def _sum(self, terms: Iterable[tuple[tuple[Atom, ...], int]]) -> Dim:
        total: dict[tuple[Atom, ...], int] = {}
        for atoms, factor in terms:
            key = tuple(sorted(atoms))
            total[key] = total.get(key, 0) + factor
        formula = tuple(sorted(term for term in total.items() if term[1]))
        return self.scope.sym(formula) if any(a for a, _ in formula) else total.get((), 0)

    def _remembered(self, operation: Callable[[Sym, Dim], Dim], other: Dim) -> Dim:
        """Memoized `operation`: layers repeat the same arithmetic, and formulas hash slowly."""
        if type(other) is Sym:
            key: tuple[object, ...] = operation, None, id(other)
        elif hasattr(other, "__index__"):
            key = operation, operator.index(other)  # an array of floats must not be rounded
        else:  # a graph value, which takes a dimension as an operand
            return NotImplemented  # type: ignore[no-any-return]
        if (known := self._memo.get(key)) is None:
            known = self._memo[key] = operation(self, other), other
        result: Dim = known[0]
        return result

    def _add(self, other: Dim) -> Dim:
        return self._sum(self.formula + formula_of(other))

    def _multiply(self, other: Dim) -> Dim:
        return self._sum((a + b, m * n) for a, m in self.formula for b, n in formula_of(other))

    def __add__(self, other: Dim) -> Dim:
        return self._remembered(Sym._add, other)

    def __mul__(self, other: Dim) -> Dim:
        return self._remembered(Sym._multiply, other)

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
        if not isinstance(difference, Sym):
            return bool(relates(relation, difference))
        guards, key = self.scope.guards, (relation,)
        if (known := difference._memo.get(key)) and known[1] is guards and self.scope.is_tracing:
            return bool(known[0])
        if relation == "<" and all(factor >= 0 for _, factor in difference.formula):
            answer = False
        else:
            answer = bool(relates(relation, hint(difference)))
            guards.add((relation, difference.formula, answer))
        difference._memo[key] = answer, guards
        return answer

    def __eq__(self, other: object) -> bool:
        if hasattr(other, "__float__") and not hasattr(other, "__index__"):
            return int(self) == other
        if not hasattr(other, "__index__"):
            return NotImplemented
        return self is other or self._assume("==", self - other)  # type: ignore[operator]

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
        """Specialize: guard on the example value, so that the variant serves only that size."""
        self._assume("==", self - hint(self))
        self.scope.fixed |= symbols_of(self.formula)
        return hint(self)

    def __hash__(self) -> int:
        self.scope.hashes += 1
        return hash(self.formula)

    def __repr__(self) -> str:
        self._text = self._text or text(self.formula)  # every check formats its message first
        return self._text


Dim: TypeAlias = int | Sym
Shape: TypeAlias = tuple[Dim, ...]


def formula_of(dim: Dim) -> Formula:
    return dim.formula if isinstance(dim, Sym) else (((), int(dim)),)


def hint(dim: Dim) -> int:
    """The example value: for messages, limits and reference kernels. It must not steer code."""
    if not isinstance(dim, Sym):
        return int(dim)
    if not dim.scope.is_tracing:
        return int(evaluate(dim.formula, dim.scope.examples))
    if dim._example is None:
        dim._example = int(evaluate(dim.formula, dim.scope.examples))
    return dim._example


def typical(dim: Dim) -> int:
    """A likely value that is the same for every call, for choices that only affect speed."""
    if not isinstance(dim, Sym):
        return int(dim)
    with suppress(ZeroDivisionError):
        return max(int(evaluate(dim.formula, dim.scope.typical)), 1)
    return TYPICAL_SIZE


def larger(a: Dim, b: Dim) -> Dim:
    """`max`. For sizes that come from data it is a formula, which serves either outcome."""
    return b + ramp(a - b) if is_erratic(a - b) else max(a, b)


def smaller(a: Dim, b: Dim) -> Dim:
    """`min`. For sizes that come from data it is a formula, which serves either outcome."""
    return a - ramp(a - b) if is_erratic(a - b) else min(a, b)


def is_erratic(dim: Dim) -> bool:
    """Whether it comes from data, so its sign may vary. Huge slice ends do not count."""
    if not isinstance(dim, Sym) or dim.scope.erratic.isdisjoint(symbols_of(dim.formula)):
        return False
    return all(abs(factor) < 1 << 30 for _, factor in dim.formula)


def ramp(dim: Dim) -> Dim:
    """`max(dim, 0)`, with no guard."""
    if not isinstance(dim, Sym):
        return max(dim, 0)
    signs = {factor > 0 for _, factor in dim.formula}
    if len(signs) == 1:
        return dim if signs.pop() else 0
    return dim.scope.sym((((("ramp", dim.formula),), 1),))


def same(a: Dim | Shape, b: Dim | Shape) -> bool:
    """Whether two dimensions, or two shapes, are equal at every size."""
    if a is b or (type(a) is int and type(b) is int):
        return a is b or a == b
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

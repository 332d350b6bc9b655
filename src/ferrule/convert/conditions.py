"""What a graph assumes of its sizes, as checks that the converted file makes when it runs."""

import math
from collections.abc import Iterable, Iterator, Set
from typing import Any, NamedTuple

import numpy as np

from ferrule.convert.nodes import call, integers
from ferrule.graph import Dim, Scope, Sym, Type, Value
from ferrule.graph.dims import formula_of
from ferrule.graph.formulas import Atom, Formula, Guard, evaluate, symbols_of

# Comparing with a number this large stands for "to the end", or for Ferrule's own limit.
ENDLESS = 2**31 - 2**10
LONGEST_PERIOD = 4096
RELATIONS = {("==", True): "==", ("==", False): "!=", ("<", True): "<", ("<", False): ">="}


class Condition(NamedTuple):
    text: str
    is_broken: Value


def size_conditions(guards: Iterable[Guard], scope: Scope, positive: Set[str]) -> list[Condition]:
    conditions = (condition(guard, scope) for guard in needed_guards(guards, scope, positive))
    return sorted(conditions, key=lambda c: (len(c.text), c.text))


def needed_guards(guards: Iterable[Guard], scope: Scope, positive: Set[str]) -> set[Guard]:
    """Fewer and simpler guards that say the same, taking the `positive` symbols not to be zero."""
    needed = {part for guard in guards for part in _simplest(guard, scope)}
    needed = {guard for guard in needed if not _always_holds(guard, positive)}
    return needed - {weak for weak in needed for strong in needed if _implies(strong, weak)}


def condition(guard: Guard, scope: Scope) -> Condition:
    relation, formula, answer = guard
    flag = Type(np.dtype(bool), (1,))
    kind = "Equal" if relation == "==" else "Less"
    test = call(kind, flag, integers(Sym(formula, scope)), integers(0))  # a primitive would fold
    left, right = (
        Sym(tuple((atoms, abs(n)) for atoms, n in formula if n * sign > 0), scope)
        for sign in (1, -1)
    )
    text = f"{repr(left) or 0} {RELATIONS[relation, answer]} {repr(right) or 0}"
    return Condition(text, call("Not", flag, test) if answer else test)


def _simplest(guard: Guard, scope: Scope) -> Iterator[Guard]:
    """The same in one spelling, so that repeats are seen: an equation, or `formula >= 0`."""
    relation, formula, answer = guard
    dim = Sym(formula, scope)
    if relation == "<":
        yield from _not_negative(-dim - 1 if answer else dim, scope)
    elif len(formula) == 1 and not answer:
        for atom in formula[0][0]:
            yield from _not_negative(Sym((((atom,), 1),), scope) - 1, scope)
    else:
        common = math.gcd(*(n for _, n in formula)) * (1 if formula[-1][1] > 0 else -1)
        yield relation, tuple((atoms, n // common) for atoms, n in formula), answer


def _not_negative(dim: Dim, scope: Scope) -> Iterator[Guard]:
    terms = dict(formula_of(dim))
    number = terms.pop((), 0)
    if number >= ENDLESS:
        return
    common = math.gcd(*terms.values())
    terms, number = {atoms: n // common for atoms, n in terms.items()}, number // common
    match list(terms.items()):
        case [((("div", top, (((), bottom),)),), 1)]:
            yield from _not_negative(Sym(top, scope) + number * bottom, scope)
        case [(atoms, 1)] if len(atoms) > 1 and number == -1:
            for atom in atoms:
                yield from _not_negative(Sym((((atom,), 1),), scope) - 1, scope)
        case _:
            yield "<", formula_of(Sym(tuple(terms.items()), scope) + number), False


def _implies(strong: Guard, weak: Guard) -> bool:
    """Whether two lower bounds differ only in their number, and the first is the higher."""
    a, b = dict(strong[1]), dict(weak[1])
    return strong[0] == weak[0] == "<" and a.pop((), 0) < b.pop((), 0) and a == b


def _always_holds(guard: Guard, positive: Set[str]) -> bool:
    relation, formula, answer = guard
    low, high = _bounds(formula, positive)
    if relation == "<":
        return low >= 0 or _never_negative(formula, positive)
    return not answer and (high < 0 or low > 0 or abs(dict(formula).get((), 0)) >= ENDLESS)


def _never_negative(formula: Formula, positive: Set[str]) -> bool:
    """Proves it for a sum of quotients of one size, which grows alike in each of its periods."""
    names, period = symbols_of(formula), _period(formula)
    if len(names) > 1 or not 0 < period <= LONGEST_PERIOD:
        return False
    values = evaluate(formula, dict.fromkeys(names, np.arange(period + 1) + (names <= positive)))
    return bool(values.min() >= 0 and values[-1] >= values[0])


def _period(formula: Formula) -> int:
    """Zero if it multiplies or divides by anything but numbers."""

    def period(atoms: tuple[Atom, ...]) -> int:
        match atoms:
            case () | (("size", _),):
                return 1
            case (("div", top, (((), int(bottom)),)),):
                return _period(top) * bottom
        return 0

    return math.lcm(*(period(atoms) for atoms, _ in formula))


def _bounds(formula: Formula, positive: Set[str]) -> tuple[float, float]:
    def lowest(kind: str, *parts: Any) -> int:
        if kind == "size":
            return int(parts[0] in positive)
        if kind == "ramp":
            return int(max(_bounds(parts[0], positive)[0], 0))
        top, bottom = _bounds(parts[0], positive)[0], _bounds(parts[1], positive)[1]
        return int(top // bottom) if top > 0 else 0

    low = high = 0.0
    for atoms, factor in formula:
        ends = factor * math.prod(lowest(*a) for a in atoms), factor * (math.inf if atoms else 1)
        low, high = low + min(ends), high + max(ends)
    return low, high

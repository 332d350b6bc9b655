"""The calls that go one way through a model, and the calls just outside them.

A trace, even one that fails, shows a *region*: the calls that pass its guards.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from ferrule.graph.formulas import Formula, Guard, evaluate, holds, symbols_of
from ferrule.variants.measuring import CallTrace
from ferrule.variants.symbols import Shapes, equated

SIZES = (*range(2, 9), 1, 15, 16, 17, 32, 33, 48, 63, 64, 100, 128, 224, 255, 256, 512, 1000, 1024)
LARGEST = 1 << 20  # the largest size that is tried
LIMIT = 1 << 30  # a guard with such a number only keeps a tensor within Ferrule's limits


@dataclass(frozen=True)
class Point:
    """A call, as far as guards can tell."""

    sizes: tuple[tuple[str, int], ...]  # of the inputs' symbols
    seen: tuple[tuple[int, ...], ...] = ()  # the first measurements


class Region:
    def __init__(self, trace: CallTrace, shapes: Shapes, point: Point) -> None:
        self.measured, examples = trace.measured, trace.scope.examples
        self.guards = [guard for guard in sorted(trace.scope.guards) if not _is_limit(guard[1])]
        seen = (
            tuple(sign * examples[name] for name, sign in zip(m.symbols, m.signs, strict=True))
            for m in self.measured
        )
        self.point = replace(point, seen=tuple(seen))
        pairs = zip(shapes, equated(shapes, trace.scope), strict=True)
        self._leaders = {a: b for old, new in pairs for a, b in zip(old, new, strict=True)}

    def __contains__(self, point: Point) -> bool:
        """Whether the point passes the guards. Sizes that it does not give may be anything."""
        for measured, numbers in zip(self.measured, point.seen, strict=False):
            signs = [-1 if n < 0 else 1 for n in numbers]
            if len(signs) == len(measured.signs) and signs != measured.signs:
                return False
        sizes = self._sizes(point)
        return all(holds(guard, sizes) for guard, names in self._named if names <= sizes.keys())

    def neighbours(self) -> Iterator[Point]:
        """Points outside it that differ in one size, or in sizes that must be equal."""
        nearby = (*self._other_measurements(), *self._other_inputs())
        return (point for point in dict.fromkeys(nearby) if point not in self)

    @cached_property
    def _named(self) -> list[tuple[Guard, frozenset[str]]]:
        return [(guard, symbols_of(guard[1])) for guard in self.guards]

    def _sizes(self, point: Point) -> dict[str, int]:
        sizes = dict(point.sizes)
        for measured, numbers in zip(self.measured, point.seen, strict=False):
            if len(numbers) == len(measured.symbols):
                sizes.update(zip(measured.symbols, map(abs, numbers), strict=True))
        return sizes

    def _other_measurements(self) -> Iterator[Point]:
        seen = self.point.seen
        for stage, measured in enumerate(self.measured):
            negatives = () if measured.are_counts else (-1, -2)
            for i, name in enumerate(measured.symbols):
                for number in (0, 1) if measured.is_flag else (*self._tried([name]), *negatives):
                    changed = (*seen[stage][:i], number, *seen[stage][i + 1 :])
                    yield replace(self.point, seen=(*seen[:stage], changed, *seen[stage + 1 :]))

    def _other_inputs(self) -> Iterator[Point]:
        sizes = dict(self.point.sizes)
        for name in sizes:
            alike = [other for other in sizes if self._leaders[other] == self._leaders[name]]
            for names in (alike, [name]):
                for size in self._tried(names):
                    changed = sizes | dict.fromkeys(names, size)
                    yield replace(self.point, sizes=tuple(changed.items()))

    def _tried(self, names: list[str]) -> list[int]:
        """Common sizes for these symbols, and those around each point where a guard flips."""
        sizes = self._sizes(self.point)
        formulas = (g[1] for g, used in self._named if used & {*names} and used <= sizes.keys())
        roots = (root for formula in formulas for root in _roots(formula, sizes, names))
        near = sorted({size for root in roots for size in (root - 1, root, root + 1) if size > 0})
        return [*SIZES, *near, 0]


def _is_limit(formula: Formula) -> bool:
    return any(abs(factor) >= LIMIT for _, factor in formula)


def _roots(formula: Formula, sizes: Mapping[str, int], names: list[str]) -> Iterator[int]:
    """Sizes of `names` at which the formula reaches zero or leaves it, found by bisection."""

    def sign(size: int) -> int:
        value = evaluate(formula, {**sizes, **dict.fromkeys(names, size)})
        return int(value > 0) - int(value < 0)

    with suppress(ZeroDivisionError):
        first, last = sign(1), sign(LARGEST)
        if first != last:
            yield 1 + bisect_left(range(1, LARGEST), True, key=lambda size: sign(size) != first)
            yield 1 + bisect_left(range(1, LARGEST), True, key=lambda size: sign(size) == last)

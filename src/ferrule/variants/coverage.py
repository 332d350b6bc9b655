"""Compiling ahead of time every variant that a model's calls can need.

Each trace, even one that fails, shows a *region* of calls that go the same way: those that pass its
guards. So the search changes one size at a time, of an input or of a measurement, and traces only
what lies in no region yet.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ferrule.compiler.weights import WeightStore
from ferrule.errors import FerruleError
from ferrule.graph import Array
from ferrule.graph.formulas import holds, symbols_of
from ferrule.variants.dispatch import MOST_VARIANTS
from ferrule.variants.measuring import CallTrace
from ferrule.variants.network import Network
from ferrule.variants.symbols import Shapes, equated
from ferrule.variants.tracing import Traced

MOST_TRACES = 100
SIZES = (
    *range(1, 9),
    15,
    16,
    17,
    32,
    33,
    48,
    63,
    64,
    100,
    128,
    224,
    255,
    256,
    512,
    1000,
    1024,
    4096,
)


@dataclass(frozen=True)
class Candidate:
    sizes: dict[str, int]  # of the inputs' symbols
    seen: list[list[int]] = field(default_factory=list)  # the first measurements


@dataclass
class Coverage:
    variants: list[Candidate] = field(default_factory=list)  # an example for each one stored
    gaps: list[str] = field(default_factory=list)  # the calls that would still compile


def cover(network: Network, example: Sequence[Array]) -> Coverage:
    """Fill the network's cache. `example` is a call's arguments, and need not be a valid one."""
    return _Search(network, example).run()


class _Search:
    def __init__(self, network: Network, example: Sequence[Array]) -> None:
        self.builder, self.example, self.coverage = network.builder, example, Coverage()
        self.shapes = self.builder.axes.abstract(example)
        self.regions: list[CallTrace] = []
        self.first_error: FerruleError | None = None
        self.has_graph, self.store = False, WeightStore()
        for info, array in zip(network.interface.inputs, example, strict=False):
            if info.shape is None:
                self._gap(f"input {info.name!r} with a rank other than {array.ndim}")

    def run(self) -> Coverage:
        pairs = (
            zip(dims, x.shape, strict=True)
            for dims, x in zip(self.shapes, self.example, strict=True)
        )
        sizes = {dim: size for axes in pairs for dim, size in axes if isinstance(dim, str)}
        usual, empty = deque([Candidate(sizes)]), deque[Candidate]()  # empty tensors come last
        while usual or empty:
            candidate = (usual or empty).popleft()
            if any(_contains(region, candidate) for region in self.regions):
                continue
            if len(self.regions) >= MOST_TRACES or len(self.coverage.variants) >= MOST_VARIANTS:
                self._gap(f"further paths through the model, such as for {self._text(candidate)}")
                break
            region = self._visit(candidate)
            for near in _neighbours(candidate, self.shapes, region) if region else ():
                is_empty = 0 in near.sizes.values()
                (empty if is_empty else usual).append(near)
        if self.first_error and not self.has_graph:
            raise self.first_error
        return self.coverage

    def _visit(self, candidate: Candidate) -> CallTrace | None:
        """Trace and compile it. The result is its region, if the search should go on from there."""
        attempts: list[CallTrace] = []
        try:
            traced = self.builder.trace(
                self._arrays(candidate),
                self.shapes,
                candidate.seen,
                may_guess=True,
                attempts=attempts,
            )
        except FerruleError as error:
            self.first_error = self.first_error or error
            self.regions.append(attempts[-1])
            return None if self.has_graph else attempts[-1]
        self.has_graph = True
        self.regions.append(region := attempts[-1])
        if not traced.is_private:
            self.builder.compile(traced, self.store, "it is to be stored ahead of time")
        return region if self._is_stored(traced, candidate) else None

    def _is_stored(self, traced: Traced, candidate: Candidate) -> bool:
        if obstacle := self.builder.why_unstorable(traced):
            self._gap(f"calls such as {self._text(candidate)}: {obstacle}")
            return False
        if any(
            guard[0] == "==" for guards in traced.scope.inner_guards().values() for guard in guards
        ):
            self._gap("calls in which a size inside a loop is steady at first, and then changes")
        self.coverage.variants.append(candidate)
        return True

    def _arrays(self, candidate: Candidate) -> list[Array]:
        def resized(x: Array, dims: list[int | str]) -> Array:
            shape = tuple(candidate.sizes[dim] if isinstance(dim, str) else dim for dim in dims)
            first = x.flat[0] if x.size else np.zeros((), x.dtype)
            return x if x.shape == shape else np.broadcast_to(first, shape)

        return list(map(resized, self.example, self.shapes))

    def _text(self, candidate: Candidate) -> str:
        shapes = [list(x.shape) for x in self._arrays(candidate)]
        return f"inputs of {shapes}" + f" whose data gives {candidate.seen[-1:]}" * bool(
            candidate.seen
        )

    def _gap(self, text: str) -> None:
        if text not in self.coverage.gaps:
            self.coverage.gaps.append(text)


def _contains(region: CallTrace, candidate: Candidate) -> bool:
    """As far as the candidate says: what it leaves to be measured may be anything."""
    sizes = dict(candidate.sizes)
    for measured, numbers in zip(region.measured, candidate.seen, strict=False):
        if measured.signs != [-1 if n < 0 else 1 for n in numbers]:
            return False
        sizes.update(zip(measured.symbols, map(abs, numbers), strict=True))
    guards = (guard for guard in region.scope.guards if symbols_of(guard[1]) <= sizes.keys())
    return all(holds(guard, sizes) for guard in guards)


def _neighbours(candidate: Candidate, shapes: Shapes, region: CallTrace) -> Iterator[Candidate]:
    examples = region.scope.examples
    seen = [
        [s * examples[n] for n, s in zip(m.symbols, m.signs, strict=True)] for m in region.measured
    ]
    for stage, measured in enumerate(region.measured):
        for i, name in enumerate(measured.symbols):
            for number in (0, 1) if measured.is_flag else (0, *_sizes(name, region), -1, -2):
                changed = [number if j == i else n for j, n in enumerate(seen[stage])]
                yield replace(candidate, seen=[*seen[:stage], changed])

    fewer = equated(shapes, region.scope)
    leaders = {
        a: b for old, new in zip(shapes, fewer, strict=True) for a, b in zip(old, new, strict=True)
    }
    for name in candidate.sizes:
        alike = [other for other in candidate.sizes if leaders[other] == leaders[name]]
        for size in (*_sizes(name, region), 0):
            for names in (alike, [name]):
                yield replace(candidate, sizes=candidate.sizes | dict.fromkeys(names, size))


def _sizes(name: str, region: CallTrace) -> list[int]:
    """Usual ones, and those around the numbers that guards compare this symbol with."""
    formulas = (formula for _, formula, _ in region.scope.guards if symbols_of(formula) == {name})
    bounds = {abs(factor) for formula in formulas for atoms, factor in formula if not atoms}
    near = (size for bound in bounds if bound < 1 << 20 for size in (bound - 1, bound, bound + 1))
    return sorted({*SIZES, *near} - {0})

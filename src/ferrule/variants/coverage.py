"""Compiling ahead of time every variant that a model's calls can need.

The search starts from an example. It changes one size at a time, of an input or of a measurement,
and traces only the calls that lie in no region yet.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from ferrule.compiler.weights import WeightStore
from ferrule.errors import FerruleError
from ferrule.formats import TensorInfo
from ferrule.graph import Array
from ferrule.variants.measuring import CallTrace
from ferrule.variants.network import Network
from ferrule.variants.regions import Point, Region
from ferrule.variants.symbols import UNNAMED
from ferrule.variants.tracing import Traced

MOST_STORED, MOST_TRACES = 64, 400


@dataclass
class Coverage:
    variants: list[str] = field(default_factory=list)  # a call that each stored one serves
    gaps: list[str] = field(default_factory=list)  # the calls that would still compile


def cover(network: Network, example: Sequence[Array]) -> Coverage:
    """Fill the network's cache. `example` is a call's arguments, and need not be a valid one."""
    return _Search(network, example).run()


class _Search:
    def __init__(self, network: Network, example: Sequence[Array]) -> None:
        self.builder, self.example, self.store = network.builder, example, WeightStore()
        self.shapes = network.shelf.axes.abstract(example)
        self.coverage = Coverage(gaps=list(_other_forms(network.interface.inputs, example)))
        axes = (zip(dims, x.shape, strict=True) for dims, x in zip(self.shapes, example))  # noqa: B905
        self.start = {dim: size for pairs in axes for dim, size in pairs if isinstance(dim, str)}
        self.regions: list[Region] = []
        self.fixed: dict[str, set[int]] = defaultdict(set)  # the sizes that are compiled in
        self.unstorable: dict[str, Point] = {}  # the first call that met each obstacle
        self.errors: list[FerruleError] = []

    def run(self) -> Coverage:
        order = count()
        queue = [((False, False), next(order), Point(tuple(self.start.items())))]
        while queue:
            point = heapq.heappop(queue)[-1]
            if self._is_settled(point):
                continue
            if len(self.regions) >= MOST_TRACES or len(self.coverage.variants) >= MOST_STORED:
                self._gap(f"further paths through the model, such as for {self._text(point)}")
                break
            failures = len(self.errors)
            region = self._visit(point)
            for near in region.neighbours() if region else ():
                rank = len(self.errors) > failures, self._is_large(near)  # the unlikely come last
                heapq.heappush(queue, (rank, next(order), near))
        if len(self.errors) == len(self.regions):
            raise self.errors[0]
        return self.coverage

    def _is_large(self, point: Point) -> bool:
        return any(size > self.start[name] for name, size in point.sizes)

    def _is_settled(self, point: Point) -> bool:
        moved = (name for name, size in point.sizes if size != self.start[name])
        is_futile = any(len(self.fixed[name]) > 1 for name in moved)
        return is_futile or any(point in region for region in reversed(self.regions))

    def _visit(self, point: Point) -> Region | None:
        """Trace and compile it. The result is its region, if the search should go on from there."""
        attempts: list[CallTrace] = []
        arrays, seen = self._arrays(point), list(map(list, point.seen))
        try:
            traced = self.builder.trace(
                arrays, self.shapes, seen, may_guess=True, attempts=attempts
            )
        except FerruleError as error:  # such calls are refused, and need no code
            self.errors.append(error)
            self.regions.append(region := Region(attempts[-1], self.shapes, point))
            return region
        obstacle = self.builder.why_unstorable(traced) or self._compile(traced)
        self.regions.append(region := Region(attempts[-1], self.shapes, point))
        if obstacle:
            first = self.unstorable.setdefault(obstacle, region.point)
            self._gap(f"calls such as {self._text(first)}: {obstacle}")
            return None
        self.coverage.variants.append(self._text(region.point))
        self._note_limits(point, attempts)
        if attempts[-1].is_unrolled:  # each trip count would need its own variant
            self._gap("most calls in which a loop must be unrolled: each needs code of its own")
            return None
        return region

    def _compile(self, traced: Traced) -> str | None:
        """Compile a variant. Returns why it cannot be stored, or None."""
        try:
            self.builder.compile(traced, self.store, "it is to be stored ahead of time")
        except FerruleError as error:
            if not self.coverage.variants:
                raise
            return str(error)
        return self.builder.why_unstorable(traced)

    def _note_limits(self, point: Point, attempts: list[CallTrace]) -> None:
        if attempts[-1].scope.inner:
            self._gap("calls in which a size inside a loop varies irregularly, which unrolls it")
        for name, size in point.sizes:
            if size > 1 and any(name in attempt.scope.fixed for attempt in attempts):
                self.fixed[name].add(size)
            if len(self.fixed[name]) > 1:
                self._gap(f"other sizes of the axis {name!r}: each needs code of its own")

    def _arrays(self, point: Point) -> list[Array]:
        def resized(x: Array, dims: list[int | str]) -> Array:
            shape = tuple(sizes[dim] if isinstance(dim, str) else dim for dim in dims)
            first = x.flat[0] if x.size else np.zeros((), x.dtype)
            return x if x.shape == shape else np.broadcast_to(first, shape)

        sizes = dict(point.sizes)
        return list(map(resized, self.example, self.shapes))

    def _text(self, point: Point) -> str:
        sizes = ", ".join(f"{name}={size}" for name, size in point.sizes) or "the fixed shapes"
        measured = [number for numbers in point.seen for number in numbers]
        return f"{sizes}, where the data gives {measured}" if measured else sizes

    def _gap(self, text: str) -> None:
        if text not in self.coverage.gaps:
            self.coverage.gaps.append(text)


def _other_forms(inputs: Sequence[TensorInfo], example: Sequence[Array]) -> Iterator[str]:
    """Calls whose axes get other symbols than the example's."""
    names: Counter[str] = Counter()
    for info, array in zip(inputs, example, strict=False):
        if info.shape is None:
            yield f"input {info.name!r} with a rank other than {array.ndim}"
        names.update(dim for dim in info.shape or () if isinstance(dim, str) and dim != UNNAMED)
    for name in sorted(name for name in names if names[name] > 1):
        yield f"calls in which the axes named {name!r} agree or differ unlike the example's"

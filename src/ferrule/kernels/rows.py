"""Reductions, with the pointwise nodes around them, as one kernel.

All the reductions share their axes, so the tensor is a set of independent rows. A row takes one
sweep (a loop over its elements) for each level of reductions that depend on earlier ones, and a
last sweep to write the result. When a long last axis is reduced, vectors lie along the row;
otherwise each lane has a row of its own. To hide the accumulator's latency, each iteration advances
several independent rows, called tracks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Variable, Vec, minimum
from ferrule.codegen.memory import CACHE_LINE
from ferrule.codegen.vec import from_lanes
from ferrule.graph import Dim, Node, Value, ceil_div, same, size_of
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.layout import last_run
from ferrule.kernels.pointwise import EMITTERS, FusedBody, Inline, cost_of
from ferrule.ops.elementwise import scalar_of
from ferrule.ops.reductions import Reduce, identity

# A lane adds up at most SHORT_SUM float32 in float32. A longer sum would lose accuracy, so its
# accumulator is flushed into a float64 one after every PARTIAL_SUM terms.
SHORT_SUM, PARTIAL_SUM = 512, 32
LONG_ROW = 1024
TRACKS = 4
LONG_BODY = 100  # a costlier body hides the accumulator's latency with one track


@dataclass(frozen=True)
class InlineReduce(Reduce):
    """A reduction that a kernel adds to its own graph."""

    def combine(self, a: Vec, b: Vec) -> Vec:
        raise NotImplementedError


class Accumulator:
    """The running result of one reduction, with a float64 total beside it if the sum is long."""

    def __init__(self, k: Kernel, node: Node, lanes: int, is_long: bool) -> None:
        op, self.dtype = _op(node), node.output.dtype
        self.combine = op.combine if isinstance(op, InlineReduce) else EMITTERS[op.function]
        self.empty = identity(op.function, self.dtype)
        self.recent = Variable(k.constant(self.empty, self.dtype, lanes))
        drifts = is_long and op.function == "add" and self.dtype == np.float32
        self.earlier = Variable(k.constant(0, np.float64, lanes)) if drifts else None

    def add(self, x: Vec, span: Span) -> None:
        self.recent.value = self.combine(self.recent.value, span.blend(x, self.empty))

    def set_aside(self) -> None:
        if self.earlier:
            self.earlier.value += self.recent.value.to(np.float64)
            self.recent.value = 0

    def finish(self, across_lanes: bool) -> Vec:
        self.set_aside()
        total = (self.earlier or self.recent).value
        return (total.fold(self.combine) if across_lanes else total).to(self.dtype)


@dataclass
class Track:
    """One of the rows that a sweep interleaves; or a vector of rows, one in each lane."""

    row: Index
    start: Index
    span: Span
    known: dict[Value, Vec] = field(default_factory=dict)  # values that are constant along the row


class Rows:
    def __init__(self, k: Kernel, body: FusedBody, reductions: Sequence[Node], lanes: int) -> None:
        self.k, self.body, self.reductions, self.lanes = k, body, reductions, lanes
        self.reduced = reduced = _op(reductions[0]).axes
        axes = [axis for axis, dim in enumerate(body.shape) if not same(dim, 1)]
        self.along = axes[-1] in reduced and not self._has_short_rows(axes)
        inner = last_run(body.layouts, [axis for axis in axes if (axis in reduced) == self.along])
        kept = [axis for axis in axes if axis not in reduced and axis not in inner]
        swept = [axis for axis in axes if axis in reduced and axis not in inner]
        body.group(kept, swept, inner)
        self.kept, self.swept, self.inner = map(self._size, (kept, swept, inner))

        self.cost = cost_of(body.graph.nodes)
        self.is_costly = any(isinstance(node.op, Inline) for node in body.graph.nodes)  # a softmax
        self.tracks = TRACKS if self.cost < LONG_BODY else 1
        is_long = isinstance(self.inner, int) and self.inner >= LONG_ROW
        is_alone = same(self.kept, 1) and self.cost < 16 and _at_least(self.inner, LONG_ROW)
        if self.along and (is_long or is_alone):  # interleave parts of one row, as a wide vector
            self.lanes, self.tracks = lanes * self.tracks, 1
        self.steps: Dim = self.swept * (ceil_div(self.inner, self.lanes) if self.along else 1)

        self.rounds: dict[Value, int] = {}  # how many sweeps come before a value can be known
        for node in body.graph.nodes:
            before = max(self.rounds.get(x, 0) for x in node.inputs)
            self.rounds[node.output] = before + isinstance(node.op, Reduce)
        self.saved: dict[Value, Pointer] = {}

    def _size(self, axes: Sequence[int]) -> Dim:
        return size_of(self.body.shape[axis] for axis in axes)

    def _has_short_rows(self, axes: Sequence[int]) -> bool:
        """Whether rows are so short, and so many, that gathering a lane from each is quicker."""
        length, count = (
            self._size(self.reduced),
            self._size([a for a in axes if a not in self.reduced]),
        )
        return not _at_least(length, self.lanes) and _at_least(count, self.lanes)

    def emit(self) -> None:
        k, lanes, count = self.k, self.lanes, self.tracks
        cost = self.steps * self.cost * max(lanes // k.target.lanes, 1)
        if self.along:
            count = count if _at_least(self.kept, 2 * count) else 1
            for (block,) in k.tasks(ceil_div(self.kept, count), work=self.kept * cost):
                rows = (minimum(block * count + i, k.dim(self.kept) - 1) for i in range(count))
                self._run([Track(row, 0, Span(lanes)) for row in rows])
        elif isinstance(self.inner, int) and self.inner >= 2 * count * lanes:
            grid = self.kept, ceil_div(self.inner, count * lanes)
            for row, block in k.tasks(*grid, work=size_of(grid) * count * cost):
                first = minimum(block * count * lanes, self.inner - count * lanes)  # may overlap
                self._run([Track(row, first + i * lanes, Span(lanes)) for i in range(count)])
        else:
            tasks = k.vector_tasks((self.kept,), self.inner, lanes, cost=cost, chunk=1)
            for (row,), start, span in tasks:
                self._run([Track(row, start, span)])

    def _run(self, tracks: list[Track]) -> None:
        body, (output,) = self.body, self.body.graph.outputs
        ready: list[Value] = []  # what earlier sweeps saved
        for done in range(1, self.rounds[output] + 1):
            ready += self._reduce(tracks, done, ready)
        if self._per_row(output):
            for track in tracks:
                body.result.store(*self._whole(track), track.known[output])
            return
        for _, at, span, _, values in self._sweep(tracks, ready):
            body.result.store(at, span, body.compute(output, at, span, values))

    def _reduce(self, tracks: list[Track], done: int, ready: list[Value]) -> list[Value]:
        """Emit sweep number `done`. Returns the values that it saves for later sweeps."""
        nodes = [node for node in self.reductions if self.rounds[node.output] == done]
        k, is_long = self.k, _at_least(self.steps, SHORT_SUM + 1)
        totals = [[Accumulator(k, node, self.lanes, is_long) for node in nodes] for _ in tracks]
        drifting = [total for row in totals for total in row if total.earlier]
        for i, at, span, place, values in self._sweep(tracks, ready):
            for node, total in zip(nodes, totals[i], strict=True):
                term = self.body.compute(node.inputs[0], at, span, values)
                total.add(term, span if self.along else Span(self.lanes))
            if done == self.rounds[self.body.graph.outputs[0]]:
                self._prefetch(at, len(tracks))
            saving = [x for x in self._read_later(set(values), nodes) if x not in ready]
            for x in saving:
                if x not in self.saved:
                    self.saved[x] = self.k.scratch(x.dtype, self.steps * self.lanes * len(tracks))
                (self.saved[x] + place).store(values[x], Span(self.lanes))
            if drifting and i == len(tracks) - 1:
                with k.when((k.index(place) // (len(tracks) * self.lanes) % PARTIAL_SUM).equals(0)):
                    for total in drifting:
                        total.set_aside()

        for track, results in zip(tracks, totals, strict=True):
            for node, total in zip(nodes, results, strict=True):
                track.known[node.output] = total.finish(self.along).splat(self.lanes)
        for x, rounds in self.rounds.items():
            if rounds <= done and self._per_row(x) and x not in tracks[0].known:
                self._for_each_row(x, tracks)
        return saving

    def _prefetch(self, at: Sequence[Index], rows: int) -> None:
        """Memory idles during a costly sweep, and the cheap ones around it would wait for it."""
        if self.along and self.is_costly and not self.k.parts:
            for offset in range(0, self.lanes, CACHE_LINE // self.body.result.dtype.itemsize):
                self.body.result.at(at[0], at[1], at[2] + offset).prefetch()
                for x in self.body.operands.values():
                    x.at(at[0] + rows, at[1], at[2] + offset).prefetch()

    def _for_each_row(self, x: Value, tracks: list[Track]) -> None:
        """Compute a value that has one element per row: if possible, for all tracks at once."""
        inputs = [y for y in x.operands if scalar_of(y) is None]
        if not self.along or not all(y in tracks[0].known for y in inputs):
            for track in tracks:
                self.body.compute(x, *self._whole(track), track.known)
            return
        known = {y: from_lanes([t.known[y][0] for t in tracks], len(tracks)) for y in inputs}
        together = self.body.compute(x, (), Span(len(tracks)), known)
        for i, track in enumerate(tracks):
            track.known[x] = together[i].splat(self.lanes)

    def _sweep(
        self, tracks: list[Track], ready: list[Value]
    ) -> Iterator[tuple[int, Sequence[Index], Span, Index, dict[Value, Vec]]]:
        """For each vector of each track: where it is, where to save values, and what is known."""
        k, lanes = self.k, self.lanes
        length = k.dim(ceil_div(self.inner, lanes) * lanes) if self.along else lanes
        for step in k.loop(k.dim(self.swept)):
            for column, part in k.vectors(k.dim(self.inner) if self.along else lanes, lanes):
                for i, track in enumerate(tracks):
                    place = (step * length + column) * len(tracks) + i * lanes
                    saved = {x: (self.saved[x] + place).load(Span(lanes)) for x in ready}
                    at, span = (
                        (track.row, step, track.start + column),
                        part if self.along else track.span,
                    )
                    yield i, at, span, place, track.known | saved

    def _whole(self, track: Track) -> tuple[Sequence[Index], Span]:
        """The coordinates and span of a value that has one element per row."""
        return (track.row, 0, track.start), Span(self.lanes, 1) if self.along else track.span

    def _per_row(self, x: Value) -> bool:
        return all(same(x.shape[axis], 1) for axis in self.reduced)

    def _read_later(self, computed: set[Value], reduced: Sequence[Node]) -> list[Value]:
        readers, done = self.body.graph.readers, computed | {node.output for node in reduced}
        fresh = (x for x in self.rounds if x in computed and not self._per_row(x))
        return [x for x in fresh if any(node and node.output not in done for node in readers[x])]


def _at_least(size: Dim, least: int) -> bool:
    """`size >= least`, which a symbolic size is assumed to be."""
    return not isinstance(size, int) or size >= least


def _op(node: Node) -> Reduce:
    assert isinstance(node.op, Reduce)
    return node.op

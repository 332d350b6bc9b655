"""Decision trees, walked through tables: the code is the same for a forest of any size.

A step down a tree is a chain of dependent loads, so several walks, called tracks, advance together
and with no branch. A task takes a block of rows through one tree after another, while that tree is
in the cache. Rows that are too few to fill the tracks go through several trees at once instead.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Variable, Vec, minimum, select
from ferrule.graph import Value, ceil_div
from ferrule.kernels.algorithms import kernel
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.pointwise import Epilogue
from ferrule.ops.trees import USUAL_DEPTH, Forest

TRACKS = 8  # x86 has few more registers
BLOCK = 128  # rows
STEP_COST = 6


@kernel(Forest)
def emit_forest(
    k: Kernel, out: Epilogue, op: Forest, x: Value, nodes: Value, weights: Value, firsts: Value
) -> None:
    walker, rows = Walker(k, op, x, nodes, weights, firsts), x.shape[0]
    lanes, tracks = k.lanes(x.dtype), 1 if k.target.is_microcontroller else TRACKS
    block = min(rows, BLOCK) if isinstance(rows, int) else BLOCK
    totals = k.scratch(x.dtype, block * op.targets)
    work = rows * (op.trees * USUAL_DEPTH * STEP_COST + ceil_div(op.targets, lanes) * out.cost)

    def walk(first: Index, pairs: Sequence[tuple[Index, Index]]) -> None:
        leaves = walker.leaves([(first + row, tree) for row, tree in pairs])
        for (row, _), leaf in zip(pairs, leaves, strict=True):
            walker.vote(leaf, totals + row * op.targets)

    for (task,) in k.tasks(ceil_div(rows, BLOCK), work=work):
        first = task * BLOCK
        count = minimum(k.dim(rows) - first, BLOCK)
        for start, span in k.vectors(count * op.targets, lanes):
            (totals + start).store(k.constant(op.empty, x.dtype), span)
        grouped, whole = count // tracks * tracks, op.trees // tracks * tracks
        with k.when(grouped > 0):
            for tree in k.loop(op.trees):
                for row in k.range(0, grouped, tracks):
                    walk(first, [(row + i, tree) for i in range(tracks)])
        for row in k.range(grouped, count):
            for tree in k.range(0, whole, tracks):
                walk(first, [(row, tree + i) for i in range(tracks)])
            if whole < op.trees:
                walk(first, [(row, tree) for tree in range(whole, op.trees)])
        if op.targets == 1:
            out.group([1], [0])
            for row, span in k.vectors(count, lanes):
                out.store((0, first + row), span, (totals + row).load(span))
            continue
        for row in k.loop(count):
            for start, span in k.vectors(op.targets, lanes):
                total = (totals + (row * op.targets + start)).load(span.tight)
                out.store((first + row, start), span.tight, total)


class Walker:
    def __init__(
        self, k: Kernel, op: Forest, x: Value, nodes: Value, weights: Value, firsts: Value
    ) -> None:
        self.k, self.op, self.x, self.record = k, op, k.tensor(x), op.record(x.dtype)
        self.nodes, self.weights, self.firsts = (
            k.tensor(table).pointer for table in (nodes, weights, firsts)
        )
        self.words, self.width = int(nodes.shape[1]), int(weights.shape[1])

    def leaves(self, pairs: Sequence[tuple[Index, Index]]) -> list[Vec]:
        """The leaf that each (row, tree) finds."""
        places = [Variable(self.k.index(tree * self.words)) for _, tree in pairs]
        with self.k.repeat() as again:
            for (row, _), place in zip(pairs, places, strict=True):
                place.value = self._step(row, place.value)
            found = self._field(places[0].value, "leaf")
            for place in places[1:]:
                found |= self._field(place.value, "leaf")
            again.value = found < 0
        return [self._field(place.value, "leaf").to(np.int64) for place in places]

    def vote(self, leaf: Vec, totals: Pointer) -> None:
        if self.width < self.op.targets:
            totals += self.firsts[leaf].to(np.int64)
        weights = self.weights + leaf * self.width
        for start, span in _runs(self.k, self.width, self.k.lanes(totals.dtype)):
            old, new = (totals + start).load(span), (weights + start).load(span)
            (totals + start).store(_combined(self.op.function, old, new), span)

    def _step(self, row: Index, place: Vec) -> Vec:
        seen = self.x.load((row, self._field(place, "feature").to(np.int64)))
        inside = seen <= self._field(place, "high")
        if self.op.has_lows:
            inside &= seen >= self._field(place, "low")
        return self._field(place, "next").to(np.int64) + (~inside).to(np.int64) * self.words

    def _field(self, place: Vec, name: str) -> Vec:
        assert self.record.fields
        dtype, offset = self.record.fields[name][:2]
        return (self.nodes + place + offset // 4).view(dtype).load()


def _runs(k: Kernel, count: int, lanes: int) -> Iterator[tuple[Index, Span]]:
    """Cover `count` elements with no partial vector: a masked store is slow to load again."""
    for start in k.range(0, count // lanes * lanes, lanes):
        yield start, Span(lanes)
    while (lanes := lanes // 2) > 0:
        if count & lanes:
            yield count // (2 * lanes) * (2 * lanes), Span(lanes)


def _combined(function: str, old: Vec, new: Vec) -> Vec:
    if function == "add":
        return old + new
    return select(old.is_nan() | (new < old if function == "min" else new > old), new, old)

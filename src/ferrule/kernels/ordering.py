"""Kernels that must take their elements in order: running totals, scatters, suppression."""

import numpy as np

from ferrule.codegen import SCALAR, Span, Variable, Vec, maximum, minimum, select
from ferrule.graph import Value
from ferrule.kernels.algorithms import kernel
from ferrule.kernels.axis import Along
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.pointwise import EMITTERS, Epilogue
from ferrule.ops.movement import OUT_OF_RANGE
from ferrule.ops.ordering import Accumulate, Scatter, Suppress
from ferrule.ops.reductions import identity


@kernel(Accumulate)
def emit_accumulate(k: Kernel, out: Epilogue, op: Accumulate, x: Value) -> None:
    along = Along(k, out, x, op.axis)
    before, length, between, run = along.counts
    wide = np.float64 if x.dtype.kind == "f" else x.dtype
    lanes, cost = 1 if along.is_last else along.lanes, length * out.cost
    for (i, j), start, span in k.vector_tasks((before, between), run, lanes, cost=cost, chunk=1):
        total = Variable(k.constant(identity(op.function, x.dtype), wide, lanes))
        for entry in k.loop(along.size):
            at = (i, entry) if along.is_last else (i, entry, j, start)
            total.value = EMITTERS[op.function](total.value, along.x.load(at, span).to(wide))
            out.store(at, span, total.value.to(x.dtype))


@kernel(Scatter)
def emit_scatter(
    k: Kernel, out: Epilogue, op: Scatter, x: Value, indices: Value, updates: Value
) -> None:
    """A scatter reads back its own output, so it takes no epilogue."""
    result, lanes = out.result, k.lanes(x.dtype)
    rows, width = map(k.dim, x.shape)
    for _ in k.tasks(work=0):
        # True for a loop's state.
        is_in_place = k.tensor(x).pointer.address.equals(result.pointer.address)
        for row in k.loop(select(is_in_place, 0, k.index(rows))):
            for start, span in k.vectors(width, lanes):
                result.store((row, start), span, k.tensor(x).load((row, start), span))
        for i in k.loop(k.dim(indices.shape[0])):
            place = k.tensor(indices).load([i]).to(np.int64)
            k.fail_if((place < 0) | (place >= rows), SCALAR, out.anchor.sources, OUT_OF_RANGE)
            for start, span in k.vectors(width, lanes):
                new = k.tensor(updates).load((i, start), span)
                if op.function:
                    new = EMITTERS[op.function](result.load((place, start), span), new)
                result.store((place, start), span, new)


@kernel(Suppress)
def emit_suppress(
    k: Kernel,
    out: Epilogue,
    op: Suppress,
    boxes: Value,
    allowed: Value,
    overlap: Value,
    most: Value,
) -> None:
    """Each candidate is compared with the boxes kept so far, a vector of them at a time."""
    lists, size = allowed.shape
    corners = [k.scratch(np.float32, size) for _ in range(4)]
    for (row,) in k.tasks(lists, work=lists * size * 32):
        kept, limit = Variable(k.index(0)), k.tensor(overlap).pointer[0]
        for i in k.loop(k.dim(size)):
            keep = Variable(k.tensor(allowed).load((row, i)))
            keep.value &= kept.value < k.tensor(most).pointer[0]
            with k.when(keep.value):
                box = [k.tensor(boxes).load((row, i, corner)) for corner in range(4)]
                for start, span in k.vectors(kept.value, k.target.lanes):
                    others = [(corner + start).load(span) for corner in corners]
                    keep.value &= ~_overlaps(box, others, limit, span)
                for corner, value in zip(corners, box, strict=True):
                    corner[kept.value] = value
                kept.value += keep.value.to(np.int64)
            out.store((row, i), SCALAR, keep.value)


def _overlaps(box: list[Vec], others: list[Vec], limit: Vec, span: Span) -> Vec:
    area, areas = ((b[2] - b[0]) * (b[3] - b[1]) for b in (box, others))
    height, width = (
        maximum(minimum(others[i + 2], box[i + 2]) - maximum(others[i], box[i]), 0) for i in (0, 1)
    )
    shared = height * width
    removes = (shared / (area + areas - shared) > limit) & (areas > 0) & (area > 0)
    return span.blend(removes, False).any()

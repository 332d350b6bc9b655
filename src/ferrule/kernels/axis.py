"""Kernels that work along one axis: ranges, gathers, resampling, and response normalization."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ferrule.codegen import SCALAR, Index, Span, Variable, Vec, math, maximum, minimum
from ferrule.graph import Dim, Value, ceil_div, size_of
from ferrule.kernels.algorithms import kernel
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.layout import last_run
from ferrule.kernels.pointwise import Epilogue
from ferrule.ops.movement import OUT_OF_RANGE, Gather, Iota, Resample
from ferrule.ops.reductions import LRN

Fetch = Callable[[Vec], Vec]  # reads the input at these places of the axis


class Along:
    """An input and a result that differ only in one axis, seen as [before, axis, between, run].

    `run` is the trailing axes that one stride covers, and vectors lie along it. Where nothing comes
    after the axis, they lie along the axis itself.
    """

    def __init__(self, k: Kernel, out: Epilogue, x: Value, axis: int) -> None:
        self.k, self.out, self.size = k, out, k.dim(x.shape[axis])
        self.lanes = min(k.lanes(x.dtype), k.lanes(out.result.pointer.dtype))
        tensor, after = k.tensor(x), range(axis + 1, x.rank)
        run = last_run([tensor.layout, *out.layouts], after)
        groups = [range(axis), [axis], after[: len(after) - len(run)], run]
        self.counts = [size_of(out.shape[i] for i in group) for group in groups]
        self.is_last = all(isinstance(n, int) and n == 1 for n in self.counts[2:])
        groups = groups[:2] if self.is_last else groups
        self.x, self.step = tensor.grouped(*groups), tensor.stride(axis)
        out.group(*groups)

    def vectors(self, cost: Dim) -> Iterator[tuple[Sequence[Index], Span, Span, Fetch]]:
        """The result's vectors: coordinates, span, span along the axis, and a way to read."""
        k, x, (*outer, count) = self.k, self.x, self.counts[: 2 if self.is_last else 4]
        for place, start, span in k.vector_tasks(tuple(outer), count, self.lanes, cost=cost):
            at = (*place, start)

            def fetch(places: Vec, at: Sequence[Index] = at, span: Span = span) -> Vec:
                if self.is_last:
                    return x.at(at[0]).gather(span.blend(places, 0) * self.step)
                return x.load((at[0], places, *at[2:]), span)

            yield at, span, span if self.is_last else SCALAR, fetch


@kernel(Iota)
def emit_iota(k: Kernel, out: Epilogue, op: Iota) -> None:
    lanes = k.lanes(np.dtype(np.int64))
    for _, start, span in k.vector_tasks((), op.count, lanes, cost=out.cost):
        out.store([start], span, k.iota(lanes) + start)


@kernel(Gather)
def emit_gather(k: Kernel, out: Epilogue, op: Gather, x: Value, indices: Value) -> None:
    along = Along(k, out, x, op.axis)
    for at, span, entries, fetch in along.vectors(cost=out.cost + 2):
        places = k.tensor(indices).load([at[1]], entries).to(np.int64)
        k.fail_if((places < 0) | (places >= along.size), entries, out.anchor.sources, OUT_OF_RANGE)
        out.store(at, span, fetch(places))


@kernel(Resample)
def emit_resample(
    k: Kernel, out: Epilogue, op: Resample, x: Value, indices: Value, weights: Value
) -> None:
    along, taps = Along(k, out, x, op.axis), int(indices.shape[1])
    places, factors = (k.tensor(table).grouped([1], [0]) for table in (indices, weights))
    for at, span, entries, fetch in along.vectors(cost=out.cost + 2 * taps):
        total = Variable(k.constant(0, x.dtype, span.lanes))
        for tap in k.loop(taps, unroll=min(taps, 4) or 1):
            place = places.load([tap, at[1]], entries).to(np.int64)
            seen = fetch(minimum(maximum(place, 0), along.size - 1))
            total.value = seen.fma(factors.load([tap, at[1]], entries), total.value)
        out.store(at, span, total.value)


@kernel(LRN)
def emit_lrn(k: Kernel, out: Epilogue, op: LRN, x: Value) -> None:
    """Each window is summed afresh: a running sum would lose small terms after a large one."""
    along, cost = Along(k, out, x, op.axis), out.cost + 2 * (op.before + op.after) + 20
    if along.is_last:
        _lrn_rows(k, out, op, along, cost)
        return
    for at, span, _, fetch in along.vectors(cost):
        total = Variable(k.constant(0, x.dtype, span.lanes))
        end = minimum(at[1] + op.after + 1, along.size)
        for channel in k.range(maximum(at[1] - op.before, 0), end):
            seen = fetch(k.index(channel))
            total.value = seen.fma(seen, total.value)
        out.store(at, span, _normalized(op, fetch(k.index(at[1])), total.value))


def _lrn_rows(k: Kernel, out: Epilogue, op: LRN, along: Along, cost: int) -> None:
    """A row's squares go between margins of zeros, so that a window is a few shifted vectors."""
    rows, count, lanes = along.counts[0], int(along.counts[1]), along.lanes
    before, after = min(op.before, count), min(op.after, count)
    dtype, length = along.x.pointer.dtype, ceil_div(before + count + after, lanes) * lanes + lanes
    squares, whole = k.scratch(dtype, length), Span(lanes)
    for start in k.range(0, length, lanes):
        (squares + start).store(k.constant(0, dtype), whole)
    for (row,) in k.tasks(rows, work=rows * ceil_div(count, lanes) * cost):
        for start, span in k.vectors(count, lanes):
            seen = along.x.load((row, start), span)
            (squares + (before + start)).store(span.blend(seen * seen, 0), whole)
        for start, span in k.vectors(count, lanes):
            total = Variable(k.constant(0, dtype, lanes))
            for shift in k.loop(before + after + 1, unroll=min(before + after + 1, 16)):
                total.value += (squares + start + shift).load(whole)
            seen = along.x.load((row, start), span)
            out.store((row, start), span, _normalized(op, seen, total.value))


def _normalized(op: LRN, x: Vec, total: Vec) -> Vec:
    base = total.fma(op.alpha, op.bias)
    if op.beta not in (0.5, 0.75, 1):
        return x * math.power(base, base.like(-op.beta))
    if op.beta == 1:
        return x / base
    factor = math.rsqrt(base)  # the usual exponents need no logarithm
    return x * (factor if op.beta == 0.5 else factor * factor.intrinsic("sqrt"))

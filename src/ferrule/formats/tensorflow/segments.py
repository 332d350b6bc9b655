"""Operators that group rows by a number: segments, counts, partitions and distinct values."""

import operator
from collections.abc import Callable

import numpy as np

from ferrule import ops
from ferrule.formats.common.checks import expect_rank, single_size
from ferrule.formats.tensorflow.registry import Floats, importer
from ferrule.graph import Dim, DType, Operand, Value

INT32 = np.dtype(np.int32)


def _combine(function: str, x: Value, ids: Value, count: Dim, start: Operand) -> Value:
    """Row i combines `start` and the rows whose id is i. Rows with a negative id are dropped."""
    ops.expect(x.shape[: ids.rank] == ids.shape, "there is not one id for each row")
    ids = ops.cast(ids, np.int64)
    slots = ops.where(ids < 0, count, ops.check(ids, ids < count, "a segment id is too large"))
    rows = ops.full((count + 1, *x.shape[ids.rank :]), start, x.dtype)
    return ops.narrow(ops.scatter(rows, slots, x, function), 0, 0, count)


def _start(function: str, dtype: DType) -> Operand:
    ops.expect(dtype.kind != "b", "it needs numbers, not bool")
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[function]


def _count(ids: Value) -> Dim:
    """One more than the largest."""
    ops.expect_kind("a list of ids", ids, "i")
    return ops.dims(ops.maximum(ops.reduce("max", ids), -1) + 1)[0]


def _sizes(x: Value, ids: Value, count: Dim) -> Value:
    ones = ops.full((*ids.shape, *[1] * (x.rank - 1)), 1, np.int32)
    return _combine("add", ones, ids, count, 0)


def _register(name: str, function: str) -> None:
    @importer(f"UnsortedSegment{name}")
    def unsorted(x: Value, ids: Value, count: Value) -> Value:
        return _combine(function, x, ids, single_size(count), _start(function, x.dtype))

    @importer(f"Segment{name}")
    def in_order(x: Value, ids: Value) -> Value:
        count = _count(ids)
        y = _combine(function, x, ids, count, _start(function, x.dtype))
        return y if function in ("add", "mul") else ops.where(_sizes(x, ids, count) > 0, y, 0)


_register("Sum", "add")
_register("Prod", "mul")
_register("Max", "max")
_register("Min", "min")


@importer("SegmentMean")
def segment_mean(x: Value, ids: Value) -> Value:
    count = _count(ids)
    sizes = ops.as_type(ops.maximum(_sizes(x, ids, count), 1), x.dtype)
    return _combine("add", x, ids, count, 0) / sizes


@importer("Bincount")
def bincount(x: Value, size: Value, weights: Value) -> Value:
    count = single_size(size)
    weights = weights if weights.size else ops.full(x.shape, 1, weights.dtype)
    ids = ops.where(x < count, ops.check(x, x >= 0, "a value is negative"), -1)
    return _combine("add", weights, ids, count, 0)


@importer("DenseBincount")
def dense_bincount(x: Value, size: Value, weights: Value, *, binary_output: bool = False) -> Value:
    """A matrix is counted row by row."""
    ops.expect(x.rank <= 2, f"the input must have rank 2 or less, not shape {list(x.shape)}")
    count, rows = single_size(size), x.shape[0] if x.rank == 2 else 1
    ops.expect(count >= 0, f"cannot count into {count} bins")
    if binary_output or not weights.size:
        weights = ops.full(x.shape, 1, weights.dtype)
    ids = ops.cast(ops.check(x, x >= 0, "a value is negative"), np.int64)
    starts = ops.positions(x.shape)[0] * count if x.rank == 2 else 0
    ids = ops.where(ids < count, ids + starts, -1)
    y = _combine("max" if binary_output else "add", weights, ids, rows * count, 0)
    return ops.reshape(y, [rows, count]) if x.rank == 2 else y


@importer("Bucketize", gives="int32")
def bucketize(x: Value, *, boundaries: Floats) -> Value:
    ops.expect(sorted(boundaries) == list(boundaries), "its boundaries are not sorted")
    wide = ops.cast(x, np.float64 if x.dtype == np.float64 else np.float32)
    is_past = ~(ops.unsqueeze(wide, -1) < np.array(boundaries))  # NaN is past them all
    return ops.reduce("add", ops.cast(is_past, np.int32), -1)


@importer("HistogramFixedWidth", gives="dtype=int32")
def histogram(x: Value, bounds: Value, bins: Value, *, dtype: DType = INT32) -> Value:
    count = single_size(bins)
    low, high = ops.split(ops.cast(bounds, np.float64), 0, [1, 1])
    values = ops.reshape(ops.cast(x, np.float64), [x.size])
    ids = ops.clip(ops.cast((values - low) / ((high - low) / count), np.int64), 0, count - 1)
    return _combine("add", ops.full(ids.shape, 1, dtype), ids, count, 0)


@importer("DynamicPartition")
def partition(x: Value, ids: Value, *, num_partitions: int) -> list[Value]:
    ops.expect(num_partitions <= 1 << 12, f"{num_partitions} partitions are too many")
    rows, flat = ops.reshape(x, (ids.size, *x.shape[ids.rank :])), ops.reshape(ids, [ids.size])
    flat = ops.check(flat, (flat >= 0) & (flat < num_partitions), "a partition is out of range")
    return [ops.compress(rows, ops.equal(flat, i)) for i in range(num_partitions)]


@importer("DynamicStitch", "ParallelDynamicStitch")
def stitch(*inputs: Value) -> Value:
    half = len(inputs) // 2
    ops.expect(0 < len(inputs) == 2 * half, "it needs as many lists of places as of rows")
    pairs = list(zip(inputs[:half], inputs[half:], strict=True))
    ids = ops.concat([ops.reshape(places, [places.size]) for places, _ in pairs], 0)
    rows = ops.concat([ops.reshape(x, (at.size, *x.shape[at.rank :])) for at, x in pairs], 0)
    return ops.scatter(ops.full((_count(ids), *rows.shape[1:]), 0, rows.dtype), ids, rows)


@importer(
    "Unique",
    "UniqueWithCounts",
    gives={"y": "T", "idx": "out_idx=int32", "count": "out_idx=int32"},
)
def unique(x: Value, *, out_idx: DType = INT32) -> list[Value]:
    """In the order of first appearance. Sorting brings equal values together, the first first."""
    expect_rank(x, 1)
    (size,) = x.shape
    order, places = ops.argsort(x), ops.iota(size)
    values, zeros = ops.gather(x, order), ops.full([size], 0, np.int64)
    starts = ops.equal(places, 0) | ~ops.equal(values, ops.gather(values, places - 1))
    runs = ops.accumulate("add", ops.cast(starts, np.int64), 0) - 1
    firsts = ops.scatter(
        zeros, order, ops.gather(ops.scatter(zeros + size, runs, order, "min"), runs)
    )
    is_first = ops.equal(firsts, places)
    ids = ops.gather(ops.accumulate("add", ops.cast(is_first, np.int64), 0) - 1, firsts)
    y = ops.compress(x, is_first)
    counts = _combine("add", ops.full([size], 1, out_idx), ids, y.shape[0], 0)
    return [y, ops.cast(ids, out_idx), counts]


@importer("ListDiff", gives={"out": "T", "idx": "out_idx=int32"})
def difference(x: Value, y: Value, *, out_idx: DType = INT32) -> list[Value]:
    kept = ~ops.reduce("max", ops.equal(ops.unsqueeze(x, 1), y), 1)
    places = ops.squeeze(ops.nonzero(kept), 1)
    return [ops.gather(x, places, negative=False), ops.cast(places, out_idx)]


def _search(name: str, is_before: Callable[[Value, Value], Value]) -> None:
    @importer(name, gives="out_type=int32")
    def search(rows: Value, x: Value, *, out_type: DType = INT32) -> Value:
        before = is_before(ops.unsqueeze(rows, 1), ops.unsqueeze(x, 2))
        return ops.reduce("add", ops.cast(before, out_type), 2)


_search("LowerBound", operator.lt)
_search("UpperBound", operator.le)

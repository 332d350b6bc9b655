"""Operators that pick or place elements by position."""

import operator

import numpy as np

from ferrule import ops
from ferrule.formats.common import picks
from ferrule.formats.common.checks import single_size
from ferrule.formats.common.unique import unique as distinct
from ferrule.formats.tflite.table import on_stored, on_tensors
from ferrule.formats.tflite.tensors import Spec, Tensor, expect_rank
from ferrule.graph import Dim, Value

on_stored("SLICE")(picks.slice_)
on_stored("STRIDED_SLICE")(picks.strided_slice)
on_stored("REVERSE_V2")(picks.reverse)
on_stored("REVERSE_SEQUENCE")(picks.reverse_sequence)
on_stored("GATHER")(picks.gather)
on_stored("GATHER_ND")(lambda x, indices: ops.gather_nd(x, indices, negative=False))


@on_tensors("EMBEDDING_LOOKUP")
def embedding_lookup(indices: Tensor, table: Tensor, *, out: Spec) -> Value:
    if out.dtype != table.dtype:
        table.expect_no_unsigned_zero()
    rows = table.value if out.dtype == table.dtype else table.signed().real()
    return ops.gather(rows, indices.value, negative=False)


on_stored("ONE_HOT")(picks.one_hot)
on_stored("WHERE")(ops.nonzero)


@on_stored("UNIQUE", hints=["idx_out_type"])
def unique(x: Value, *, outputs: list[Spec]) -> list[Value]:
    expect_rank(x, 1)
    found = distinct(x)
    return [found.values, ops.cast(found.inverse, outputs[-1].dtype)]


@on_stored("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: Value, update: Value, starts: Value) -> Value:
    """The start is clamped so that the update fits."""
    ops.expect(update.rank == starts.size == x.rank, "the update or its start has the wrong rank")
    ops.expect(all(map(operator.le, update.shape, x.shape)), "the update is larger than the tensor")
    if update.size == 0:
        return x
    inside = ops.as_value(True, bool)
    for axis, start in enumerate(picks.entries_of(ops.cast(starts, np.int64))):
        size, count = x.shape[axis], update.shape[axis]
        if size != count:
            places = ops.positions(x.shape)[axis] - ops.clip(start, 0, size - count)
            inside = inside & (places >= 0) & (places < count)
            nearest = ops.reshape(ops.clip(places, 0, count - 1), [size])
            update = ops.gather(update, nearest, axis, negative=False)
    return ops.where(inside, update, x)


@on_stored("SCATTER_ND")
def scatter_nd(indices: Value, updates: Value, shape: Value) -> Value:
    zeros = ops.full(ops.dims(shape), 0, updates.dtype)
    function = "max" if updates.dtype.kind == "b" else "add"
    return _placed(zeros, indices, updates, function)


@on_stored("SPARSE_TO_DENSE", hints=["validate_indices"])
def sparse_to_dense(indices: Value, shape: Value, values: Value, default: Value) -> Value:
    dense = ops.broadcast_to(ops.reshape(default, ()), ops.dims(shape))
    rows = indices if indices.rank == 2 else ops.reshape(indices, [indices.size, 1])
    return _placed(dense, rows, values)


def _placed(x: Value, indices: Value, updates: Value, function: str | None = None) -> Value:
    ops.expect(indices.shape[-1] <= x.rank, f"{indices.shape[-1]} coordinates for rank {x.rank}")
    return ops.scatter_at(x, picks.entries_of(indices), updates, function, negative=False)


def _combine_rows(function: str, x: Value, ids: Value, count: Dim) -> Value:
    """Row i of the result combines the rows whose id is i. Those with a negative id are dropped."""
    ops.expect(x.shape[: ids.rank] == ids.shape, "there is not one segment id for each row")
    ops.expect(x.dtype.kind != "b", "it needs numbers, not bool")
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    empty = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[function]
    ids = ops.check(ids, ids < count, "a segment id is too large")
    rows = ops.full((count + 1, *x.shape[ids.rank :]), empty, x.dtype)  # the first is a spare
    return ops.narrow(ops.scatter(rows, ops.maximum(ids, -1) + 1, x, function), 0, 1, count)


@on_stored("SEGMENT_SUM")
def segment_sum(x: Value, ids: Value) -> Value:
    ids = ops.check(ids, ids >= 0, "a segment id is negative")
    return _combine_rows("add", x, ids, ops.dims(ops.maximum(ops.reduce("max", ids), -1) + 1)[0])


def _register_segments(name: str, function: str) -> None:
    on_stored(name)(lambda x, ids, count: _combine_rows(function, x, ids, single_size(count)))


_register_segments("UNSORTED_SEGMENT_SUM", "add")
_register_segments("UNSORTED_SEGMENT_PROD", "mul")
_register_segments("UNSORTED_SEGMENT_MAX", "max")
_register_segments("UNSORTED_SEGMENT_MIN", "min")


on_stored("MATRIX_SET_DIAG")(picks.with_diagonal)
on_stored("MATRIX_DIAG")(
    lambda x: picks.with_diagonal(ops.full((*x.shape, x.shape[-1]), 0, x.dtype), x)
)

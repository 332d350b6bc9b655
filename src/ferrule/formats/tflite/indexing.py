"""Operators that pick or place elements by position."""

import operator

import numpy as np

from ferrule import ops
from ferrule.formats.common import picks
from ferrule.formats.tflite.table import on_stored, on_tensors
from ferrule.formats.tflite.tensors import Spec, Tensor, along_axis
from ferrule.graph import Dim, Operand, Value, constant, size_of

on_stored("SLICE")(picks.slice_)
on_stored("STRIDED_SLICE")(picks.strided_slice)
on_stored("REVERSE_V2")(picks.reverse)
on_stored("REVERSE_SEQUENCE")(picks.reverse_sequence)
on_stored("GATHER")(picks.gather)
on_stored("GATHER_ND")(lambda x, indices: ops.gather_nd(x, indices, negative=False))


@on_tensors("EMBEDDING_LOOKUP")
def embedding_lookup(indices: Tensor, table: Tensor, *, out: Spec) -> Value:
    """Only the rows that are asked for are dequantized."""

    def rows(x: Value) -> Value:
        return ops.gather(x, indices.value, negative=False)

    if out.dtype == table.dtype:
        return rows(table.value)
    scales, zeros, axis = table.spec.parameters
    scale, zero = (constant(along_axis(table.spec, x), np.float32) for x in (scales, zeros))
    scale, zero = (rows(x) if axis == 0 and x.rank else x for x in (scale, zero))
    return (ops.cast(rows(table.value), np.float32) - zero) * scale


on_stored("ONE_HOT")(picks.one_hot)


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


def _combine_rows(function: str, rows: Value, places: Value, count: Dim, empty: Operand) -> Value:
    """Row i of the result combines the rows whose place is i. It costs count * rows.size."""
    chosen = ops.equal(ops.unsqueeze(ops.iota(count), 1), ops.cast(places, np.int64))
    chosen = ops.unsqueeze(chosen, range(2, rows.rank + 1))
    return ops.reduce(function, ops.where(chosen, rows, empty), 1)


@on_stored("SCATTER_ND")
def scatter_nd(indices: Value, updates: Value, shape: Value) -> Value:
    dims = ops.dims(shape)
    outer, inner = dims[: indices.shape[-1]], dims[indices.shape[-1] :]
    count = size_of(outer)
    places = ops.gather_nd(ops.reshape(ops.iota(count), outer), indices, negative=False)
    rows = ops.reshape(updates, [places.size, *inner])
    function = "max" if rows.dtype.kind == "b" else "add"
    return ops.reshape(_combine_rows(function, rows, ops.reshape(places, [-1]), count, 0), dims)


def _register_segments(name: str, function: str) -> None:
    @on_stored(name)
    def segments(x: Value, ids: Value, count: Value) -> Value:
        """Rows with a negative id are dropped."""
        (total,) = ops.dims(count)
        limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
        empty = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[function]
        places = ops.reshape(ops.check(ids, ids < total, "a segment id is too large"), [ids.size])
        rows = ops.reshape(x, [ids.size, *x.shape[ids.rank :]])
        return _combine_rows(function, rows, places, total, empty)


_register_segments("UNSORTED_SEGMENT_SUM", "add")
_register_segments("UNSORTED_SEGMENT_PROD", "mul")
_register_segments("UNSORTED_SEGMENT_MAX", "max")
_register_segments("UNSORTED_SEGMENT_MIN", "min")


on_stored("MATRIX_SET_DIAG")(picks.with_diagonal)
on_stored("MATRIX_DIAG")(
    lambda x: picks.with_diagonal(ops.full((*x.shape, x.shape[-1]), 0, x.dtype), x)
)

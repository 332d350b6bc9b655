"""Operators that pick or place elements by position."""

import operator

import numpy as np

from ferrule import ops
from ferrule.formats.tflite.table import on_stored, on_tensors
from ferrule.formats.tflite.tensors import Spec, Tensor, along_axis
from ferrule.graph import Dim, Operand, Value, constant, same, size_of


def _window(x: Value, axis: int, start: Value, count: Dim) -> Value:
    """`count` entries from a start that is known only at run time."""
    return ops.gather(x, ops.iota(count) + ops.cast(start, np.int64), axis, negative=False)


def _entries(x: Value) -> list[Value]:
    """The last axis of a tensor, taken apart."""
    return [ops.squeeze(ops.narrow(x, -1, i, 1), -1) for i in range(x.shape[-1])]


@on_stored("SLICE")
def slice_(x: Value, begin: Value, size: Value) -> Value:
    counts = ops.dims(size)
    ops.expect(begin.size == len(counts) == x.rank, f"{len(counts)} sizes for rank {x.rank}")
    for axis, (start, count) in enumerate(zip(_entries(begin), counts, strict=True)):
        if start.node and not same(count, -1):  # a position that changes needs no new variant
            x = _window(x, axis, start, count)
        else:
            (first,) = ops.dims(start)
            x = ops.narrow(x, axis, first, x.shape[axis] - first if same(count, -1) else count)
    return x


@on_stored("STRIDED_SLICE")
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    """Python's indexing. Bit i of a mask is about entry i, which need not be axis i."""
    entries = list(zip(ops.dims(begin), ops.dims(end), ops.ints(strides), strict=True))
    ops.expect(ellipsis_mask.bit_count() <= 1, "there is more than one ellipsis")
    axis = 0
    for i, (start, stop, step) in enumerate(entries):
        if ellipsis_mask >> i & 1:
            later = sum(~new_axis_mask >> j & 1 for j in range(i + 1, len(entries)))
            ops.expect(axis + later <= x.rank, "there are more entries than axes")
            axis = x.rank - later
        elif new_axis_mask >> i & 1:
            x, axis = ops.unsqueeze(x, axis), axis + 1
        elif shrink_axis_mask >> i & 1:
            start = 0 if begin_mask >> i & 1 else start
            start = start + x.shape[ops.wrap_axis(axis, x.rank)] if start < 0 else start
            x = ops.squeeze(ops.narrow(x, axis, start, 1), axis)
        else:
            first = None if begin_mask >> i & 1 else start
            last = None if end_mask >> i & 1 else stop + start if offset else stop
            x, axis = ops.slice_axis(x, axis, first, last, step), axis + 1
    return x


@on_stored("REVERSE_V2")
def reverse(x: Value, axes: Value) -> Value:
    for axis in ops.wrap_axes(ops.ints(axes), x.rank):
        x = ops.slice_axis(x, axis, None, None, -1)
    return x


@on_stored("REVERSE_SEQUENCE")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int = 0, batch_dim: int = 0) -> Value:
    coordinates, places = ops.positions(x.shape), ops.positions(x.shape)[seq_dim]
    lengths = ops.reshape(ops.cast(lengths, np.int64), coordinates[batch_dim].shape)
    coordinates[seq_dim] = ops.where(places < lengths, lengths - 1 - places, places)
    return ops.gather_at(x, coordinates, negative=False)


@on_stored("GATHER")
def gather(x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    axis = ops.wrap_axis(axis, x.rank)
    batch_dims += indices.rank if batch_dims < 0 else 0
    if not batch_dims:
        return ops.gather(x, indices, axis, negative=False)
    fits = 0 < batch_dims <= axis and x.shape[:batch_dims] == indices.shape[:batch_dims]
    ops.expect(fits, f"{list(x.shape)} and {list(indices.shape)} share no {batch_dims} batch axes")
    indices = ops.unsqueeze(indices, range(batch_dims, axis))
    outer = ops.positions((*x.shape[:axis], *indices.shape[axis:]))[:axis]
    return ops.gather_at(x, [*outer, indices], negative=False)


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


@on_stored("ONE_HOT")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = 0) -> Value:
    (count,) = ops.dims(depth)
    hot = ops.equal(ops.unsqueeze(ops.cast(indices, np.int64), -1), ops.iota(count))
    return ops.move_axis(ops.where(hot, ops.reshape(on, ()), ops.reshape(off, ())), -1, axis)


@on_stored("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: Value, update: Value, starts: Value) -> Value:
    """The start is clamped so that the update fits."""
    ops.expect(update.rank == starts.size == x.rank, "the update or its start has the wrong rank")
    ops.expect(all(map(operator.le, update.shape, x.shape)), "the update is larger than the tensor")
    if update.size == 0:
        return x
    inside = ops.as_value(True, bool)
    for axis, start in enumerate(_entries(ops.cast(starts, np.int64))):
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


def _with_diagonal(x: Value, diagonal: Value) -> Value:
    rows, columns = ops.positions(x.shape)[-2:]
    pads = [*[(0, 0)] * (diagonal.rank - 1), (0, x.shape[-1] - diagonal.shape[-1])]
    return ops.where(ops.equal(rows, columns), ops.unsqueeze(ops.pad(diagonal, pads), -2), x)


on_stored("MATRIX_SET_DIAG")(_with_diagonal)
on_stored("MATRIX_DIAG")(lambda x: _with_diagonal(ops.full((*x.shape, x.shape[-1]), 0, x.dtype), x))

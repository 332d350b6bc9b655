"""Picking elements by position, as TensorFlow and TFLite define it."""

import math

import numpy as np

from ferrule import ops
from ferrule.formats.common.checks import expect_axes, expect_rank, single_size
from ferrule.formats.common.sizes import is_rest, varies
from ferrule.formats.limits import part_count
from ferrule.graph import Dim, Value, constant
from ferrule.graph.dims import larger, smaller
from ferrule.ops.movement import Concat
from ferrule.ops.reductions import place_of


def _window(x: Value, axis: int, start: Value, count: Dim) -> Value:
    """`count` entries from a start that is known only at run time."""
    return ops.gather(x, ops.iota(count) + ops.cast(start, np.int64), axis, negative=False)


def entries_of(x: Value) -> list[Value]:
    """The last axis of a tensor, taken apart. A list's constants stay constants."""
    expect_axes(x, 1)
    count = part_count(x.shape[-1])
    if x.op == Concat(x.rank - 1):
        return [entry for part in x.operands for entry in entries_of(part)]
    return [ops.squeeze(ops.narrow(x, -1, i, 1), -1) for i in range(count)]


def _entry(x: Value, axis: int, index: Value) -> Value:
    if varies(index):  # such as a loop's counter
        return ops.gather(x, index, axis)
    place = single_size(index)
    place = place + x.shape[ops.wrap_axis(axis, x.rank)] if place < 0 else place
    return ops.squeeze(ops.narrow(x, axis, place, 1), axis)


def slice_(x: Value, begin: Value, size: Value) -> Value:
    counts = ops.dims(size)
    expect_rank(begin, 1, "start")
    ops.expect(begin.size == len(counts) == x.rank, f"{len(counts)} sizes for rank {x.rank}")
    for axis, (start, count) in enumerate(zip(entries_of(begin), counts, strict=True)):
        if varies(start) and not is_rest(count):  # a position that changes needs no new variant
            x = _window(x, axis, start, count)
        else:
            first = single_size(start)
            x = ops.narrow(x, axis, first, x.shape[axis] - first if is_rest(count) else count)
    return x


def _stop_after(start: Dim | None, length: Dim, size: Dim, step: int) -> Dim:
    """The stop of a slice that reaches `length` from where its start lands."""
    low, high = (0, size) if step > 0 else (-1, size - 1)
    if start is None:
        start = low if step > 0 else high
    else:
        start = larger(start + size, low) if start < 0 else smaller(start, high)
    return start + length if start + length >= 0 else -size - 1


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
    fits = begin.rank == 1 and begin.shape == end.shape == strides.shape
    ops.expect(fits, "begin, end and strides must be lists of one length")
    entries = list(zip(entries_of(begin), entries_of(end), ops.ints(strides), strict=True))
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
            x = _entry(x, axis, constant(0) if begin_mask >> i & 1 else start)
        else:
            first = None if begin_mask >> i & 1 else ops.dims(start)[0]
            last = None if end_mask >> i & 1 else ops.dims(stop)[0]
            if offset and last is not None:
                last = _stop_after(first, last, x.shape[ops.wrap_axis(axis, x.rank)], step)
            x, axis = ops.slice_axis(x, axis, first, last, step), axis + 1
    return x


def reverse(x: Value, axes: Value) -> Value:
    for axis in ops.wrap_axes(ops.ints(axes), x.rank):
        x = ops.slice_axis(x, axis, None, None, -1)
    return x


def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int = 0, batch_dim: int = 0) -> Value:
    seq_dim, batch_dim = (ops.wrap_axis(axis, x.rank) for axis in (seq_dim, batch_dim))
    coordinates, places = ops.positions(x.shape), ops.positions(x.shape)[seq_dim]
    lengths = ops.reshape(ops.cast(lengths, np.int64), coordinates[batch_dim].shape)
    coordinates[seq_dim] = ops.where(places < lengths, lengths - 1 - places, places)
    return ops.gather_at(x, coordinates, negative=False)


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


def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = 0) -> Value:
    count = single_size(depth)
    hot = ops.equal(ops.unsqueeze(ops.cast(indices, np.int64), -1), ops.iota(count))
    return ops.move_axis(ops.where(hot, ops.reshape(on, ()), ops.reshape(off, ())), -1, axis)


def with_diagonal(x: Value, diagonal: Value) -> Value:
    expect_axes(x, 2)
    expect_axes(diagonal, 1, "diagonal")
    rows, columns = ops.positions(x.shape)[-2:]
    pads = [*[(0, 0)] * (diagonal.rank - 1), (0, x.shape[-1] - diagonal.shape[-1])]
    return ops.where(ops.equal(rows, columns), ops.unsqueeze(ops.pad(diagonal, pads), -2), x)


def select(condition: Value, a: Value, b: Value) -> Value:
    """A vector of conditions picks whole rows."""
    if condition.rank == 1:
        condition = ops.unsqueeze(condition, range(1, a.rank))
    return ops.where(condition, a, b)


def arg_extreme(function: str, x: Value, axis: int, keepdims: bool, last: bool = False) -> Value:
    """As `ops.arg_reduce`, but NaN is passed over. A row that holds nothing else gives 0."""
    if x.dtype.kind != "f":
        return ops.arg_reduce(function, x, axis, keepdims, last)
    axis = ops.wrap_axis(axis, x.rank)
    numbers = ops.where(ops.equal(x, x), x, -math.inf if function == "max" else math.inf)
    found, size = ops.equal(x, ops.reduce(function, numbers, axis, True)), x.shape[axis]
    ops.expect(size > 0, "an empty axis has no largest or smallest element")
    return place_of(found, axis, keepdims, last)

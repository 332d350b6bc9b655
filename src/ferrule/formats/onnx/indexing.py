"""Operators that pick elements by index or by position."""

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.arguments import along, dim_of, scalar
from ferrule.formats.onnx.registry import importer
from ferrule.graph import Value, constant


@importer("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.gather(x, indices, axis)


@importer("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.gather_elements(x, indices, axis)


@importer("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return ops.gather_nd(x, indices, batch_dims)


@importer("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    ops.expect(values.size == 2, f"expected an off and an on value, not {list(values.shape)}")
    off, on = ops.split(ops.reshape(values, [2]), 0, [1, 1])
    count = dim_of(ops.cast(depth, np.int64))
    hot = ops.unsqueeze(ops.cast(indices, np.int64), axis)
    hot = ops.where(hot < 0, hot + count, hot)
    return ops.where(ops.equal(hot, along(ops.iota(count), axis, hot.rank)), on, off)


@importer("Trilu", "com.microsoft:Trilu")
def trilu(x: Value, k: Value | None, *, upper: int = 1) -> Value:
    ops.expect(x.rank >= 2, f"expected matrices, not {list(x.shape)}")
    rows, columns = ops.positions(x.shape[-2:])
    diagonal, limit = columns - rows, 0 if k is None else ops.cast(scalar(k), np.int64)
    return ops.where(diagonal >= limit if upper else diagonal <= limit, x, 0)


@importer("TopK")
def top_k_by_attribute(x: Value, *, k: int, axis: int = -1) -> list[Value]:
    return top_k(x, constant(k), axis=axis)


@importer("TopK", since=10)
def top_k(x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    """The first of equals wins, and NaN is largest."""
    indices = ops.argsort(x, axis, bool(largest), dim_of(k))
    return [ops.gather_elements(x, indices, axis, negative=False), indices]


@importer("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    ops.expect({batch_axis, time_axis} == {0, 1} and x.rank >= 2, "its axes must be 0 and 1")
    places = ops.positions(x.shape[:2])
    time, length = places[time_axis], along(ops.cast(lengths, np.int64), batch_axis, 2)
    places[time_axis] = ops.where(time < length, length - 1 - time, time)
    return ops.gather_at(x, places, negative=False)

"""The StableHLO operators that converters fall back on where TFLite has none of its own."""

from collections.abc import Sequence

import numpy as np

from ferrule import ops
from ferrule.formats.common.picks import entries_of
from ferrule.formats.tflite.reader import Subgraph
from ferrule.formats.tflite.shapes import dilate
from ferrule.formats.tflite.table import on_reals, on_stored
from ferrule.graph import Shape, Value, constant
from ferrule.ops.elementwise import elementwise

Ints = Sequence[int]

# The option that names each operator's body, which combines two scalars.
BODIES = {
    "STABLEHLO_REDUCE_WINDOW": "body_subgraph_index",
    "STABLEHLO_SCATTER": "update_computation_subgraph_index",
}
REPLACE = "replace"
FUNCTIONS = {
    **dict.fromkeys(["ADD", "STABLEHLO_ADD"], "add"),
    **dict.fromkeys(["MUL", "STABLEHLO_MULTIPLY"], "mul"),
    **dict.fromkeys(["MAXIMUM", "STABLEHLO_MAXIMUM", "LOGICAL_OR"], "max"),
    **dict.fromkeys(["MINIMUM", "STABLEHLO_MINIMUM", "LOGICAL_AND"], "min"),
}


def function_of(body: Subgraph) -> str:
    """What a body does with its two inputs, or "" if it is not one plain operator."""
    match body:
        case Subgraph(_, [_, new], [result], []) if result is new:
            return REPLACE
        case Subgraph(_, [a, b], results, [op]) if {*op.inputs} == {a, b} and op.outputs == results:
            return "" if op.options.get("fused_activation_function") else FUNCTIONS.get(op.kind, "")
    return ""


on_reals("STABLEHLO_ADD")(lambda x, y: x + y)
on_reals("STABLEHLO_MULTIPLY")(lambda x, y: x * y)
on_reals("STABLEHLO_MAXIMUM")(lambda x, y: ops.maximum(x, y))
on_reals("STABLEHLO_MINIMUM")(lambda x, y: ops.minimum(x, y))
on_reals("STABLEHLO_AND")(lambda x, y: x & y)
on_reals("STABLEHLO_SHIFT_LEFT")(lambda x, y: x << y)


@on_stored("STABLEHLO_PAD")
def pad(
    x: Value,
    fill: Value,
    *,
    edge_padding_low: Ints,
    edge_padding_high: Ints,
    interior_padding: Ints,
) -> Value:
    spaced = dilate(x, constant([gap + 1 for gap in interior_padding], np.int64), fill)
    return ops.pad(spaced, list(zip(edge_padding_low, edge_padding_high, strict=True)), fill)


@on_reals("STABLEHLO_REDUCE_WINDOW", hints=BODIES.values())
def reduce_window(
    x: Value,
    start: Value,
    *,
    function: str,
    window_dimensions: Ints,
    window_strides: Ints = (),
    base_dilations: Ints = (),
    window_dilations: Ints = (),
    padding: Ints = (),
) -> Value:
    """One axis at a time. `start` also fills the padding."""
    ops.expect(function in FUNCTIONS.values(), "its body must be a sum, a product or an extreme")
    ones, start = [1] * x.rank, ops.reshape(start, ())
    x = dilate(x, constant(base_dilations or ones, np.int64), start)
    x = ops.pad(x, list(zip(padding[::2], padding[1::2], strict=True)), start) if padding else x
    windows = (window_dimensions, window_strides or ones, window_dilations or ones)
    for axis, taps, stride, dilation in zip(range(x.rank), *windows, strict=True):
        x = x if taps == stride == 1 else _slide(function, x, axis, taps, stride, dilation)
    return elementwise(function, x, start)


def _slide(function: str, x: Value, axis: int, taps: int, stride: int, dilation: int) -> Value:
    is_valid = min(taps, stride, dilation) > 0
    ops.expect(is_valid, "the window's size, strides and dilations must be positive")
    count = max((x.shape[axis] - (taps - 1) * dilation - 1) // stride + 1, 0)
    offsets, starts = ops.positions((taps, count))
    seen = ops.gather(x, offsets * dilation + starts * stride, axis, negative=False)
    return ops.reduce(function, seen, axis)


def _coordinates(
    rank: int, shape: Shape, starts: dict[int, Value], window_axes: Ints, dropped: Ints
) -> list[Value]:
    """For each element of some windows, of `shape`, its place on each of an operand's axes."""
    kept = [axis for axis in range(rank) if axis not in dropped]
    fits = len(kept) == len(window_axes) and all(0 <= axis < rank for axis in (*starts, *dropped))
    ops.expect(fits, f"its axes do not fit an operand of rank {rank}")
    offsets = {axis: ops.positions(shape)[i] for axis, i in zip(kept, window_axes, strict=True)}
    firsts = {axis: ops.unsqueeze(start, window_axes) for axis, start in starts.items()}
    zero = constant(0, np.int64)
    return [firsts.get(axis, zero) + offsets.get(axis, zero) for axis in range(rank)]


def _vectors(indices: Value, axis: int) -> Value:
    """In int64, with the index vectors along the last axis."""
    indices = ops.unsqueeze(indices, -1) if axis == indices.rank else indices
    ops.expect_kind("an index", indices, "iu")
    return ops.move_axis(ops.cast(indices, np.int64), axis, -1)


@on_stored("STABLEHLO_GATHER", hints=["indices_are_sorted"])
def gather(
    x: Value,
    indices: Value,
    *,
    offset_dims: Ints,
    collapsed_slice_dims: Ints,
    start_index_map: Ints,
    index_vector_dim: int,
    slice_sizes: Ints,
) -> Value:
    """A window that would leave the operand is moved back inside it."""
    vectors = _vectors(indices, index_vector_dim)
    starts = {
        axis: ops.clip(start, 0, x.shape[axis] - slice_sizes[axis])
        for axis, start in zip(start_index_map, entries_of(vectors), strict=True)
    }
    shape = list(vectors.shape[:-1])
    sizes = (size for axis, size in enumerate(slice_sizes) if axis not in collapsed_slice_dims)
    for axis, size in zip(offset_dims, sizes, strict=True):
        shape.insert(axis, size)
    places = _coordinates(x.rank, tuple(shape), starts, offset_dims, collapsed_slice_dims)
    return ops.broadcast_to(ops.gather_at(x, places, negative=False), shape)


@on_reals("STABLEHLO_SCATTER", hints=["indices_are_sorted", "unique_indices", *BODIES.values()])
def scatter(
    x: Value,
    indices: Value,
    updates: Value,
    *,
    function: str,
    update_window_dims: Ints,
    inserted_window_dims: Ints,
    scatter_dims_to_operand_dims: Ints,
    index_vector_dim: int,
) -> Value:
    """Updates that fall outside the operand go to a spare place, and are dropped."""
    ops.expect(function, "its body must be a sum, a product, an extreme or the update itself")
    entries = entries_of(_vectors(indices, index_vector_dim))
    starts = dict(zip(scatter_dims_to_operand_dims, entries, strict=True))
    places = _coordinates(x.rank, updates.shape, starts, update_window_dims, inserted_window_dims)
    flat, inside = constant(0, np.int64), constant(True)
    for place, size in zip(places, x.shape, strict=True):
        flat, inside = flat * size + place, inside & (place >= 0) & (place < size)
    slots = ops.broadcast_to(ops.where(inside, flat, x.size), updates.shape)
    row = ops.pad(ops.reshape(x, [x.size]), [(0, 1)])
    y = ops.scatter(row, slots, updates, None if function == REPLACE else function)
    return ops.reshape(ops.narrow(y, 0, 0, x.size), x.shape)

"""Constants, shapes, and operators that rearrange a tensor in a fixed way."""

import numpy as np

from ferrule import ops
from ferrule.formats.common.sizes import is_rest, step_count, varies
from ferrule.formats.onnx.arguments import dim_of, distinct_axes, given, scalar
from ferrule.formats.onnx.registry import Floats, Ints, expect_one_of, importer
from ferrule.formats.onnx.tensors import dtype_of
from ferrule.graph import Dim, Value, ceil_div, constant, same, size_of
from ferrule.graph.dims import larger
from ferrule.ops.elementwise import Cast
from ferrule.ops.known import bounds, counts, setting

# Exporters write "to the end" as a huge index. Knowing that spares a guard on the axis's size.
FAR = 2**31 - 1


@importer("Constant")
def literal(
    *,
    value: Value | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Value:
    found = [] if value is None else [value]
    found += [constant(x, np.float32) for x in (value_float, value_floats) if x is not None]
    found += [constant(x, np.int64) for x in (value_int, value_ints) if x is not None]
    ops.expect(len(found) == 1, f"it must have one value, not {len(found)}")
    return found[0]


@importer("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Value | None = None) -> Value:
    fill = constant(0, np.float32) if value is None else scalar(value)
    return ops.broadcast_to(fill, ops.dims(shape))


@importer("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    ops.expect(x.rank == 2, f"expected a matrix, not {list(x.shape)}")
    rows, columns = ops.positions(x.shape)
    return ops.as_type(ops.equal(columns - rows, k), x.dtype if dtype is None else dtype_of(dtype))


@importer("Range")
def range_of(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    count = _range_count(*map(scalar, (start, limit, delta)))
    return ops.as_type(ops.iota(count), start.dtype) * scalar(delta) + scalar(start)


def _range_count(*bounds: Value) -> Dim:
    exact = list(map(_as_integer, bounds))
    if all(x.dtype.kind in "iu" for x in exact) and not varies(exact[2]):
        start, limit, delta = map(dim_of, exact)
        ops.expect(delta != 0, "its step is zero")
        span = larger(limit - start if delta > 0 else start - limit, 0)
        count: Dim = ceil_div(span, abs(delta))
        return count
    first, last, step = (setting(x) if x.dtype.kind == "f" else ops.cast(x, "i8") for x in bounds)
    steps = ops.cast(last - first, np.float64) / ops.cast(step, np.float64)
    return dim_of(ops.maximum(step_count(steps, step), 0))


def _as_integer(x: Value) -> Value:
    """The integer behind a float, if there is one: PyTorch casts sizes to make float ranges."""
    if isinstance(x.op, Cast) and x.dtype != np.float16 and x.operands[0].sizes is not None:
        return x.operands[0]
    number = ops.scalar_of(x)
    return constant(int(number)) if isinstance(number, float) and number.is_integer() else x


@importer("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return constant(x.shape[start:end], np.int64)


@importer("Size")
def size(x: Value) -> Value:
    return constant(size_of(x.shape), np.int64)


@importer("Reshape", since=5)
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    dims = [-1 if is_rest(dim) else dim for dim in ops.dims(shape)]
    if not allowzero:
        ops.expect(0 not in dims[x.rank :], f"cannot reshape {list(x.shape)} to {dims}")
        dims[: x.rank] = [old if new == 0 else new for old, new in zip(x.shape, dims, strict=False)]
    return ops.reshape(x, dims)


@importer("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    ops.expect(abs(axis) <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return ops.reshape(x, [size_of(x.shape[:axis]), size_of(x.shape[axis:])])


@importer("Squeeze")
def squeeze_by_attribute(x: Value, *, axes: Ints = ()) -> Value:
    return ops.squeeze(x, axes or None)


@importer("Squeeze", since=13)
def squeeze(x: Value, axes: Value | None) -> Value:
    return squeeze_by_attribute(x, axes=() if axes is None else ops.ints(axes))


@importer("Unsqueeze")
def unsqueeze_by_attribute(x: Value, *, axes: Ints) -> Value:
    return ops.unsqueeze(x, axes)


@importer("Unsqueeze", since=13)
def unsqueeze(x: Value, axes: Value) -> Value:
    return ops.unsqueeze(x, ops.ints(axes))


@importer("Transpose")
def transpose(x: Value, *, perm: Ints = ()) -> Value:
    order = perm or range(x.rank)[::-1]
    return ops.transpose(x, order)


@importer("Expand")
def expand(x: Value, shape: Value) -> Value:
    return ops.broadcast_to(x, ops.broadcast_shapes(x.shape, tuple(ops.dims(shape))))


@importer("Tile", since=6)
def tile(x: Value, repeats: Value) -> Value:
    return ops.tile(x, ops.dims(repeats))


@importer("Concat", since=4)
def concat(first: Value, *rest: Value, axis: int) -> Value:
    parts = [first, *rest]
    # PyTorch lets an empty list join tensors of any rank, and exports it so.
    if any(x.rank != 1 for x in parts):
        parts = [x for x in parts if x.rank != 1 or x.shape[0] != 0]
    return ops.concat([x for x in parts if not same(x.shape, (0,))] or [first], axis)


@importer("Split", since=2)
def split_by_attribute(x: Value, *, axis: int = 0, split: Ints = (), outputs: int) -> list[Value]:
    return split_by_input(x, constant(split, np.int64), axis=axis, outputs=outputs)


@importer("Split", since=13)
def split_by_input(
    x: Value, split: Value | None, *, axis: int = 0, num_outputs: int | None = None, outputs: int
) -> list[Value]:
    if (split := given(split)) is not None:
        return ops.split(x, axis, ops.dims(split))
    ops.expect(num_outputs in (None, outputs), f"{num_outputs} parts for {outputs} outputs")
    length = x.shape[ops.wrap_axis(axis, x.rank)]
    part = ceil_div(length, outputs)
    last = part if num_outputs is None else length - part * (outputs - 1)
    return ops.split(x, axis, [part] * (outputs - 1) + [last])


@importer("Slice")
def slice_by_attributes(x: Value, *, starts: Ints, ends: Ints, axes: Ints = ()) -> Value:
    first, last, places = (constant(item, np.int64) for item in (starts, ends, axes))
    return slice_by_inputs(x, first, last, places, None)


@importer("Slice", since=10)
def slice_by_inputs(
    x: Value, starts: Value, ends: Value, axes: Value | None, steps: Value | None
) -> Value:
    firsts, lasts, axes, steps = bounds(starts), bounds(ends), given(axes), given(steps)
    places = distinct_axes(range(len(firsts)) if axes is None else ops.ints(axes), x.rank)
    strides = [1] * len(firsts) if steps is None else ops.ints(steps)
    fits = len(firsts) == len(lasts) == len(places) == len(strides)
    ops.expect(fits, "its starts, ends, axes and steps differ in length")
    for axis, start, end, step in zip(places, firsts, lasts, strides, strict=True):
        if step < 0 and start < -x.shape[axis]:
            start = 0  # where Python would take nothing, ONNX takes the first entry
        to_the_end = isinstance(end, int) and (end >= FAR if step > 0 else end <= -FAR)
        x = ops.slice_axis(x, axis, start, None if to_the_end else end, step)
    return x


@importer("Pad", since=2)
def pad_by_attributes(x: Value, *, pads: Ints, mode: str = "constant", value: float = 0.0) -> Value:
    return pad(x, constant(pads, np.int64), ops.as_type(constant(value), x.dtype), None, mode=mode)


@importer("Pad", since=11)
def pad(
    x: Value, pads: Value, value: Value | None, axes: Value | None, *, mode: str = "constant"
) -> Value:
    expect_one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    places = distinct_axes(None if axes is None else ops.ints(axes), x.rank)
    ops.expect(pads.size == 2 * len(places), f"{pads.size} pads for {len(places)} axes")
    pairs, cuts = (_by_axis(sizes, places, x.rank) for sizes in _added_and_cut(pads))
    if mode != "constant":
        return ops.pad_border(_trimmed(x, cuts), pairs, mode)
    fill = ops.as_value(0, x.dtype) if (value := given(value)) is None else scalar(value)
    return _trimmed(ops.pad(x, pairs, fill), cuts)


def _added_and_cut(pads: Value) -> tuple[list[Dim], list[Dim]]:
    """Pads that a caller gives may each have either sign, and one program should serve them all."""
    count = int(pads.size)
    if not pads.is_input or pads.dtype != np.int64:
        return ops.dims(pads), [0] * count
    pads = ops.maximum(ops.reshape(pads, [count]), -np.iinfo(np.int64).max)  # so it can be negated
    sizes = counts(ops.maximum(ops.concat([pads, -pads], 0), 0))
    return sizes[:count], sizes[count:]


def _by_axis(sizes: list[Dim], axes: list[int], rank: int) -> list[tuple[Dim, Dim]]:
    pairs = {axis: (sizes[i], sizes[i + len(axes)]) for i, axis in enumerate(axes)}
    return [pairs.get(axis, (0, 0)) for axis in range(rank)]


def _trimmed(x: Value, cuts: list[tuple[Dim, Dim]]) -> Value:
    for axis, (before, after) in enumerate(cuts):
        x = ops.narrow(x, axis, before, x.shape[axis] - before - after)
    return x


@importer("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, depth, height, width = _image_shape(x, blocksize, mode)
    b, depth = blocksize, depth // blocksize**2
    if mode == "DCR":
        y = ops.transpose(ops.reshape(x, [batch, b, b, depth, height, width]), [0, 3, 4, 1, 5, 2])
    else:
        y = ops.transpose(ops.reshape(x, [batch, depth, b, b, height, width]), [0, 1, 4, 2, 5, 3])
    return ops.reshape(y, [batch, depth, height * b, width * b])


@importer("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, depth, height, width = _image_shape(x, blocksize, mode)
    b, height, width = blocksize, height // blocksize, width // blocksize
    y = ops.reshape(x, [batch, depth, height, b, width, b])
    y = ops.transpose(y, [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return ops.reshape(y, [batch, depth * b * b, height, width])


def _image_shape(x: Value, blocksize: int, mode: str) -> tuple[Dim, ...]:
    expect_one_of("mode", mode, "DCR", "CRD")
    ops.expect(x.rank == 4 and blocksize > 0, f"blocks of {blocksize} in {list(x.shape)}")
    return x.shape

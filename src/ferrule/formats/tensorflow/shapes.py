"""Operators that make tensors, rearrange their axes, or join, split and pad along them."""

from collections.abc import Callable

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.common import moves
from ferrule.formats.common.checks import single, single_size
from ferrule.formats.common.sizes import at_least
from ferrule.formats.limits import part_count
from ferrule.formats.tensorflow.items import Complex
from ferrule.formats.tensorflow.registry import Ints, importer
from ferrule.graph import DType, Value, constant

INT32 = np.dtype(np.int32)


def _like(x: Value | Complex) -> Value:
    return x.real if isinstance(x, Complex) else x


@importer("Const", hints=["dtype"], gives="dtype")
def const(*, value: Value) -> Value:
    return value


@importer("Placeholder", "PlaceholderV2", hints=["dtype", "shape"], gives="dtype")
def placeholder() -> Value:
    raise FerruleError("it is not among the inputs")


@importer("Shape", gives="out_type=int32")
def shape(x: Value | Complex, *, out_type: DType = INT32) -> Value:
    return constant(np.array(_like(x).shape, object), out_type)


@importer("ShapeN", gives="out_type=int32")
def shapes(*xs: Value | Complex, out_type: DType = INT32) -> list[Value]:
    return [shape(x, out_type=out_type) for x in xs]


@importer("Size", gives="out_type=int32")
def size(x: Value | Complex, *, out_type: DType = INT32) -> Value:
    return constant(_like(x).size, out_type)


@importer("Rank", gives="int32")
def rank(x: Value | Complex) -> Value:
    return constant(_like(x).rank, np.int32)


@importer("EnsureShape", moves=True)
def ensure_shape(x: Value, *, shape: tuple[int, ...] | None) -> Value:
    if shape is not None:
        pairs = zip(shape, x.shape, strict=False)
        fits = x.rank == len(shape) and all(want < 0 or want == got for want, got in pairs)
        ops.expect(fits, f"expected the shape {list(shape)}, not {list(x.shape)}")
    return x


@importer("Fill", moves=True)
def fill(dims: Value, x: Value) -> Value:
    return ops.broadcast_to(ops.reshape(x, ()), ops.dims(dims))


@importer("ZerosLike", moves=True)
def zeros_like(x: Value) -> Value:
    return ops.full(x.shape, 0, x.dtype)


@importer("OnesLike")
def ones_like(x: Value) -> Value:
    return ops.full(x.shape, 1, x.dtype)


@importer("LinSpace")
def linspace(start: Value, stop: Value, num: Value) -> Value:
    count = single_size(num)
    places = ops.iota(count)
    line = ops.as_type(places, start.dtype) * ((stop - start) / at_least(count - 1, 1)) + start
    return ops.where((places > 0) & ops.equal(places, count - 1), stop, line)


importer("Range", gives="Tidx=int32")(moves.arange)
importer("BroadcastArgs")(moves.broadcast_args)


@importer("Reshape", moves=True)
def reshape(x: Value, shape: Value) -> Value:
    return moves.reshape(x, ops.dims(shape))


@importer("Squeeze", moves=True)
def squeeze(x: Value, *, squeeze_dims: Ints = ()) -> Value:
    return ops.squeeze(x, squeeze_dims or None)


@importer("ExpandDims", moves=True)
def expand_dims(x: Value, axis: Value) -> Value:
    return ops.unsqueeze(x, single(axis))


@importer("Transpose", moves=True)
def transpose(x: Value, perm: Value) -> Value:
    return ops.transpose(x, ops.ints(perm))


@importer("BroadcastTo", moves=True)
def broadcast_to(x: Value, shape: Value) -> Value:
    return ops.broadcast_to(x, ops.dims(shape))


@importer("Tile", moves=True)
def tile(x: Value, multiples: Value) -> Value:
    return ops.tile(x, ops.dims(multiples))


@importer("Concat", moves=True)
def concat(axis: Value, *xs: Value) -> Value:
    return ops.concat(xs, single(axis))


@importer("ConcatV2", moves=True)
def concat_v2(*inputs: Value) -> Value:
    return concat(inputs[-1], *inputs[:-1])


@importer("ParallelConcat", hints=["shape"], moves=True)
def parallel_concat(*xs: Value) -> Value:
    return ops.concat(xs, 0)


@importer("Pack", moves=True)
def pack(*xs: Value, axis: int = 0) -> Value:
    return ops.stack(xs, axis)


@importer("Unpack", moves=True)
def unpack(x: Value, *, num: int, axis: int = 0) -> list[Value]:
    return [ops.squeeze(part, axis) for part in _equal_parts(x, axis, num)]


@importer("Split", moves=True)
def split(axis: Value, x: Value, *, num_split: int) -> list[Value]:
    return _equal_parts(x, single(axis), num_split)


def _equal_parts(x: Value, axis: int, count: int) -> list[Value]:
    size = x.shape[ops.wrap_axis(axis, x.rank)]
    fits = part_count(count) >= 0 and size % max(count, 1) == 0
    ops.expect(fits, f"cannot split {size} entries into {count} parts")
    return [ops.narrow(x, axis, i * (size // count), size // count) for i in range(count)]


importer("SplitV", hints=["num_split"], moves=True)(moves.split_v)


@importer("Pad", "PadV2", moves=True)
def pad(x: Value, pads: Value, fill: Value | None = None) -> Value:
    return ops.pad(x, moves.pairs_of(pads), 0 if fill is None else fill)


@importer("MirrorPad", moves=True)
def mirror_pad(x: Value, pads: Value, *, mode: str) -> Value:
    ops.expect(mode in ("REFLECT", "SYMMETRIC"), f"the mode {mode!r} is not supported")
    return ops.pad_border(x, moves.pairs_of(pads), mode.lower())


def _depth_move(name: str, move: Callable[..., Value]) -> None:
    @importer(name, moves=True)
    def in_format(x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
        ops.expect(data_format in ("NHWC", "NCHW"), f"the format {data_format!r} is not supported")
        axis = data_format.index("C")
        return ops.move_axis(move(ops.move_axis(x, axis, -1), block_size=block_size), -1, axis)


_depth_move("SpaceToDepth", moves.space_to_depth)
_depth_move("DepthToSpace", moves.depth_to_space)
importer("BatchToSpaceND", moves=True)(moves.batch_to_space)


@importer("SpaceToBatchND", moves=True)
def space_to_batch_nd(x: Value, block_shape: Value, pads: Value) -> Value:
    return moves.space_to_batch(x, block_shape, pads)


@importer("SpaceToBatch", moves=True)
def space_to_batch(x: Value, pads: Value, *, block_size: int) -> Value:
    return moves.space_to_batch(x, constant([block_size] * 2), pads)


@importer("BatchToSpace", moves=True)
def batch_to_space(x: Value, crops: Value, *, block_size: int) -> Value:
    return moves.batch_to_space(x, constant([block_size] * 2), crops)

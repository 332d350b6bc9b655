"""Operators that make tensors, rearrange their axes, or join, split and pad along them."""

from collections.abc import Sequence

import numpy as np
from tflite import MirrorPadMode

from ferrule import ops
from ferrule.formats.tflite.lookup import tabulated
from ferrule.formats.tflite.rounding import activate
from ferrule.formats.tflite.table import on_stored, on_tensors
from ferrule.formats.tflite.tensors import Spec, Tensor, expect_rank, single
from ferrule.graph import Dim, Value, ceil_div, constant, same, size_of


@on_stored("RESHAPE")
def reshape(x: Value, shape: Value | None = None, *, new_shape: Sequence[int] = ()) -> Value:
    if shape is not None and shape.rank == 1:
        return ops.reshape(x, ops.dims(shape))
    return ops.reshape(x, () if list(new_shape) == [0] else new_shape)  # old files' scalar


@on_stored("SQUEEZE")
def squeeze(x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    return ops.squeeze(x, squeeze_dims or None)


on_stored("EXPAND_DIMS")(lambda x, axis: ops.unsqueeze(x, single(axis)))
on_stored("TRANSPOSE")(lambda x, perm: ops.transpose(x, ops.ints(perm)))
on_stored("BROADCAST_TO")(lambda x, shape: ops.broadcast_to(x, ops.dims(shape)))
on_stored("TILE")(lambda x, repeats: ops.tile(x, ops.dims(repeats)))
on_stored("FILL")(lambda shape, x: ops.broadcast_to(ops.reshape(x, ()), ops.dims(shape)))
on_stored("ZEROS_LIKE")(lambda x: ops.full(x.shape, 0, x.dtype))
on_stored("RANK")(lambda x: constant(x.rank, np.int32))


@on_stored("SHAPE", hints=["out_type"])
def shape(x: Value, *, out: Spec) -> Value:
    return constant(np.array(x.shape, object), out.dtype)


@on_stored("BROADCAST_ARGS")
def broadcast_args(a: Value, b: Value) -> Value:
    dims = ops.broadcast_shapes(tuple(ops.dims(a)), tuple(ops.dims(b)))
    return constant(np.array(dims, object), a.dtype)


@on_stored("RANGE")
def arange(start: Value, limit: Value, delta: Value) -> Value:
    step = ops.contents(delta).item()
    ops.expect(step != 0, "the step is zero")
    if start.dtype.kind == "f":
        count = int(ops.contents(ops.ceil((limit - start) / delta)).item())
    else:
        (distance,) = ops.dims(limit - start if step > 0 else start - limit)
        count = ceil_div(distance, abs(step))
    return ops.cast(ops.iota(count), start.dtype) * step + ops.reshape(start, ())


@on_stored("CONCATENATION")
def concatenation(*xs: Value, axis: int = 0, fused_activation_function: int = 0) -> Value:
    return activate(ops.concat(xs, axis), fused_activation_function)


@on_tensors("CONCATENATION")
def quantized_concatenation(*xs: Tensor, out: Spec, axis: int = 0) -> Value:
    def rescaled(x: Tensor) -> Value:
        if (x.scale, x.zero) == (out.scale, out.zero):
            return x.value
        ratio = np.float32(x.scale) * (1 / np.float32(out.scale))

        def convert(x: Tensor) -> Value:
            steps = ops.cast(x.value, np.float32) * ratio + ratio * -x.zero
            return ops.cast(ops.round_away(steps) + out.zero, out.dtype)

        return tabulated(x, convert)

    return ops.concat([rescaled(x) for x in xs], axis)


@on_stored("PACK", hints=["values_count"])
def pack(*xs: Value, axis: int = 0) -> Value:
    return ops.stack(xs, axis)


@on_stored("UNPACK", hints=["num"])
def unpack(x: Value, *, outputs: list[Spec], axis: int = 0) -> list[Value]:
    return [ops.squeeze(part, axis) for part in ops.split(x, axis, [1] * len(outputs))]


@on_stored("SPLIT", hints=["num_splits"])
def split(axis: Value, x: Value, *, outputs: list[Spec]) -> list[Value]:
    along = ops.wrap_axis(single(axis), x.rank)
    return ops.split(x, along, [x.shape[along] // len(outputs)] * len(outputs))


@on_stored("SPLIT_V", hints=["num_splits"])
def split_v(x: Value, sizes: Value, axis: Value) -> list[Value]:
    along, counts = ops.wrap_axis(single(axis), x.rank), ops.dims(sizes)
    rest = x.shape[along] - sum(counts) - 1
    return ops.split(x, along, [rest if same(count, -1) else count for count in counts])


def _pairs(pads: Value) -> list[tuple[Dim, Dim]]:
    counts = ops.dims(pads)
    ops.expect(len(counts) % 2 == 0 and all(n >= 0 for n in counts), f"the pads are {counts}")
    return list(zip(counts[::2], counts[1::2], strict=True))


def _zero(out: Spec) -> int:
    return out.zero if out.is_quantized else 0


@on_stored("PAD", "PADV2")
def pad(x: Value, pads: Value, fill: Value | None = None, *, out: Spec) -> Value:
    return ops.pad(x, _pairs(pads), _zero(out) if fill is None else fill)


@on_stored("MIRROR_PAD")
def mirror_pad(x: Value, pads: Value, *, mode: int = MirrorPadMode.REFLECT) -> Value:
    name = {MirrorPadMode.REFLECT: "reflect", MirrorPadMode.SYMMETRIC: "symmetric"}[mode]
    return ops.pad_border(x, _pairs(pads), name)


@on_stored("SPACE_TO_DEPTH")
def space_to_depth(x: Value, *, block_size: int) -> Value:
    expect_rank(x, 4)
    batch, height, width, channels = x.shape
    height, width = height // block_size, width // block_size
    blocks = ops.reshape(x, [batch, height, block_size, width, block_size, channels])
    return ops.reshape(
        ops.move_axis(blocks, 2, 3), [batch, height, width, block_size**2 * channels]
    )


@on_stored("DEPTH_TO_SPACE")
def depth_to_space(x: Value, *, block_size: int) -> Value:
    expect_rank(x, 4)
    batch, height, width, depth = x.shape
    channels = depth // block_size**2
    blocks = ops.move_axis(ops.reshape(x, [*x.shape[:3], block_size, block_size, channels]), 2, 3)
    return ops.reshape(blocks, [batch, height * block_size, width * block_size, channels])


def _interleaved(firsts: Sequence[Dim], seconds: Sequence[Dim]) -> list[Dim]:
    return [item for pair in zip(firsts, seconds, strict=True) for item in pair]


def _spatial_pads(x: Value, pads: list[tuple[Dim, Dim]]) -> list[tuple[Dim, Dim]]:
    return [(0, 0), *pads, *[(0, 0)] * (x.rank - 1 - len(pads))]


@on_stored("SPACE_TO_BATCH_ND")
def space_to_batch(x: Value, block_shape: Value, pads: Value, *, out: Spec) -> Value:
    blocks = ops.ints(block_shape)
    n, x = len(blocks), ops.pad(x, _spatial_pads(x, _pairs(pads)), _zero(out))
    batch, rest = x.shape[0], x.shape[n + 1 :]
    counts = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    x = ops.reshape(x, [batch, *_interleaved(counts, blocks), *rest])
    order = [*range(2, 2 * n + 1, 2), 0, *range(1, 2 * n, 2), *range(2 * n + 1, x.rank)]
    return ops.reshape(ops.transpose(x, order), [batch * size_of(blocks), *counts, *rest])


@on_stored("BATCH_TO_SPACE_ND")
def batch_to_space(x: Value, block_shape: Value, crops: Value) -> Value:
    blocks = ops.ints(block_shape)
    n, batch = len(blocks), x.shape[0] // size_of(blocks)
    sizes = [count * block for count, block in zip(x.shape[1:], blocks, strict=False)]
    y = ops.reshape(x, [*blocks, batch, *x.shape[1:]])
    spatial = [axis for i in range(n) for axis in (n + 1 + i, i)]
    y = ops.transpose(y, [n, *spatial, *range(2 * n + 1, y.rank)])
    y = ops.reshape(y, [batch, *sizes, *x.shape[n + 1 :]])
    return ops.pad(y, _spatial_pads(y, [(-before, -after) for before, after in _pairs(crops)]))

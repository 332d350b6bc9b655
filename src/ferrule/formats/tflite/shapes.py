"""Operators that make tensors, rearrange their axes, or join, split and pad along them."""

from collections.abc import Sequence

import numpy as np
from tflite import MirrorPadMode

from ferrule import ops
from ferrule.formats.common import moves
from ferrule.formats.tflite.lookup import tabulated
from ferrule.formats.tflite.rounding import activate
from ferrule.formats.tflite.table import on_stored, on_tensors
from ferrule.formats.tflite.tensors import Spec, Tensor, single
from ferrule.graph import Value, constant


@on_stored("RESHAPE")
def reshape(x: Value, shape: Value | None = None, *, new_shape: Sequence[int] = ()) -> Value:
    if shape is not None and shape.rank == 1:
        return moves.reshape(x, ops.dims(shape))
    return moves.reshape(x, () if list(new_shape) == [0] else new_shape)  # old files' scalar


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


on_stored("BROADCAST_ARGS")(moves.broadcast_args)
on_stored("RANGE")(moves.arange)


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


on_stored("SPLIT_V", hints=["num_splits"])(moves.split_v)


def _zero(out: Spec) -> int:
    return out.zero if out.is_quantized else 0


@on_stored("PAD", "PADV2")
def pad(x: Value, pads: Value, fill: Value | None = None, *, out: Spec) -> Value:
    return ops.pad(x, moves.pairs_of(pads), _zero(out) if fill is None else fill)


@on_stored("MIRROR_PAD")
def mirror_pad(x: Value, pads: Value, *, mode: int = MirrorPadMode.REFLECT) -> Value:
    names = {MirrorPadMode.REFLECT: "reflect", MirrorPadMode.SYMMETRIC: "symmetric"}
    ops.expect(mode in names, f"there is no mode {mode}")
    return ops.pad_border(x, moves.pairs_of(pads), names[mode])


@on_stored("DILATE")
def dilate(x: Value, dilations: Value, fill: Value) -> Value:
    """Puts `dilation - 1` fills between neighbours."""
    steps = ops.ints(dilations)
    ops.expect(len(steps) == x.rank and min(steps, default=1) > 0, f"the dilations are {steps}")
    pads = [pair for step in steps for pair in ((0, 0), (0, step - 1))]
    spaced = ops.pad(ops.unsqueeze(x, range(1, 2 * x.rank, 2)), pads, fill)
    y = ops.reshape(spaced, [size * step for size, step in zip(x.shape, steps, strict=True)])
    return ops.pad(y, [(0, 1 - step) for step in steps])


on_stored("SPACE_TO_DEPTH")(moves.space_to_depth)
on_stored("DEPTH_TO_SPACE")(moves.depth_to_space)


@on_stored("SPACE_TO_BATCH_ND")
def to_batch(x: Value, block_shape: Value, pads: Value, *, out: Spec) -> Value:
    return moves.space_to_batch(x, block_shape, pads, _zero(out))


on_stored("BATCH_TO_SPACE_ND")(moves.batch_to_space)

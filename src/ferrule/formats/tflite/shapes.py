"""Operators that rearrange a tensor's axes, or join, split and pad along them."""

from collections.abc import Sequence

from ferrule import ops
from ferrule.formats.tflite.table import on_stored
from ferrule.graph import Value


@on_stored("RESHAPE")
def reshape(x: Value, shape: Value | None = None, *, new_shape: Sequence[int] = ()) -> Value:
    return ops.reshape(x, ops.dims(shape) if shape is not None and shape.rank == 1 else new_shape)


@on_stored("CONCATENATION")
def concatenation(*xs: Value, axis: int = 0) -> Value:
    return ops.concat(xs, axis)


@on_stored("PAD")
def pad(x: Value, pads: Value) -> Value:
    counts = ops.dims(pads)
    return ops.pad(x, list(zip(counts[::2], counts[1::2], strict=True)))

"""Pooling over the height and width of an image."""

from collections.abc import Callable

import numpy as np

from ferrule import ops
from ferrule.formats.common.checks import expect_rank
from ferrule.formats.tflite.layers import padded
from ferrule.formats.tflite.rounding import activate, clamp_of, stored_limits
from ferrule.formats.tflite.table import on_stored
from ferrule.formats.tflite.tensors import Spec
from ferrule.graph import Dim, Value

FEW_TAPS = 255


def _average(x: Value, window: ops.Window) -> Value:
    if x.dtype.kind == "f":
        return ops.average_pool(x, window)
    wide = ops.cast(x, np.int32)  # the zero point stays in, and ties go away from zero
    sums, counts = ops.pool("add", wide, window), ops.window_counts(wide, window)
    return ops.where(sums > 0, sums + (counts >> 1), sums - (counts >> 1)) / counts


def _useful(taps: int, size: Dim) -> Dim:
    """Past this, a window covers the whole axis wherever it lies. Few taps are worth no guard."""
    return min(taps, 2 * size + 1) if isinstance(size, int) or taps > FEW_TAPS else taps


def _register(name: str, reduce: Callable[[Value, ops.Window], Value]) -> None:
    @on_stored(name)
    def pool_2d(
        x: Value,
        *,
        out: Spec,
        padding: int,
        stride_h: int,
        stride_w: int,
        filter_height: int,
        filter_width: int,
        fused_activation_function: int,
    ) -> Value:
        expect_rank(x, 4)
        size = [_useful(filter_height, x.shape[1]), _useful(filter_width, x.shape[2])]
        window = ops.Window.of(size, [stride_h, stride_w])
        y = reduce(x, padded(window, x.shape[1:-1], padding))
        if not out.is_quantized:
            return ops.as_type(activate(y, fused_activation_function), x.dtype)
        if fused_activation_function:
            y = ops.clip(y, *stored_limits(out, *clamp_of(fused_activation_function)))
        return ops.as_type(y, x.dtype)


_register("AVERAGE_POOL_2D", _average)
_register("MAX_POOL_2D", lambda x, window: ops.pool("max", x, window))
_register("L2_POOL_2D", lambda x, window: ops.sqrt(ops.average_pool(x * x, window)))

"""Layers that can run on channels-first tensors, where that spares their transposes."""

from ferrule import ops
from ferrule.graph import Op, Value, apply, same, size_of, typical
from ferrule.ops.planes import Planar
from ferrule.ops.products import Conv
from ferrule.ops.views import Transpose
from ferrule.ops.weight_formats import encoded
from ferrule.ops.windows import Pool

NARROWEST_PLANE, WIDEST_WINDOW, LONGEST_STRIDE = 12, 32, 4
MOST_TAPS, FEW_CHANNELS = 9, 4  # past both, a convolution's shared loads repay the transposes
FEWEST_PIXELS = 1024  # with fewer, packed weights matter more than the transposes


def planar_window(op: Pool | Conv, x: Value, *filters: Value) -> Value | None:
    """A window on each channel runs along the width. One channel would otherwise fill one lane."""
    window = op.window
    if not (_was_channels_first(x) or same(x.shape[-1], 1)) or x.dtype.kind != "f":
        return None
    if isinstance(op, Conv):
        is_light = size_of(window.size) <= MOST_TAPS or op.groups <= FEW_CHANNELS
        if not is_light or not op.is_depthwise(*filters):
            return None
    is_modest = (
        x.rank <= 4
        and max(window.strides) <= LONGEST_STRIDE
        and max(window.extents) <= WIDEST_WINDOW
    )
    if not is_modest or typical(x.shape[-2]) < NARROWEST_PLANE:
        return None
    return ops.move_axis(apply(Planar(op), ops.move_axis(x, -1, 1), *filters), 1, -1)


def planar_product(op: Op, x: Value, filters: Value) -> Value | None:
    """x' @ w == (w' @ x)', for a 1x1 convolution."""
    assert isinstance(op, Conv)
    (batch, *spatial, channels), window = x.shape, op.window
    if op.groups > 1 or window.is_padded or max(window.size + window.strides) > 1:
        return None
    is_large = typical(size_of(spatial)) >= FEWEST_PIXELS
    if not is_large or not _was_channels_first(x) or x.dtype.kind != "f" or encoded(filters):
        return None
    weights = ops.transpose(ops.reshape(filters, filters.shape[-2:]), [1, 0])
    y = ops.matmul(
        weights, ops.reshape(ops.move_axis(x, -1, 1), [batch, channels, size_of(spatial)])
    )
    return ops.move_axis(ops.reshape(y, [batch, y.shape[1], *spatial]), 1, -1)


def _was_channels_first(x: Value) -> bool:
    return x.op == Transpose((0, *range(2, x.rank), 1))

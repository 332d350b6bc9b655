"""Convolutions and pools. The primitives are channels-last; a pass cancels the transposes."""

import math
from dataclasses import replace

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.arguments import along, channels_first, channels_last
from ferrule.formats.onnx.registry import Ints, expect_one_of, importer
from ferrule.graph import Dim, Shape, Value
from ferrule.ops import Window


def plain_window(size: Shape | Ints, strides: Ints, dilations: Ints, pads: Ints) -> Window:
    rank = len(size)
    ops.expect(len(pads) in (0, 2 * rank), f"{len(pads)} pads for {rank} spatial axes")
    return Window.of(size, strides, dilations, list(zip(pads[:rank], pads[rank:], strict=True)))


def auto_padded(window: Window, shape: Shape, auto_pad: str) -> Window:
    """`shape` is the input's, channels first."""
    expect_one_of("auto_pad", auto_pad, "", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if auto_pad.startswith("SAME"):
        return window.padded_same(shape[2:], extra_first=auto_pad == "SAME_LOWER")
    return replace(window, pads=((0, 0),) * len(window.size)) if auto_pad == "VALID" else window


def filter_size(w: Value, kernel_shape: Ints) -> Shape:
    fits = w.rank >= 3 and (not kernel_shape or tuple(kernel_shape) == w.shape[2:])
    ops.expect(fits, f"weights of {list(w.shape)} for a kernel of {list(kernel_shape)}")
    return w.shape[2:]


def with_bias(y: Value, bias: Value | None) -> Value:
    """`y` is channels-last."""
    if bias is None:
        return y
    ops.expect(bias.size == y.shape[-1], f"{bias.size} biases for {y.shape[-1]} channels")
    return y + along(bias, -1, y.rank)


def convolve(x: Value, w: Value, window: Window, group: int) -> Value:
    """The result is channels-last."""
    return ops.conv(channels_last(x), ops.transpose(w, [*range(2, w.rank), 1, 0]), window, group)


@importer("Conv")
def conv(
    x: Value,
    w: Value,
    bias: Value | None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = plain_window(filter_size(w, kernel_shape), strides, dilations, pads)
    window = auto_padded(window, x.shape, auto_pad)
    ops.expect_kind("a convolution", x, "f")
    return channels_first(with_bias(convolve(x, w, window, group), bias))


@importer("ConvTranspose")
def conv_transpose(
    x: Value,
    w: Value,
    bias: Value | None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = plain_window(filter_size(w, kernel_shape), strides, dilations, pads)
    ops.expect(x.rank == w.rank, f"weights of {list(w.shape)} for an input of {list(x.shape)}")
    crops = _crops(window, x.shape[2:], auto_pad, output_padding, output_shape)
    window = replace(window, pads=((0, 0),) * len(crops))
    ops.expect_kind("a convolution", x, "f")
    y = ops.conv_transpose(channels_last(x), _transposed_filter(w, group), window, group)
    y = ops.pad(y, [(0, 0), *((-before, -after) for before, after in crops), (0, 0)])
    return channels_first(with_bias(y, bias))


def _transposed_filter(w: Value, group: int) -> Value:
    """From [inputs, outputs / group, *window] to [*window, inputs / group, outputs]."""
    inputs, width, *size = w.shape
    ops.expect(group > 0 and inputs % group == 0, f"{inputs} channels in {group} groups")
    w = ops.reshape(w, [group, inputs // group, width, *size])
    w = ops.transpose(w, [*range(3, w.rank), 1, 0, 2])
    return ops.reshape(w, [*size, inputs // group, group * width])


def _crops(
    window: Window, spatial: Shape, auto_pad: str, extras: Ints, wanted: Ints
) -> list[tuple[Dim, Dim]]:
    """What to cut from each end of a transposed convolution's full result. Negative adds zeros."""
    rank, same_size = len(spatial), auto_pad.startswith("SAME")
    pads = window.pads if same_size else auto_padded(window, spatial, auto_pad).pads
    ops.expect(len(extras) in (0, rank), f"{len(extras)} output pads for {rank} spatial axes")
    ops.expect(len(wanted) in (0, rank, rank + 2), f"an output shape of {list(wanted)}")
    crops = []
    for axis, extra in enumerate(extras or [0] * rank):
        before, after = pads[axis]
        if wanted or same_size:
            stride, dim = window.strides[axis], spatial[axis]
            full = (dim - 1) * stride + window.extents[axis] + extra
            total = full - (wanted[axis - rank] if wanted else dim * stride)
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        crops.append((before, after - extra))
    return crops


def overhanging(window: Window, spatial: Shape, ceil_mode: int) -> Window:
    """With the further end pads that `ceil_mode` needs. No window starts in them."""
    if not ceil_mode:
        return window
    pads: list[tuple[Dim, Dim]] = []
    window.output(spatial)  # checks the rank
    axes = zip(spatial, window.pads, window.strides, window.extents, strict=True)
    for dim, (before, after), stride, extent in axes:
        reach = min(after + stride - 1, extent - 1)
        if isinstance(dim, int):
            reach -= (dim + before + reach - extent) % stride  # no window gets this far
        pads.append((before, max(reach, after)))
    return replace(window, pads=tuple(pads))


@importer("MaxPool")
def max_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    outputs: int,
) -> list[Value]:
    window = auto_padded(plain_window(kernel_shape, strides, dilations, pads), x.shape, auto_pad)
    window = overhanging(window, x.shape[2:], ceil_mode)
    y = channels_first(ops.pool("max", channels_last(x), window))
    return [y] if outputs == 1 else [y, _places(x, y, window, storage_order)]


def _places(x: Value, largest: Value, window: Window, column_major: int) -> Value:
    """The flat index in `x` of the first largest element of each window."""
    order = [0, 1, *range(2, x.rank)[:: -1 if column_major else 1]]
    flat = ops.reshape(ops.iota(x.size), [x.shape[axis] for axis in order])
    pads = [(0, 0), (0, 0), *window.pads]
    values, places = ops.pad(x, pads), ops.pad(ops.transpose(flat, order), pads, -1)
    best = ops.full(largest.shape, -1, np.int64)
    ops.expect(math.prod(window.size) <= 1024, "indices need a window of at most 1024 elements")
    for tap in reversed(list(np.ndindex(window.size))):
        value, place = (_seen_at(tap, y, window, largest.shape) for y in (values, places))
        wins = ops.equal(value, largest) | ~ops.equal(value, value)
        best = ops.where(wins & (place >= 0), place, best)
    return best


def _seen_at(tap: tuple[int, ...], padded: Value, window: Window, result: Shape) -> Value:
    """What each window sees at one of its positions."""
    for axis, (t, d, s) in enumerate(zip(tap, window.dilations, window.strides, strict=True), 2):
        padded = ops.slice_axis(padded, axis, t * d, t * d + (result[axis] - 1) * s + 1, s)
    return padded


@importer("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    ops.expect_kind("AveragePool", x, "f")
    window = auto_padded(plain_window(kernel_shape, strides, dilations, pads), x.shape, auto_pad)
    counted = window.pads if count_include_pad else None
    window = overhanging(window, x.shape[2:], ceil_mode)
    return channels_first(ops.average_pool(channels_last(x), window, counted))


@importer("LpPool", since=2)
def lp_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    ops.expect(p > 0, f"p is {p}")
    window = auto_padded(plain_window(kernel_shape, strides, dilations, pads), x.shape, auto_pad)
    window = overhanging(window, x.shape[2:], ceil_mode)
    sums = ops.pool("add", ops.power(abs(channels_last(x)), p), window)
    return channels_first(ops.power(sums, 1 / p))


@importer("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return channels_first(ops.mean(channels_last(x), range(1, x.rank - 1), True))


@importer("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return channels_first(ops.reduce("max", channels_last(x), range(1, x.rank - 1), True))


@importer("GlobalLpPool", since=2)
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    ops.expect(p > 0, f"p is {p}")
    sums = ops.reduce("add", ops.power(abs(x), p), range(2, x.rank), True)
    return ops.power(sums, 1 / p)

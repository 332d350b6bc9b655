"""Convolution, pooling and normalization."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ferrule import ops
from ferrule.formats.common.sizes import at_least
from ferrule.formats.tensorflow.registry import Ints, importer
from ferrule.graph import Dim, DType, Shape, Value, size_of
from ferrule.ops.halves import widened

INT64 = np.dtype(np.int64)
GPU = ["use_cudnn_on_gpu"]
STATISTICS = ("batch_mean", "batch_variance", *(f"reserve_space_{i}" for i in (1, 2, 3)))


def _channel_axis(data_format: str) -> int:
    known = data_format in ("NHWC", "NDHWC", "NCHW", "NCDHW")
    ops.expect(known, f"the format {data_format!r} is not supported")
    return -1 if data_format.endswith("C") else 1


def _spatial(name: str, numbers: Ints, axis: int, neutral: int = 1) -> list[int]:
    """An attribute has an entry for every axis, but only the spatial ones may do anything."""
    plain = not numbers or numbers[0] == numbers[axis] == neutral
    ops.expect(plain, f"{name} over the batch or the channels are not supported")
    return list(numbers[1:-1] if axis == -1 else numbers[2:])


def _window(
    image: Shape, size: Shape, axis: int, strides: Ints, dilations: Ints, padding: str, pads: Ints
) -> ops.Window:
    window = ops.Window.of(
        size, _spatial("strides", strides, axis), _spatial("dilations", dilations, axis)
    )
    if padding == "EXPLICIT":
        before, after = (_spatial("pads", pads[side::2], axis, 0) for side in (0, 1))
        return replace(window, pads=tuple(zip(before, after, strict=True)))
    ops.expect(padding in ("SAME", "VALID"), f"the padding {padding!r} is not supported")
    return window.padded_same(image) if padding == "SAME" else window


def depthwise_filter(weights: Value) -> Value:
    *size, channels, multiplier = weights.shape
    return ops.reshape(weights, [*size, 1, channels * multiplier])


def grouped_conv(x: Value, weights: Value, window: ops.Window) -> Value:
    ops.expect(weights.shape[-2] > 0, "the filter has no input channels")
    return ops.conv(x, weights, window, int(x.shape[-1] // weights.shape[-2]))


def _convolution(name: str, depthwise: bool = False) -> None:
    @importer(name, hints=GPU)
    def convolve(
        x: Value,
        weights: Value,
        *,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = "NHWC",
        dilations: Ints = (),
    ) -> Value:
        axis = _channel_axis(data_format)
        x, size = ops.move_axis(x, axis, -1), weights.shape[:-2]
        window = _window(x.shape[1:-1], size, axis, strides, dilations, padding, explicit_paddings)
        y = grouped_conv(x, depthwise_filter(weights) if depthwise else weights, window)
        return ops.move_axis(y, -1, axis)


_convolution("Conv2D")
_convolution("Conv3D")
_convolution("DepthwiseConv2dNative", depthwise=True)


@importer("Conv2DBackpropInput", "Conv3DBackpropInputV2", hints=GPU)
def transposed_convolution(
    sizes: Value,
    weights: Value,
    x: Value,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
    dilations: Ints = (),
) -> Value:
    """The attributes describe the convolution that would turn the result into `x`."""
    axis, dims = _channel_axis(data_format), tuple(ops.dims(sizes))
    x, size = ops.move_axis(x, axis, -1), weights.shape[:-2]
    if len(dims) == x.rank:
        ops.expect(dims[axis] == weights.shape[-2], "groups are not supported")
        dims = dims[1:-1] if axis == -1 else dims[2:]
    window = _window(dims, size, axis, strides, dilations, padding, explicit_paddings)
    fits = window.output(dims) == x.shape[1:-1]
    ops.expect(fits, f"an image of {list(dims)} does not convolve to {list(x.shape[1:-1])}")
    unpadded = replace(window, pads=((0, 0),) * len(dims))
    y = ops.conv_transpose(x, ops.move_axis(weights, -1, -2), unpadded)
    axes = zip(window.pads, dims, y.shape[1:-1], strict=True)
    crops = [(-before, wanted + before - full) for (before, _), wanted, full in axes]
    return ops.move_axis(ops.pad(y, [(0, 0), *crops, (0, 0)]), -1, axis)


def _pooling(names: str, function: str) -> Callable[..., Value]:
    @importer(*names.split())
    def pool(
        x: Value,
        *,
        ksize: Ints,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = "NHWC",
    ) -> Value:
        axis = _channel_axis(data_format)
        x, size = ops.move_axis(x, axis, -1), tuple(_spatial("windows", ksize, axis))
        window = _window(x.shape[1:-1], size, axis, strides, (), padding, explicit_paddings)
        y = ops.pool("max", x, window) if function == "max" else ops.average_pool(x, window)
        return ops.move_axis(y, -1, axis)

    return pool


max_pool = _pooling("MaxPool MaxPool3D", "max")
_pooling("AvgPool AvgPool3D", "mean")


@importer("MaxPoolV2")
def max_pool_v2(
    x: Value, ksize: Value, strides: Value, *, padding: str, data_format: str = "NHWC"
) -> Value:
    size, steps = ops.ints(ksize), ops.ints(strides)
    return max_pool(x, ksize=size, strides=steps, padding=padding, data_format=data_format)


def _taps(x: Value, window: ops.Window, fill: Dim | float) -> Value:
    """What each window sees, as [batch, height, width, taps, channels]."""
    batch, height, width, channels = x.shape
    counts = window.output((height, width))
    x = ops.pad(x, [(0, 0), *window.pads, (0, 0)], fill)
    for i in (1, 0):
        starts = ops.unsqueeze(ops.iota(counts[i]) * window.strides[i], 1)
        places = starts + ops.iota(window.size[i]) * window.dilations[i]
        x = ops.gather(x, places, 1 + i, negative=False)
    return ops.reshape(ops.move_axis(x, 2, 3), [batch, *counts, size_of(window.size), channels])


@importer("ExtractImagePatches")
def patches(x: Value, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str) -> Value:
    size = tuple(_spatial("windows", ksizes, -1))
    taps = _taps(x, _window(x.shape[1:-1], size, -1, strides, rates, padding, ()), 0)
    return ops.reshape(taps, [*taps.shape[:3], size_of(taps.shape[3:])])


@importer("MaxPoolWithArgmax", gives={"output": "T", "argmax": "Targmax=int64"})
def max_pool_with_argmax(
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    Targmax: DType = INT64,
    include_batch_in_index: bool = False,
) -> list[Value]:
    size = tuple(_spatial("windows", ksize, -1))
    window = _window(x.shape[1:-1], size, -1, strides, (), padding, ())
    y, counted = ops.pool("max", x, window), x.shape if include_batch_in_index else x.shape[1:]
    places = ops.with_rank(ops.reshape(ops.iota(size_of(counted)), counted), 4)
    seen = _taps(x, window, 0)
    found = ops.equal(seen, ops.unsqueeze(y, 3)) | ~ops.equal(seen, seen)
    first = ops.reduce("min", ops.where(found, _taps(places, window, x.size), x.size), 3)
    return [y, ops.cast(first, Targmax)]


def _per_channel(x: Value, axis: int, rank: int) -> Value:
    return ops.reshape(x, [x.size] + [1] * (rank - 2 if axis == 1 else 0))


@importer("BiasAdd", "BiasAddV1")
def bias_add(x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    axis = _channel_axis(data_format)
    ops.wrap_axis(axis, x.rank)
    ops.expect(bias.shape == (x.shape[axis],), f"a bias of {list(bias.shape)} for {list(x.shape)}")
    return x + _per_channel(bias, axis, x.rank)


@importer(
    "FusedBatchNorm",
    "FusedBatchNormV2",
    "FusedBatchNormV3",
    gives={"y": "T", **dict.fromkeys(STATISTICS, "U=float")},
)
def batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Value]:
    """With `is_training` it normalizes by the batch's own statistics, as instance norms do."""
    axis = _channel_axis(data_format)
    wide, kept = ops.move_axis(widened(x), axis, -1), [mean, variance]
    if is_training:
        axes, count = range(x.rank - 1), size_of(wide.shape[:-1])
        mean = ops.mean(wide, axes)
        variance = ops.mean((wide - mean) * (wide - mean), axes)
        news, rate = [mean, variance * count / at_least(count - 1, 1)], exponential_avg_factor
        pairs = zip(kept, news, strict=True)
        kept = news if rate == 1 else [old * (1 - rate) + new * rate for old, new in pairs]
    factor = scale * ops.rsqrt(variance + epsilon)
    y = (wide - mean) * factor + offset if is_training else wide * factor + (offset - mean * factor)
    return [ops.move_axis(ops.as_type(y, x.dtype), -1, axis), *kept]


@importer("BatchNormWithGlobalNormalization")
def old_batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    scale = scale if scale_after_normalization else ops.as_value(1, x.dtype)
    return batch_norm(
        x, scale, offset, mean, variance, epsilon=variance_epsilon, is_training=False
    )[0]


@importer("LRN")
def lrn(
    x: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    return ops.lrn(
        x, -1, before=depth_radius, after=depth_radius, alpha=alpha, beta=beta, bias=bias
    )

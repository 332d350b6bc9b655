"""Color spaces and adjustments. The last axis holds the three channels."""

from ferrule import ops
from ferrule.formats.common.picks import entries_of
from ferrule.formats.tensorflow.registry import importer
from ferrule.graph import Value, constant


def _channels(x: Value) -> list[Value]:
    ops.expect(x.shape[-1:] == (3,), f"expected 3 channels, not the shape {list(x.shape)}")
    return entries_of(x)


def _turns(x: Value) -> Value:
    return x - ops.floor(x)


def _hsv(x: Value) -> list[Value]:
    r, g, b = _channels(x)
    value = ops.maximum(ops.maximum(r, g), b)
    spread = value - ops.minimum(ops.minimum(r, g), b)
    green_or_blue = ops.where(ops.equal(g, value), (b - r) / spread + 2, (r - g) / spread + 4)
    sixths = ops.where(ops.equal(r, value), (g - b) / spread, green_or_blue)
    hue = ops.where(spread > 0, _turns(sixths / 6), 0)
    return [hue, ops.where(value > 0, spread / value, 0), value]


def _pure(hue: Value) -> Value:
    """The three channels of a hue, from 0 to 1."""
    distances = abs(ops.unsqueeze(hue, -1) * 6 - constant([3, 2, 4], hue.dtype))
    ramps = distances * constant([1, -1, -1], hue.dtype) + constant([-1, 2, 2], hue.dtype)
    return ops.clip(ramps, 0, 1)


def _rgb(hue: Value, saturation: Value, value: Value) -> Value:
    saturation, value = ops.unsqueeze(saturation, -1), ops.unsqueeze(value, -1)
    return (1 - saturation + saturation * _pure(hue)) * value


@importer("RGBToHSV")
def rgb_to_hsv(x: Value) -> Value:
    return ops.stack(_hsv(x), -1)


@importer("HSVToRGB")
def hsv_to_rgb(x: Value) -> Value:
    return _rgb(*_channels(x))


@importer("AdjustHue")
def adjust_hue(x: Value, delta: Value) -> Value:
    """A pixel keeps its least and largest values, even below zero, where it has no saturation."""
    share = _pure(_turns(_hsv(x)[0] + ops.as_type(delta, x.dtype)))
    low, high = (ops.reduce(function, x, -1, keepdims=True) for function in ("min", "max"))
    return low + (high - low) * share


@importer("AdjustSaturation")
def adjust_saturation(x: Value, scale: Value) -> Value:
    hue, saturation, value = _hsv(x)
    return _rgb(hue, ops.clip(saturation * ops.as_type(scale, x.dtype), 0, 1), value)


@importer("AdjustContrastv2")
def adjust_contrast(x: Value, factor: Value) -> Value:
    mean = ops.mean(x, [-3, -2], keepdims=True)
    return (x - mean) * ops.as_type(factor, x.dtype) + mean

"""Functions of one quantized tensor, as tables that the reference kernels fill in."""

from collections.abc import Callable

import numpy as np

from ferrule import ops
from ferrule.formats.tflite.rounding import nearest
from ferrule.formats.tflite.tensors import Spec, Tensor
from ferrule.graph import Array, Value, constant

Unary = Callable[[Value], Value]


def every_int16() -> Value:
    return constant(np.arange(-(2**15), 2**15), np.int16)


def look_up(table: Value, x: Value) -> Value:
    """The entries of a table over `every_int16`."""
    return ops.gather(table, ops.cast(x, np.int32) + 2**15, negative=False)


def tabulated(x: Tensor, function: Callable[[Tensor], Value]) -> Value:
    """Any function of each element of an 8-bit or 16-bit tensor."""
    if x.dtype == np.int16:
        return look_up(function(Tensor(every_int16(), x.spec)), x.value)
    return ops.tabulate(x.value, lambda stored: function(Tensor(stored, x.spec)))


def sampled(x: Tensor, out: Spec, function: Unary) -> Value:
    """A real function as LiteRT tabulates it: at every 8-bit input, or at 513 16-bit ones."""
    scale = np.float32(out.scale)

    def rounded(x: Tensor) -> Value:
        return ops.cast(ops.round_away(function(x.real()) * (1 / scale)) + out.zero, out.dtype)

    if x.dtype != np.int16 or out.dtype != np.int16 or out.zero:
        return tabulated(x, rounded)
    low, high = (np.float32(x.scale) * (limit - x.zero) for limit in x.spec.limits)
    steps = np.float32(2**16) / (scale * 32767 - scale * -32768)
    return look_up(interpolated(function, low, high, steps), x.value)


def interpolated(function: Unary, low: np.floating, high: np.floating, steps: np.floating) -> Value:
    """A table of `function * steps` from `low` to `high`, made of 512 straight lines.

    Each line's start moves by half of the error at its middle. The arguments' type is the one
    in which to compute.
    """

    def sample(points: Array) -> Array:
        with np.errstate(all="ignore"):
            scaled: Array = ops.contents(function(constant(points))) * steps
        return np.nan_to_num(scaled).clip(-1e30, 1e30)

    def whole(x: Array) -> Array:
        return nearest(x).astype(x.dtype)

    step = (high - low) / 512
    points = low + np.arange(513, dtype=low.dtype) * step
    starts, ends = whole(sample(points[:-1])), sample(points[1:])
    errors = whole((ends + starts) / 2) - whole(sample(points[:-1] + step / 2))
    knots = np.append(starts - whole(errors / 2), whole(sample(np.array([high]))))
    knots = knots.clip(-(2**15), 2**15 - 1).astype(np.int32)
    lines = knots[:-1, None] + ((np.diff(knots)[:, None] * np.arange(128) + 64) >> 7)
    return constant(lines.ravel().astype(np.int16))

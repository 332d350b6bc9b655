"""How real numbers and wide sums become stored integers. `docs/quantization.md` has the rules."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from tflite import ActivationFunctionType as Activation

from ferrule import ops
from ferrule.formats.tflite.tensors import Spec, collapsed
from ferrule.graph import Array, Operand, Value

Rule = Literal["double", "f64", "q15"]

# The fused activations that are clamps.
CLAMPS: dict[int, tuple[float | None, float | None]] = {
    Activation.NONE: (None, None),
    Activation.RELU: (0, None),
    Activation.RELU_N1_TO_1: (-1, 1),
    Activation.RELU6: (0, 6),
}


def nearest(x: Array | float | np.floating) -> Array:
    """Round a constant with ties away from zero."""
    wide = np.asarray(x, np.float64)
    return np.asarray(np.trunc(wide + np.copysign(0.5, wide)))


def fixed_point(ratio: Array | float | np.floating) -> tuple[Array, Array]:
    """The int32 q and the exponent e for which ratio = q * 2^(e - 31)."""
    fraction, exponent = np.frexp(np.asarray(ratio, np.float64))
    q = nearest(fraction * 2**31).astype(np.int64)
    carried = q == 2**31
    q, exponent = q >> carried, exponent + carried
    return np.where(exponent < -31, 0, q), np.where(exponent < -31, 0, exponent)


def float32_ratio(top: Sequence[float], bottom: Sequence[float]) -> float:
    """A product of scales over another, for the operators that work it out in float32."""
    with np.errstate(all="ignore"):
        ratio = np.prod(top, dtype=np.float32) / np.prod(bottom, dtype=np.float32)
    ops.expect(np.isfinite(ratio), "the output's scale is too small for its inputs")
    return float(ratio)


def power_of_two(scale: float) -> int | None:
    """The exponent of a scale that is a power of two, to within what converters lose."""
    if not scale:
        return None
    exponent = round(math.log2(scale))
    return exponent if abs(math.log2(scale) - exponent) < 1e-3 else None


def rescale_by(x: Value, q: Operand, exponent: Value) -> Value:
    """x * q * 2^(exponent - 31) by the double rule, where the graph computes the exponent."""
    scaled = ops.rescale(x << ops.maximum(exponent, 0), q, ops.clip(-exponent, 0, 31))
    return ops.where(exponent < -31, 0, scaled)


def requantize(x: Value, ratio: Array | float | np.floating, rule: Rule = "double") -> Value:
    """x * ratio, rounded to a whole number as `rule` says. The ratio may vary on the last axis."""
    if rule == "f64":
        return ops.round_away(ops.cast(x, np.float64) * collapsed(np.asarray(ratio)))
    q, exponent = fixed_point(ratio)
    if rule == "double":
        left, right = collapsed(np.maximum(exponent, 0)), collapsed(np.maximum(-exponent, 0))
        return ops.rescale(x << left, collapsed(q), right)
    ops.expect((exponent < 15).all(), "the output's scale is too small for its inputs")
    short, shift = collapsed(np.minimum((q + 2**15) >> 16, 2**15 - 1)), collapsed(15 - exponent)
    half: Array = np.int64(1) << shift - 1
    return (ops.cast(x, np.int64) * short + half) >> shift


def stored_limits(out: Spec, low: float | None, high: float | None) -> tuple[int, int]:
    """The stored integers that stand for real bounds, inside the range of the type."""
    least, most = out.limits

    def stored(bound: float) -> int:
        with np.errstate(over="ignore"):
            steps = nearest(np.float32(bound) / np.float32(out.scale))
        return int(np.clip(out.zero + steps, least, most))

    return least if low is None else stored(low), most if high is None else stored(high)


def clamp_of(activation: int) -> tuple[float | None, float | None]:
    ops.expect(activation in CLAMPS, f"fused activation {activation} is not supported here")
    return CLAMPS[activation]


def store(steps: Value, out: Spec, activation: int = Activation.NONE) -> Value:
    """A whole number of the output's steps as its stored integer, after the fused activation."""
    limits = stored_limits(out, *clamp_of(activation))
    return ops.cast(ops.clip(steps + out.zero, *limits), out.dtype)


def saturate(stored: Value, out: Spec) -> Value:
    return ops.cast(ops.clip(stored, *out.limits), out.dtype)


def activate(x: Value, activation: int) -> Value:
    """A fused activation on real numbers."""
    return ops.tanh(x) if activation == Activation.TANH else ops.clip(x, *clamp_of(activation))


def quantize(x: Value, out: Spec) -> Value:
    return ops.quantize(ops.cast(x, np.float32), *out.scale_and_zero, ties="away")

"""Softmax, log-softmax and the normalizations, all over the last axis."""

import math
from functools import cache

import numpy as np

from ferrule import ops
from ferrule.formats.tflite import fixed_math
from ferrule.formats.tflite.fixed_math import LONG
from ferrule.formats.tflite.lookup import Unary, interpolated, look_up
from ferrule.formats.tflite.rounding import (
    fixed_point,
    quantize,
    requantize,
    rescale_by,
    saturate,
)
from ferrule.formats.tflite.table import on_reals, on_tensors
from ferrule.formats.tflite.tensors import Spec, Tensor
from ferrule.graph import Value


@on_reals("SOFTMAX")
def softmax(x: Value, *, beta: float) -> Value:
    return ops.softmax(x, -1, beta)


@on_reals("LOG_SOFTMAX")
def log_softmax(x: Value) -> Value:
    return ops.log_softmax(x)


@on_reals("LOCAL_RESPONSE_NORMALIZATION")
def lrn(x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    return ops.lrn(x, -1, before=radius, after=radius, alpha=alpha, beta=beta, bias=bias)


@on_reals("L2_NORMALIZATION")
def l2_normalization(x: Value) -> Value:
    return x / ops.maximum(ops.sqrt(ops.reduce("add", x * x, -1, keepdims=True)), 1e-6)


def _has(out: Spec, scale: float, zero: int) -> bool:
    """Whether an output is quantized as an integer kernel assumes. Others are computed in float."""
    return out.zero == zero and math.isclose(out.scale, scale, rel_tol=1e-3)


@on_tensors("SOFTMAX")
def quantized_softmax(x: Tensor, *, out: Spec, beta: float) -> Value:
    bits, step = 8 * out.dtype.itemsize, beta * x.scale
    if x.dtype.itemsize == 1 and _has(out, 2.0**-bits, out.limits[0]) and step > 2**-26:
        return _softmax_8(x.value, step, out)
    if x.dtype == out.dtype == np.int16 and _has(out, 2.0**-15, 0) and 0 < step < 2:
        return _softmax_16(x.value, step, out)
    return quantize(softmax(x.real(), beta=beta), out)


def _gaps(x: Value) -> Value:
    """How far each element lies below its row's largest."""
    wide = ops.cast(x, np.int32)
    return ops.reduce("max", wide, -1, keepdims=True) - wide


def _logits(gaps: Value, step: float) -> tuple[Value, Value]:
    """The logits as Q5, and which of them are near enough to the largest to count."""
    q, exponent = map(int, fixed_point(min(step * 2**26, 2**31 - 1)))
    gaps = ops.cast(gaps, np.int32)
    return LONG.mul(-gaps << exponent, q), gaps <= (31 << 26) >> exponent


def _exponentials(gaps: Value, step: float) -> Value:
    def exponential(gaps: Value) -> Value:
        logits, counts = _logits(gaps, step)
        return ops.where(counts, LONG.exp(logits, 5), 0)

    return ops.tabulate(ops.cast(gaps, np.uint8), exponential)


def _total(terms: Value, term_bits: int) -> tuple[Value, Value]:
    """Each row's sum in int32, and how many low bits it had to lose to fit."""
    if terms.shape[-1] < 1 << 31 - term_bits:
        return ops.reduce("add", terms, -1, keepdims=True), ops.as_value(0, np.int32)
    total = ops.reduce("add", ops.cast(terms, np.int64), -1, keepdims=True)
    lost = ops.maximum(33 - ops.leading_zeros(total), 0)
    return ops.cast(total >> lost, np.int32), ops.cast(lost, np.int32)


def _softmax_8(x: Value, step: float, out: Spec) -> Value:
    exponentials = _exponentials(_gaps(x), step)
    total, lost = _total(ops.round_shift(exponentials, 12), 19)
    inverse, magnitude = fixed_math.reciprocal(total)
    shift = magnitude + lost + (12 - 8 * out.dtype.itemsize)
    steps = ops.rescale(exponentials, ops.where(shift > 31, 0, inverse), shift)
    return saturate(steps + out.zero, out)


@cache
def _table_16(function: Unary, scale: float, zero: int) -> Value:
    low, high = (np.float64(scale) * (limit - zero) for limit in (-32768, 32767))
    unit = np.float64(2 / 65535)
    return interpolated(function, low, high, 65536 / (unit * 32767 - unit * -32768))


def _over_one_plus(x: Value) -> Value:
    return 1 / (1 + x)


def _softmax_16(x: Value, step: float, out: Spec) -> Value:
    """One table covers e^x from -10 to 0, and another 1 / (1 + x) from 0 to 1."""
    places = ops.maximum(requantize(-_gaps(x), step / (10 / 65535)) + 32767, -32768)
    exponentials = ops.cast(look_up(_table_16(ops.exp, 10 / 65535, 32767), places), np.int32)
    total, lost = _total(exponentials, 15)
    zeros = ops.leading_zeros(total)
    places = ops.minimum(ops.round_shift(total << zeros - 1, 14) - (3 << 15), 32767)
    inverse = ops.cast(look_up(_table_16(_over_one_plus, 1 / 65535, -32768), places), np.int32)
    return saturate(
        ops.round_shift(exponentials * inverse, ops.minimum(31 - zeros + lost, 31)), out
    )


@on_tensors("LOG_SOFTMAX")
def quantized_log_softmax(x: Tensor, *, out: Spec) -> Value:
    usual = x.dtype.itemsize == out.dtype.itemsize == 1 and _has(out, 1 / 16, out.limits[1])
    if not usual or x.scale <= 2**-26:
        return quantize(log_softmax(x.real()), out)
    gaps = _gaps(x.value)
    total, lost = _total(ops.round_shift(_exponentials(gaps, x.scale), 12), 19)
    logits, counts = _logits(gaps, x.scale)
    floor = LONG.number(-16, 5)  # the least that the output holds
    logits = ops.where(counts, ops.maximum(logits, floor), floor)
    return saturate(ops.round_shift(logits - fixed_math.log(total, lost + 12), 22) + out.zero, out)


@on_tensors("L2_NORMALIZATION")
def quantized_l2_normalization(x: Tensor, *, out: Spec) -> Value:
    usual = x.dtype.itemsize == out.dtype.itemsize == 1 and _has(out, 1 / 128, out.limits[0] + 128)
    if not usual or x.value.shape[-1] > 2**15:  # longer rows could overflow the sum
        return quantize(l2_normalization(x.real()), out)
    steps = x.centered()
    q, exponent = fixed_math.inverse_sqrt(ops.reduce("add", steps * steps, -1, keepdims=True))
    steps, exponent = (steps, exponent + 7) if x.dtype == np.int8 else (steps << 7, exponent)
    return saturate(rescale_by(steps, q, exponent) + out.zero, out)

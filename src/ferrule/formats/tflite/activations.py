"""Functions of one tensor's elements."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ferrule import ops
from ferrule.formats.tflite import fixed_math
from ferrule.formats.tflite.fixed_math import SHORT
from ferrule.formats.tflite.lookup import Unary, sampled, tabulated
from ferrule.formats.tflite.rounding import (
    fixed_point,
    float32_ratio,
    quantize,
    requantize,
    rescale_by,
    store,
    stored_limits,
)
from ferrule.formats.tflite.table import on_reals, on_tensors
from ferrule.formats.tflite.tensors import Spec, Tensor
from ferrule.graph import Value, constant


def elu(x: Value) -> Value:
    return ops.where(x < 0, ops.expm1(x), x)


def sign(x: Value) -> Value:
    return ops.where(ops.equal(x, x), ops.as_type(x > 0, x.dtype) - ops.as_type(x < 0, x.dtype), x)


def hard_swish(x: Value) -> Value:
    return x * ops.clip(x + 3, 0, 6) * (1 / 6)


FUNCTIONS: dict[str, Unary] = {
    "ABS": abs,
    "CEIL": ops.ceil,
    "COS": ops.cos,
    "ELU": elu,
    "EXP": ops.exp,
    "FLOOR": ops.floor,
    "HARD_SWISH": hard_swish,
    "LOG": ops.log,
    "LOGICAL_NOT": lambda x: ~x,
    "LOGISTIC": ops.sigmoid,
    "NEG": lambda x: -x,
    "ROUND": ops.round_even,
    "RSQRT": ops.rsqrt,
    "SIGN": sign,
    "SIN": ops.sin,
    "SQRT": ops.sqrt,
    "SQUARE": lambda x: x * x,
    "TANH": ops.tanh,
}


def _register_function(name: str, function: Unary) -> None:
    on_reals(name)(lambda x: function(x))


def _register_table(name: str) -> None:
    on_tensors(name)(lambda x, *, out: sampled(x, out, FUNCTIONS[name]))


def _register_clamp(name: str, low: float, high: float | None) -> None:
    on_reals(name)(lambda x: ops.clip(x, low, high))

    @on_tensors(name)
    def quantized(x: Tensor, *, out: Spec) -> Value:
        stored = _rescaled(x.centered(), x, out) + out.zero
        return ops.cast(ops.clip(stored, *stored_limits(out, low, high)), out.dtype)


for _name, _function in FUNCTIONS.items():
    _register_function(_name, _function)
_register_table("ELU")
_register_table("EXP")
_register_clamp("RELU", 0, None)
_register_clamp("RELU6", 0, 6)
_register_clamp("RELU_0_TO_1", 0, 1)
_register_clamp("RELU_N1_TO_1", -1, 1)


def _rescaled(steps: Value, x: Tensor, out: Spec) -> Value:
    return steps if x.scale == out.scale else requantize(steps, x.scale / out.scale)


@on_reals("GELU")
def gelu(x: Value, *, approximate: bool = False) -> Value:
    if approximate:
        return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5)))


@on_tensors("GELU")
def quantized_gelu(x: Tensor, *, out: Spec, approximate: bool = False) -> Value:
    def precise(x: Value) -> Value:  # in float32, 1 + erf cancels in the tail
        erf = ops.erf(ops.cast(x * math.sqrt(0.5), np.float64))
        return 0.5 * x * ops.cast(1 + erf, np.float32)

    return sampled(x, out, partial(gelu, approximate=True) if approximate else precise)


@on_reals("LEAKY_RELU")
def leaky_relu(x: Value, *, alpha: float = 0.0) -> Value:
    return ops.where(x > 0, x, x * alpha)


@on_tensors("LEAKY_RELU")
def quantized_leaky_relu(x: Tensor, *, out: Spec, alpha: float = 0.0) -> Value:
    steps = x.centered()
    leaked = requantize(steps, x.scale * abs(alpha) / out.scale)
    leaked = -leaked if alpha < 0 else leaked
    return store(ops.where(steps < 0, leaked, _rescaled(steps, x, out)), out)


@on_reals("PRELU")
def prelu(x: Value, alpha: Value) -> Value:
    return ops.where(x < 0, x * alpha, x)


@on_tensors("PRELU")
def quantized_prelu(x: Tensor, alpha: Tensor, *, out: Spec) -> Value:
    steps = x.centered()
    leaked = requantize(steps * alpha.centered(), x.scale * alpha.scale / out.scale)
    return store(ops.where(steps < 0, leaked, _rescaled(steps, x, out)), out)


@on_tensors("ABS")
def quantized_abs(x: Tensor, *, out: Spec) -> Value:
    return store(_rescaled(abs(x.centered()), x, out), out)


@on_tensors("LOG")
def quantized_log(x: Tensor, *, out: Spec) -> Value:
    least = np.float32(out.scale) * (out.limits[0] - out.zero)
    return sampled(x, out, lambda x: ops.where(x > 0, ops.log(x), least))


def _not_negative(x: Tensor) -> Tensor:
    return Tensor(ops.check(x.value, x.value >= x.zero, "the root of a negative number"), x.spec)


@on_tensors("SQRT")
def quantized_sqrt(x: Tensor, *, out: Spec) -> Value:
    """LiteRT truncates here."""
    return tabulated(
        _not_negative(x), lambda x: store(ops.floor(ops.sqrt(x.real()) / out.scale), out)
    )


@on_tensors("RSQRT")
def quantized_rsqrt(x: Tensor, *, out: Spec) -> Value:
    """Zero gives the largest output."""

    def rsqrt(x: Tensor) -> Value:
        steps, one = x.centered(), constant(1, np.int32)
        q, exponent = fixed_math.inverse_sqrt(steps)
        ratio = 1 / float32_ratio([np.sqrt(np.float32(x.scale)), out.scale], [])
        root = store(requantize(rescale_by(one, q, exponent + 20), ratio / 2**20), out)
        return ops.where(steps > 0, root, out.limits[1])

    if x.dtype.itemsize == 1:
        return tabulated(_not_negative(x), rsqrt)
    most = np.float32(out.scale) * out.limits[1]
    return sampled(_not_negative(x), out, lambda x: ops.where(x > 0, 1 / ops.sqrt(x), most))


def _short_multiplier(ratio: float) -> tuple[int, int]:
    q, exponent = map(int, fixed_point(ratio))
    return min((q + 2**15) >> 16, SHORT.most), exponent


@on_tensors("HARD_SWISH")
def quantized_hard_swish(x: Tensor, *, out: Spec) -> Value:
    """x times a gate that rises from 0 at -3 to 1 at 3, both in 16 bits."""
    q, exponent = _short_multiplier(float32_ratio([x.scale / 128], [out.scale]))
    slope, up = _short_multiplier(float32_ratio([x.scale / 128], [3 / 32768]))

    def fixed(x: Tensor) -> Value:
        fine = x.centered() << 7
        gate = SHORT.mul(SHORT.shift_up(fine, max(up - 1, 0)), slope)
        gate = SHORT.shift_up(gate, 1) if up > 0 else ops.round_shift(gate, -up)
        product = ((gate + 2**15) >> 1) * SHORT.mul(fine, q) / 2**15
        return store(ops.round_shift(product, -exponent), out)

    if x.dtype.itemsize == 1 and exponent <= 0:
        return tabulated(x, fixed)
    return tabulated(x, lambda x: quantize(hard_swish(x.real()), out))


def _sigmoid_knots() -> Value:
    """The sigmoid at multiples of 1/24, each moved by half the error of the line after it."""
    curve = 65536 / (1 + np.exp(-np.arange(511) / 48))
    starts, middles, ends = curve[:-1:2], curve[1::2], curve[2::2]
    return constant([*np.rint(starts + (middles - (starts + ends) / 2) / 2), 65535], np.int64)


def _sigmoid_16(x: Tensor, bits: int) -> Value:
    """The sigmoid of x if `bits` is 9, or of 2x if it is 8, with 16 + `bits` fraction bits."""
    multiplier, shift = x.scale * 3 * 4096, 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    places = (x.centered(np.int64) * int(multiplier) + (1 << shift >> 1)) >> shift
    knot, rest = abs(places) >> bits, abs(places) & (1 << bits) - 1
    start, end = (ops.gather(_sigmoid_knots(), ops.minimum(knot + i, 255)) for i in (0, 1))
    top = 65534 if bits == 9 else 65535  # either way, the largest int16 in the end
    y = ops.where(knot < 255, (start << bits) + rest * (end - start), top << bits)
    return ops.where(places < 0, (1 << 16 + bits) - y - 1, y)


def _register_squashing(name: str, fixed: Callable[[Tensor], Value]) -> None:
    @on_tensors(name)
    def quantized(x: Tensor, *, out: Spec) -> Value:
        if x.dtype == out.dtype == np.int16 and math.isclose(out.scale, 2**-15, rel_tol=1e-3):
            return tabulated(x, lambda x: store(fixed(x), out))
        return sampled(x, out, FUNCTIONS[name])


_register_squashing("LOGISTIC", lambda x: (_sigmoid_16(x, 9) + 2**9) >> 10)
_register_squashing("TANH", lambda x: (_sigmoid_16(x, 8) - 2**23 + 2**7) >> 8)

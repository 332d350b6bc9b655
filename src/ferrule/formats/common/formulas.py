"""Elementwise functions that are formulas in the primitives."""

import math

from ferrule import ops
from ferrule.graph import Value


def with_sign(magnitude: Value, x: Value) -> Value:
    """For odd functions. Zeros and NaN are passed on."""
    return ops.where(x > 0, magnitude, ops.where(x < 0, -magnitude, x))


def sinh(x: Value) -> Value:
    half = ops.expm1(abs(x) / 2)  # in halves, so that it overflows no sooner than the result
    small = (half + half / (half + 1)) * (half + 1 + 1 / (half + 1)) / 2
    return with_sign(ops.where(abs(x) > 20, cosh(x), small), x)


def cosh(x: Value) -> Value:
    half = ops.exp(abs(x) / 2)
    return half / 2 * half + 0.5 / half / half


def asinh(x: Value) -> Value:
    a = abs(x)
    small = ops.log1p(a + a * a / (1 + ops.sqrt(a * a + 1)))
    return with_sign(ops.where(a > 1e9, ops.log(a) + math.log(2), small), x)


def acosh(x: Value) -> Value:
    small = ops.log1p(x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1))
    return ops.where(x > 1e9, ops.log(x) + math.log(2), small)


def atanh(x: Value) -> Value:
    return (ops.log1p(x) - ops.log1p(-x)) / 2


def tan(x: Value) -> Value:
    return ops.sin(x) / ops.cos(x)


def atan(x: Value) -> Value:
    return ops.atan2(x, 1)


def asin(x: Value) -> Value:
    return ops.atan2(x, ops.sqrt((1 - x) * (1 + x)))


def acos(x: Value) -> Value:
    return ops.atan2(ops.sqrt((1 - x) * (1 + x)), x)


def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    ops.expect_kind("LeakyRelu", x, "f")
    return ops.where(x < 0, x * alpha, x)


def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(x < 0, ops.expm1(x) * alpha, x)


def selu(
    x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Value:
    return elu(x, alpha=alpha) * gamma


def softplus(x: Value) -> Value:
    return ops.maximum(x, 0) + ops.log1p(ops.exp(-abs(x)))


def softsign(x: Value) -> Value:
    return x / (abs(x) + 1)


def divisor(b: Value) -> Value:
    return b if b.dtype.kind == "f" or b.sizes is not None else checked_nonzero(b)


def checked_nonzero(b: Value) -> Value:
    return ops.check(b, ~ops.equal(b, 0), "division by zero")


def floor_mod(a: Value, b: Value) -> Value:
    if a.dtype.kind != "f":
        return a - floor_div(a, b) * b
    rest = ops.rem(a, b)
    return ops.where(ops.where(b < 0, rest > 0, rest < 0), rest + b, rest)


def floor_div(a: Value, b: Value) -> Value:
    quotient = a / divisor(b)
    if a.dtype.kind == "f":
        return ops.floor(quotient)
    rest = a - quotient * b
    return ops.where(ops.where(b < 0, -rest, rest) < 0, quotient - 1, quotient)


def squared_difference(a: Value, b: Value) -> Value:
    difference = a - b
    return difference * difference

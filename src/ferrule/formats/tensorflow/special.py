"""Special functions, from their series."""

import math

import numpy as np

from ferrule import ops
from ferrule.formats.tensorflow.registry import importer
from ferrule.graph import Value

SHIFT = 10  # the asymptotic series below are good to float64's precision from here on
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, ...


def _wide(x: Value) -> Value:
    ops.expect_kind("a special function", x, "f")
    return ops.cast(x, np.float64)


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = (total + coefficient) * x
    return total


def _angle(x: Value) -> Value:
    """Pi times the distance to the nearest integer, which is exact where pi * x is not."""
    return (x - ops.round_even(x)) * math.pi


@importer("Erfc")
def erfc(x: Value) -> Value:
    """Past 2, where 1 - erf(x) loses its digits, it is Laplace's continued fraction."""
    ops.expect_kind("Erfc", x, "f")
    fraction = x
    for k in range(48 if x.dtype == np.float64 else 14, 0, -1):
        fraction = x + k / 2 / fraction
    tail = ops.exp(-(x * x)) / (fraction * math.sqrt(math.pi))
    return ops.where(x > 2, tail, 1 - ops.erf(x))


@importer("Lgamma")
def log_gamma(x: Value) -> Value:
    wide = _wide(x)
    z = ops.where(wide > 0, wide, 1 - wide)
    product = math.prod((z + k for k in range(1, SHIFT)), start=z)
    w = ops.where(z < SHIFT, z + SHIFT, z)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)]
    stirling = (w - 0.5) * ops.log(w) - w + math.log(2 * math.pi) / 2
    y = stirling + _polynomial(1 / (w * w), terms) * w - ops.where(z < SHIFT, ops.log(product), 0)
    y = ops.where(wide > 0, y, ops.log(math.pi / abs(ops.sin(_angle(wide)))) - y)
    y = ops.where(ops.equal(wide, 1) | ops.equal(wide, 2), 0, y)
    return ops.as_type(ops.where(ops.equal(abs(wide), math.inf), math.inf, y), x.dtype)


@importer("Digamma")
def digamma(x: Value) -> Value:
    wide = _wide(x)
    z = ops.where(wide > 0, wide, 1 - wide)
    w = z + SHIFT
    terms = [b / (2 * k) for k, b in enumerate(BERNOULLI, 1)]
    y = ops.log(w) - 0.5 / w - _polynomial(1 / (w * w), terms)
    for k in range(SHIFT):
        y = y - 1 / (z + k)
    angle = _angle(wide)
    reflected = y - math.pi * ops.cos(angle) / ops.sin(angle)
    reflected = ops.where(ops.equal(angle, 0), math.nan, reflected)
    return ops.as_type(ops.where(wide > 0, y, reflected), x.dtype)


def _hurwitz(s: Value, q: Value) -> Value:
    """The sum of (q + k) ** -s over k, by Euler and Maclaurin."""
    w = q + SHIFT
    term = ops.power(w, -s)
    total = term * (w / (s - 1) + 0.5)
    for k in range(SHIFT):
        total = total + ops.power(q + k, -s)
    term = term * s / w
    for k, b in enumerate(BERNOULLI, 1):
        total = total + term * (b / math.factorial(2 * k))
        term = term * (s + (2 * k - 1)) * (s + 2 * k) / (w * w)
    total = ops.check(total, ~(q < 0), "a negative argument is not supported")
    return ops.where(s < 1, math.nan, ops.where(ops.equal(s, 1), math.inf, total))


@importer("Zeta")
def zeta(x: Value, q: Value) -> Value:
    return ops.as_type(_hurwitz(_wide(x), _wide(q)), x.dtype)


@importer("Polygamma")
def polygamma(order: Value, x: Value) -> Value:
    n, wide = _wide(order), _wide(x)
    size = ops.exp(log_gamma(n + 1)) * _hurwitz(n + 1, wide)
    y = ops.where(ops.equal(n, 0), digamma(wide), ops.where(ops.rem(n, 2) > 0, size, -size))
    return ops.as_type(ops.where((n >= 0) & ops.equal(n, ops.floor(n)), y, math.nan), x.dtype)

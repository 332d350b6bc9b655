"""Logarithms. With x = 2^n m and m between sqrt(1/2) and sqrt(2), log(x) is n ln 2 + log(m)."""

import math

import numpy as np

from ferrule.codegen.math.exponential import LN2_HIGH, LN2_LOW
from ferrule.codegen.math.parts import float64_in_libm, polynomial
from ferrule.codegen.vec import Vec, select

# log(1 + r) = r + r^2 P(r); error 3e-8
_LOG = (
    *(-0.4999999, 0.3333395, -0.25001755, 0.19962072),
    *(-0.16570508, 0.14917974, -0.14307521, 0.087348424),
)
# log(m) = s P(s^2) with s = (m - 1) / (m + 1); kept in float64, error 5e-12
_WIDE_LOG = (2.0, 0.6666666564734357, 0.40000334857131314, 0.2853732489733066, 0.23581918404754024)
_ROOT_HALF = 0x3F3504F3  # the bits of sqrt(1/2)


@float64_in_libm
def log(x: Vec) -> Vec:
    return _with_special_values(x, _log(x))


@float64_in_libm
def log1p(x: Vec) -> Vec:
    total = x + 1
    lost = x - (total - 1)  # what rounding took from the sum
    result: Vec = select(total.equals(1), x, _log(total) + lost / total)
    return _with_special_values(total, result)


def wide_log(x: Vec) -> Vec:
    """The logarithm of a float32 as a float64, right to 37 bits."""
    n, m = (part.to(np.float64) for part in _split(x))
    s = (m - 1) / (m + 1)
    result = n.fma(math.log(2), s * polynomial(s * s, _WIDE_LOG))
    return _with_special_values(x.to(np.float64), result)


def _log(x: Vec) -> Vec:
    n, m = _split(x)
    r = m - 1
    return n.fma(LN2_HIGH, (polynomial(r, _LOG) * r).fma(r, n * LN2_LOW) + r)


def _split(x: Vec) -> tuple[Vec, Vec]:
    """n and m such that x = 2^n m, for a positive finite x."""
    denormal = x < 2.0**-126
    bits = select(denormal, x * 2.0**23, x).view(np.int32)
    exponent = bits - _ROOT_HALF >> 23
    n = select(denormal, exponent - 23, exponent).to(np.float32)
    return n, (bits - (exponent << 23)).view(np.float32)


def _with_special_values(x: Vec, logarithm: Vec) -> Vec:
    others = select(x.equals(0), -math.inf, x.like(math.nan))
    result: Vec = select(x > 0, select(x < math.inf, logarithm, x), others)
    return result

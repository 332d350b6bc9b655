"""sin, cos and atan2. With x = n pi + r and |r| <= pi / 2, sin(x) is sin(r), negated for odd n."""

import math

import numpy as np

from ferrule.codegen.function import Variable
from ferrule.codegen.math.parts import float64_in_libm, libm, nearest, polynomial
from ferrule.codegen.vec import Vec, select

_PI_HIGH = 3.1415926534682512  # 33 bits, so that its product with n is exact
_PI_LOW = 1.2154201013012384e-10
_HUGE = 2.0**20  # from here on n * _PI_HIGH is inexact, so the C library takes over

# sin(r) = r + r^3 P(r^2); error 6e-9
_SIN = (-0.1666666, 0.0083330665, -0.00019809586, 2.6057419e-06)


@float64_in_libm
def sin(x: Vec) -> Vec:
    wide = x.to(np.float64)
    n, whole = nearest(wide, 1 / math.pi)
    return _unless_huge("sin", x, select(x.equals(0), x, _sine(wide, n, whole)))


@float64_in_libm
def cos(x: Vec) -> Vec:
    """cos(x) = sin(x + pi / 2)"""
    wide = x.to(np.float64)
    n, whole = nearest(wide + math.pi / 2, 1 / math.pi)
    return _unless_huge("cos", x, _sine(wide, n - 0.5, whole))


def atan2(y: Vec, x: Vec) -> Vec:
    return libm("atan2", y, x)


def _sine(x: Vec, n: Vec, flips: Vec) -> Vec:
    """sin(x - n pi), negated `flips` times. Near a zero most bits cancel, so x is a float64."""
    r = n.fma(-_PI_LOW, n.fma(-_PI_HIGH, x))
    square = r * r
    y = (polynomial(square, _SIN) * square).fma(r, r).to(np.float32)
    return (y.view(np.int32) ^ flips.to(np.int32) << 31).view(np.float32)


def _unless_huge(name: str, x: Vec, y: Vec) -> Vec:
    huge, result = abs(x) >= _HUGE, Variable(y)
    with x.f.when(huge.any()):
        result.value = select(huge, libm(name, x), y)
    chosen: Vec = result.value
    return chosen

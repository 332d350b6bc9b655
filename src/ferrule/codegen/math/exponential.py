"""exp and its relatives. With x = n ln 2 + r and |r| <= ln(2) / 2, exp(x) is 2^n exp(r)."""

import math

import numpy as np

from ferrule.codegen.math.parts import clamp, float64_in_libm, nearest, polynomial
from ferrule.codegen.vec import Vec, maximum, minimum, select

LN2 = math.log(2)
LN2_HIGH = 0.693145751953125  # 15 bits, so that its product with an exponent is exact
LN2_LOW = LN2 - LN2_HIGH

# Past these, exp is 0 or infinite. The lower one is so far out that masked logits underflow
# straight to zero, with no denormal on the way.
LOWEST, HIGHEST = -170.0, 89.0
RAISE = 64

_EXP = (1.0, 0.9999997, 0.49999148, 0.16667637, 0.041898098, 0.008290283)  # exp(r); error 9e-8
# expm1(r) = r + r^2 P(r); error 1e-8
_EXPM1 = (0.49999997, 0.16666543, 0.0416672, 0.008366538, 0.0013882518)


@float64_in_libm
def exp(x: Vec) -> Vec:
    return scaled_exp(*_reduced(clamp(x, LOWEST, HIGHEST)))


@float64_in_libm
def expm1(x: Vec) -> Vec:
    r, _, exponent = _reduced(clamp(x, -20, HIGHEST))
    rest = (polynomial(r, _EXPM1) * r).fma(r, r)
    half = _two_to(exponent - 1)  # 2^n itself overflows before the result does
    result: Vec = select(abs(x) < 2.0**-25, x, half.fma(rest, half - 0.5) * 2)
    return result


def sigmoid(x: Vec) -> Vec:
    """Written with exp(x): exp(-x) would overflow while the result is still above zero."""
    if x.dtype == np.float32:
        grown = raised_exp(minimum(x, 20))
        return grown / (grown + 2.0**RAISE)
    grown = exp(minimum(x, 40))
    return grown / (grown + 1)


def raised_exp(x: Vec) -> Vec:
    """2^RAISE exp(x), for x <= 40. The factor keeps tiny results from being slow denormals."""
    return normal_exp(maximum(x, -130), RAISE)


def normal_exp(x: Vec, raised: int = 0) -> Vec:
    """2^raised exp(x), where that is a normal number. Elsewhere it gives anything."""
    large = 1.5 * 2.0**23 + 127 + raised  # rounds as `nearest` does, and adds the exponent's bias
    total = x.fma(1 / LN2, large)
    n = total - large
    y = polynomial(n.fma(-LN2_LOW, n.fma(-LN2_HIGH, x)), _EXP)
    return y * (total.view(np.int32) << 23).view(np.float32)


def scaled_exp(r: Vec, n: Vec, exponent: Vec) -> Vec:
    """2^n exp(r), for |n| <= 252. `exponent` is n as an integer."""
    y = polynomial(r, _EXP)
    if y.f.target.has("avx512vl") and y.lanes in (4, 8, 16):
        scale = f"@llvm.x86.avx512.mask.scalef.ps.{32 * y.lanes}"
        tail = "i16 -1, i32 4" if y.lanes == 16 else "i8 -1"  # every lane, the usual rounding
        return y.emit(f"call {y.type} {scale}({y}, {n}, {y}, {tail})")
    # In two steps, so that only the last product can overflow or be denormal.
    both = (exponent + 2 * 127).view(np.uint32)
    first = both >> 1 << 23
    return y * first.view(np.float32) * ((both << 23) - first).view(np.float32)


def _reduced(x: Vec) -> tuple[Vec, Vec, Vec]:
    """Range reduction, x = n ln 2 + r. Returns r, n, and n as an integer."""
    n, exponent = nearest(x, 1 / LN2)
    return n.fma(-LN2_LOW, n.fma(-LN2_HIGH, x)), n, exponent


def _two_to(exponent: Vec) -> Vec:
    return (exponent + 127 << 23).view(np.float32)

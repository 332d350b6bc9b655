"""x to the power y, with C99's special cases."""

import math
from collections.abc import Callable

import numpy as np

from ferrule.codegen.math.exponential import HIGHEST, LN2, LOWEST, scaled_exp
from ferrule.codegen.math.logarithm import wide_log
from ferrule.codegen.math.parts import clamp, libm, nearest, polynomial
from ferrule.codegen.vec import Vec, align, concatenate, select

_ALL_EVEN = 2.0**24  # from here on, every float32 is an even number


def rsqrt(x: Vec) -> Vec:
    """With FMA, refining the CPU's estimate is faster than a square root and a division."""
    target = x.f.target
    if x.dtype != np.float32 or not (target.has("avx2") and target.has("fma")):
        return 1 / _root(x)
    if target.has_masks:
        return _corrected(x, [0.5])
    boost = select(x < 2.0**-100, x.like(2.0**12), 1)  # AVX's rsqrtps treats denormals as zero
    return _corrected(x * (boost * boost), [0.5, 0.375]) * boost


def _corrected(x: Vec, series: list[float]) -> Vec:
    """The answer is y / sqrt(1 - e), with e = 1 - x y^2. Where e is NaN, y is exact."""
    y = _estimate(x)
    e = (x * y).fma(-y, 1)
    return select(e.is_nan(), y, (y * e).fma(polynomial(e, series), y))


def _estimate(x: Vec) -> Vec:
    lanes = x.f.target.lanes
    if x.lanes > lanes:
        return concatenate(
            [_estimate(x.shuffle(range(i, i + lanes))) for i in range(0, x.lanes, lanes)]
        )
    if x.lanes < lanes:
        wide = x.splat(lanes) if x.lanes == 1 else x.shuffle([i % x.lanes for i in range(lanes)])
        return _estimate(wide).shuffle(range(x.lanes))
    if x.f.target.has_masks:
        return x.emit(f"call {x.type} @llvm.x86.avx512.rsqrt14.ps.512({x}, {x}, i16 -1)")
    return x.emit(f"call {x.type} @llvm.x86.avx.rsqrt.ps.256({x})")


def power(x: Vec, y: Vec) -> Vec:
    x, y = align(x, y)
    if y.number in _PRODUCTS:
        return _PRODUCTS[y.number](x)
    if x.dtype == np.float64:
        return libm("pow", x, y)
    size = _ROOTS[y.number](abs(x)) if y.number in _ROOTS else _positive_power(abs(x), y)

    whole = select(abs(y) < _ALL_EVEN, y, 0).to(np.int32)
    is_whole = whole.to(np.float32).equals(y) | (abs(y) >= _ALL_EVEN)
    sign = x.view(np.int32) & whole << 31
    signed = (size.view(np.int32) | sign).view(np.float32)
    undefined = (x < 0) & (x > -math.inf)
    fractional = select(undefined, math.nan, size)
    result: Vec = select(is_whole, signed, fractional)
    return result


def _positive_power(x: Vec, y: Vec) -> Vec:
    """exp(y log x), with the product in float64: its absolute error becomes a relative one."""
    product = clamp(y.to(np.float64) * wide_log(x), LOWEST, HIGHEST)
    n, exponent = nearest(product, 1 / LN2)
    r = n.fma(-LN2, product)
    general = scaled_exp(r.to(np.float32), n.to(np.float32), exponent.to(np.int32))
    result: Vec = select(x.equals(1) | y.equals(0), 1, general)
    return result


def _root(x: Vec) -> Vec:
    return x.intrinsic("sqrt")


# Cheaper formulas for the constant exponents that models use.
_PRODUCTS: dict[float, Callable[[Vec], Vec]] = {
    -1: lambda x: 1 / x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}
_ROOTS: dict[float, Callable[[Vec], Vec]] = {
    -0.75: lambda x: 1 / (_root(x) * _root(_root(x))),
    -0.5: rsqrt,
    0.5: _root,
    0.75: lambda x: _root(x) * _root(_root(x)),
}

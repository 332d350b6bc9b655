"""Conversions that are defined for every value, and roundings to whole numbers."""

import numpy as np
from numpy.typing import DTypeLike

from ferrule.codegen.function import Variable
from ferrule.codegen.vec import Vec, ir_type, maximum, minimum, select
from ferrule.graph import DType


def cast(x: Vec, dtype: DTypeLike) -> Vec:
    """Floats become integers by truncating and saturating, with NaN as zero. Integers wrap."""
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if x.dtype == np.float16:
        return cast(_from_half(x), dtype)
    if dtype == np.float16:
        # An integer that float32 must round is far past the largest float16.
        return _to_half(_rounded_to_odd(x) if x.dtype == np.float64 else x.to(np.float32))
    if not x.is_float or dtype.kind not in "iu":
        return x.to(dtype)

    if dtype == np.int64 and x.lanes > 1 and x.f.target.has("avx2") and not x.f.target.has_masks:
        result = Variable(x.f.constant(0, dtype, x.lanes))  # only int32 has a vector instruction
        for is_large in x.f.branches((~(abs(x) < 2.0**31)).any()):
            result.value = _saturated(x, dtype) if is_large else x.to(np.int32).to(dtype)
        return result.value
    return _saturated(x, dtype)


def _saturated(x: Vec, dtype: DType) -> Vec:
    limits = np.iinfo(dtype.name)
    top = x.dtype.type(limits.max)
    if int(top) > limits.max:
        top = np.nextafter(top, x.dtype.type(0))
    inside: Vec = minimum(maximum(select(x.is_nan(), 0, x), limits.min), top)
    whole = inside.to(np.int32).to(dtype) if dtype.itemsize < 4 else inside.to(dtype)
    return whole if int(top) == limits.max else select(x > top, limits.max, whole)


def round_to(x: Vec, zero: Vec, dtype: DType, reach: float) -> Vec:
    """cast(rint(x) + zero), for float32 and a type of 8 or 16 bits. `reach` bounds |x|."""
    limits, large = np.iinfo(dtype.name), np.float32(1.5 * 2**23)
    if reach == np.inf and dtype.kind == "i":  # for the unsigned, NaN goes with the lowest numbers
        x = select(x.is_nan(), -zero.to(x.dtype), x)
    if reach >= 2**22:
        x = select(x > -(2**22), x, -(2**22))
    # The sum has no room for a fraction, so its bits count up from those of `large`.
    whole = (x + float(large)).view(np.int32) + (zero - int(large.view(np.int32)))
    return minimum(maximum(whole, limits.min), limits.max).to(dtype)


def rounded_line(x: Vec, slope: Vec, offset: Vec) -> Vec:
    """The result must fit in int32."""
    y = x.to(np.float32).intrinsic("fma", slope, offset)
    return y.emit(f"call {ir_type(x.dtype, y.lanes)} @llvm.lrint({y})", x.dtype)


def round_away(x: Vec) -> Vec:
    """To nearest, with ties away from zero."""
    # Adding exactly 0.5 would round the float just below 0.5 up to 1.
    almost_half = x.like(np.nextafter(x.dtype.type(0.5), x.dtype.type(0)))
    return (x + almost_half.intrinsic("copysign", x)).intrinsic("trunc")


def _has_half(x: Vec) -> bool:
    return x.f.target.has("f16c") or x.f.target.architecture == "aarch64"


def _half_type(x: Vec) -> str:
    return "half" if x.lanes == 1 else f"<{x.lanes} x half>"


def _from_half(x: Vec) -> Vec:
    if _has_half(x):
        half = x.f.pure(f"bitcast {x} to {_half_type(x)}")
        single = ir_type(np.dtype(np.float32), x.lanes)
        return x.emit(f"fpext {_half_type(x)} {half} to {single}", np.float32)
    bits = x.view(np.uint16).to(np.uint32)
    moved = (bits & 0x7FFF) << 13
    finite = (moved.view(np.float32) * 2.0**112).view(np.uint32)  # also normalises denormals
    magnitude: Vec = select(moved >= 0x7C00 << 13, moved | 0x7F800000, finite)
    return (magnitude | (bits & 0x8000) << 16).view(np.float32)


def _to_half(x: Vec) -> Vec:
    if _has_half(x):
        stored = ir_type(np.dtype(np.float16), x.lanes)
        half = x.f.pure(f"fptrunc {x} to {_half_type(x)}")
        return x.emit(f"bitcast {_half_type(x)} {half} to {stored}", np.float16)
    size = abs(x)
    bits = size.view(np.uint32)
    normal = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13
    denormal = (size + 0.5).view(np.uint32) - 0x3F000000  # the adder rounds to steps of 2^-24
    magnitude = select(size < 2.0**-14, denormal, minimum(normal, 0x7C00))
    magnitude = select(x.is_nan(), 0x7E00, magnitude)
    return (x.view(np.uint32) >> 16 & 0x8000 | magnitude).to(np.uint16).view(np.float16)


def _rounded_to_odd(x: Vec) -> Vec:
    """float64 as a float32 that rounds to float16 just as the original would."""
    near = x.to(np.float32)
    back = near.to(np.float64)
    toward_zero = near.view(np.uint32) - (abs(back) > abs(x)).to(np.uint32)
    return (toward_zero | (~back.equals(x)).to(np.uint32)).view(np.float32)

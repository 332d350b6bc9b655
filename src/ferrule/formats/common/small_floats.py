"""bfloat16, and floats of 8 and 4 bits, whose NumPy types come from `ml_dtypes`.

Graphs have no such types. A tensor is float32 that holds their values, or unsigned integers that
hold their bits: their *codes*.
"""

import numpy as np

from ferrule import ops
from ferrule.graph import DType, Value, apply
from ferrule.ops.elementwise import Where
from ferrule.ops.movement import Concat, Gather, Pad
from ferrule.ops.views import Broadcast, Reshape, Slice, Transpose
from ferrule.ops.weight_formats import WeightFormat, encoded
from ferrule.ops.weight_formats.floats import BFloat16, TinyFloat, float_info, small_float

MOVES = Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose, Where


def bfloat16() -> DType:
    return small_float("bfloat16")


def is_bfloat16(dtype: DType) -> bool:
    return dtype.name == "bfloat16"


def _format(dtype: DType) -> WeightFormat:
    if is_bfloat16(dtype):
        return BFloat16()
    return TinyFloat(float_info(dtype).bits, name=dtype.name)


def from_codes(codes: Value, dtype: DType) -> Value:
    return apply(_format(dtype), codes)


def tiny_type(x: Value) -> DType | None:
    """The type of 8 or 4 bits that `x` has, if it does. Formats only move such tensors around."""
    while x.recipe and isinstance(x.recipe.op, MOVES):
        x = x.recipe.inputs[-1 if isinstance(x.recipe.op, Where) else 0]
    if (parts := encoded(x)) and isinstance(parts.format, TinyFloat) and not parts.parameters:
        return small_float(parts.format.name)
    return None


def rounded_to(x: Value, dtype: DType, saturate: bool = False) -> Value:
    return from_codes(to_codes(x, dtype, saturate), dtype)


def to_codes(x: Value, dtype: DType, saturate: bool = False) -> Value:
    """To the nearest, ties to even. What overflows is the largest if `saturate`, or else as inf."""
    if (parts := encoded(x)) and parts.format == _format(dtype) and not parts.parameters:
        return parts.codes
    x = ops.cast(x, np.float32)
    bits, is_number = ops.bitcast(x, np.uint32), ops.equal(x, x)
    if is_bfloat16(dtype):
        nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return ops.cast(ops.where(is_number, nearest, (bits >> 16) | 0x40), np.uint16)
    info = float_info(dtype)
    ops.expect(info.nmant, f"rounding to {dtype} is not supported")
    with np.errstate(all="ignore"):
        special = np.array([float(info.max), np.inf, np.nan, -0.0], np.float32).astype(dtype)
    largest, infinite, undefined, minus_zero = special.view(np.uint8).tolist()
    # A code counts the steps from zero: 2 ** nmant for each power of two below it, and the rest.
    size = ops.minimum(ops.where(is_number, abs(x), 0), 2 * float(info.max))
    lowest = 127 + int(info.minexp)
    exponent = ops.maximum(ops.bitcast(size, np.uint32) >> 23, lowest)
    steps = ops.round_even(size * ops.bitcast((254 + info.nmant - exponent) << 23, np.float32))
    code = ((exponent - lowest) << info.nmant) + ops.cast(steps, np.uint32)
    code = ops.where(code > largest, largest if saturate else infinite, code)
    sign = (bits >> 31) << (info.bits - 1)
    signed = code | sign if minus_zero else ops.where(code > 0, code | sign, 0)
    return ops.cast(ops.where(is_number, signed, undefined), np.uint8)

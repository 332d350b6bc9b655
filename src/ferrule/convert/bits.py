"""A float's bits, by exact arithmetic: the opsets that `convert` writes have no `BitCast`."""

import math

import numpy as np

from ferrule import ops
from ferrule.graph import DType, Value, constant

WORD = np.dtype(np.uint64)


def viewed(x: Value, dtype: DType) -> Value:
    """`Bitcast`, for any value but a NaN."""
    if x.dtype.kind == "f":
        x = _float_bits(x)
    if dtype.kind != "f":
        return ops.cast(x, dtype)
    return _float_from(ops.cast(ops.cast(x, f"u{dtype.itemsize}"), WORD), dtype)


def _power(dtype: DType, steps: Value) -> Value:
    """The smallest normal number, doubled this many times."""
    info = np.finfo(dtype)
    table = constant(np.ldexp(1.0, np.arange(info.minexp, info.maxexp)))
    return ops.gather(table, ops.clip(steps, 0, table.size - 1), negative=False)


def _float_bits(x: Value) -> Value:
    info, wide = np.finfo(x.dtype), ops.cast(ops.rounded(x), np.float64)
    size = abs(ops.check(wide, ops.equal(wide, wide), "the bits of a NaN cannot be read"))
    logarithm = ops.log(ops.clip(size, float(info.tiny), float(info.max))) / math.log(2)
    guess = ops.cast(ops.round_even(logarithm), np.int64) - info.minexp
    guess = ops.minimum(guess, info.maxexp - info.minexp - 1)
    steps = ops.maximum(ops.where(size < _power(x.dtype, guess), guess - 1, guess), 0)
    # A normal number's leading one carries into the exponent. Infinity is 2 times the top power.
    digits = ops.minimum(size / _power(x.dtype, steps), 2) * 2.0**info.nmant
    bits = ops.cast((steps << info.nmant) + ops.cast(digits, np.int64), WORD)
    return ops.where((wide < 0) | (1 / wide < 0), bits | 2 ** (info.bits - 1), bits)


def _float_from(bits: Value, dtype: DType) -> Value:
    info = np.finfo(dtype)
    exponent = ops.cast((bits >> info.nmant) & (2**info.nexp - 1), np.int64)
    fraction = ops.cast(ops.cast(bits & (2**info.nmant - 1), np.int64), np.float64) / 2**info.nmant
    size = ops.where(exponent > 0, fraction + 1, fraction) * _power(dtype, exponent - 1)
    unusual = ops.where(fraction > 0, ops.as_value(math.nan, np.float64), math.inf)
    size = ops.where(exponent < 2**info.nexp - 1, size, unusual)
    return ops.cast(ops.where(bits >> (info.bits - 1) > 0, -size, size), dtype)

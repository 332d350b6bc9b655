"""Reading a tensor's bits as another type."""

import math
from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.formats.common.small_floats import BFLOAT16, from_codes, to_codes
from ferrule.graph import DType, Value, apply, constant, size_of
from ferrule.ops.elementwise import Bitcast

WORD = np.dtype(np.uint64)


@dataclass(frozen=True)
class FloatBits(Bitcast):
    """Between a float and an unsigned integer. It expands into exact arithmetic, but for NaN."""

    def expand(self, x: Value) -> Value:
        if x.dtype.kind == "f":
            return ops.cast(_float_bits(x), self.dtype)
        return _float_from(ops.cast(x, WORD), self.dtype)


def bitcast(x: Value, old: DType, new: DType) -> Value:
    """A wider type joins the last axis, and a narrower one adds an axis, low bits first.

    The types are as the file declares them, so either may be bfloat16.
    """
    ops.expect(
        all(t.kind in "iuf" or t == BFLOAT16 for t in (old, new)), f"cannot read {old} as {new}"
    )
    if old == new:
        return x
    unsigned = np.dtype(f"u{old.itemsize}")
    bits = to_codes(x, old) if old == BFLOAT16 else _viewed(ops.rounded(x), unsigned)
    bits = _regrouped(bits, np.dtype(f"u{new.itemsize}"))
    return from_codes(bits, new) if new == BFLOAT16 else _viewed(bits, new)


def _viewed(x: Value, dtype: DType) -> Value:
    return apply(FloatBits(dtype), x) if "f" in (x.dtype.kind, dtype.kind) else ops.cast(x, dtype)


def _regrouped(bits: Value, dtype: DType) -> Value:
    narrow, wide = sorted((bits.dtype, dtype), key=lambda t: t.itemsize)
    shifts = constant(range(0, 8 * wide.itemsize, 8 * narrow.itemsize), wide)
    if narrow == wide:
        return bits
    if dtype == narrow:
        return ops.cast(ops.unsqueeze(bits, -1) >> shifts, narrow)
    ops.expect(bits.shape[-1:] == shifts.shape, f"the last axis must have {shifts.size} entries")
    return ops.reduce("add", ops.cast(bits, wide) << shifts, -1)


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


def unpacked(packed: Value, bits: int, is_signed: bool, shape: tuple[int, ...]) -> Value:
    """A tensor of integers narrower than a byte, from a list of bytes that hold several each."""
    flat = ops.unpack(packed, bits, is_signed)
    return ops.reshape(ops.narrow(flat, 0, 0, size_of(shape)), shape)

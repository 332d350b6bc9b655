"""Reading a tensor's bits as another type."""

import numpy as np

from ferrule import ops
from ferrule.formats.common.small_floats import from_codes, is_bfloat16, to_codes
from ferrule.graph import DType, Value, constant, size_of


def bitcast(x: Value, old: DType, new: DType) -> Value:
    """A wider type joins the last axis, and a narrower one adds an axis, low bits first.

    The types are as the file declares them, so either may be bfloat16.
    """
    ops.expect(
        all(t.kind in "iuf" or is_bfloat16(t) for t in (old, new)), f"cannot read {old} as {new}"
    )
    if old == new:
        return x
    unsigned = np.dtype(f"u{old.itemsize}")
    bits = to_codes(x, old) if is_bfloat16(old) else _viewed(ops.rounded(x), unsigned)
    bits = _regrouped(bits, np.dtype(f"u{new.itemsize}"))
    return from_codes(bits, new) if is_bfloat16(new) else _viewed(bits, new)


def _viewed(x: Value, dtype: DType) -> Value:
    return ops.bitcast(x, dtype) if "f" in (x.dtype.kind, dtype.kind) else ops.cast(x, dtype)


def _regrouped(bits: Value, dtype: DType) -> Value:
    narrow, wide = sorted((bits.dtype, dtype), key=lambda t: t.itemsize)
    shifts = constant(range(0, 8 * wide.itemsize, 8 * narrow.itemsize), wide)
    if narrow == wide:
        return bits
    if dtype == narrow:
        return ops.cast(ops.unsqueeze(bits, -1) >> shifts, narrow)
    ops.expect(bits.shape[-1:] == shifts.shape, f"the last axis must have {shifts.size} entries")
    return ops.reduce("add", ops.cast(bits, wide) << shifts, -1)


def unpacked(packed: Value, bits: int, is_signed: bool, shape: tuple[int, ...]) -> Value:
    """A tensor of integers narrower than a byte, from a list of bytes that hold several each."""
    flat = ops.unpack(packed, bits, is_signed)
    return ops.reshape(ops.narrow(flat, 0, 0, size_of(shape)), shape)

"""Quantization as TensorFlow graphs hold it: simulated in floats, or as weights stored in bytes."""

import numpy as np

from ferrule import ops
from ferrule.formats.tensorflow.registry import importer
from ferrule.graph import DType, Value

FLOAT = np.dtype(np.float32)


@importer("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(
    x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    """The range is nudged so that zero is one of its steps."""
    ops.expect(2 <= num_bits <= 16, f"num_bits is {num_bits}, not 2 to 16")
    first, last = int(narrow_range), 2**num_bits - 1
    scale = (high - low) / (last - first)
    zero = ops.round_away(ops.clip(first - low / scale, first, last))
    start, end = (first - zero) * scale, (last - zero) * scale
    steps = ops.floor((ops.clip(x, start, end) - start) * ((last - first) / (high - low)) + 0.5)
    return ops.where(ops.equal(low, 0) & ops.equal(high, 0), 0, steps * scale + start)


@importer("FakeQuantWithMinMaxArgs")
def fake_quantize_by_attributes(
    x: Value, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    low, high = ops.as_value(min, x.dtype), ops.as_value(max, x.dtype)
    return fake_quantize(x, low, high, num_bits=num_bits, narrow_range=narrow_range)


@importer("Dequantize", gives="dtype=float")
def dequantize(
    x: Value,
    low: Value,
    high: Value,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: DType = FLOAT,
) -> Value:
    ops.expect_kind("Dequantize", x, "iu")
    limits = np.iinfo(x.dtype)
    if axis != -1:
        axis = ops.wrap_axis(axis, x.rank)
        low, high = (ops.unsqueeze(bound, range(1, x.rank - axis)) for bound in (low, high))
    if mode == "SCALED":
        scale = high / limits.max
        scale = ops.maximum(scale, low / (limits.min + narrow_range)) if limits.min else scale
        return ops.as_type(ops.dequantize(x, scale, ops.as_value(0, x.dtype)), dtype)
    ops.expect(mode in ("MIN_COMBINED", "MIN_FIRST"), f"the mode {mode!r} is not supported")
    scale = (high - low) / (limits.max - limits.min)
    if mode == "MIN_FIRST":  # the range starts at a whole number of steps
        low = ops.where(scale > 0, ops.round_away(low / scale) * scale, low)
    return ops.as_type(ops.dequantize(x, scale, ops.as_value(limits.min, x.dtype)), dtype) + low

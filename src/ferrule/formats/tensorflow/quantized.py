"""Quantization as TensorFlow graphs hold it: simulated in floats, or as weights stored in bytes."""

import numpy as np

from ferrule import ops
from ferrule.formats.common.checks import single
from ferrule.formats.common.sizes import required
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


@importer("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def round_trip(
    x: Value,
    low: Value,
    high: Value,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    """Zero stays zero. The scale is the largest at which both ends of the range fit."""
    ops.expect(0 < num_bits < 63 - signed_input, f"num_bits is {num_bits}")
    ops.expect(round_mode in ("HALF_TO_EVEN", "HALF_UP"), f"{round_mode!r} is not supported")
    last = float(2 ** (num_bits - signed_input) - 1)
    first = -last - (not narrow_range) if signed_input else 0.0
    low, high = _range(x, low, high, range_given, axis)
    largest = float(np.finfo(x.dtype).max)
    by_low = ops.where(low * first > 0, first / low, largest)
    by_high = ops.where(high * last > 0, last / high, largest)
    is_by_low = by_low < by_high
    step = ops.where(is_by_low, low / first, high / last)
    if range_given:
        x = ops.clip(
            x, ops.where(is_by_low, low, step * first), ops.where(is_by_low, step * last, high)
        )
    steps = x * ops.minimum(by_low, by_high)
    return (ops.floor(steps + 0.5) if round_mode == "HALF_UP" else ops.round_even(steps)) * step


def _range(x: Value, low: Value, high: Value, is_given: bool, axis: int) -> list[Value]:
    """The ends of the range, which broadcast against `x`. An axis of -1 means one range for all."""
    ops.expect_kind("quantizing", x, "f")
    ops.expect(-1 <= axis < x.rank, f"the axis {axis} is out of range")
    if not is_given:
        others = [i for i in range(x.rank) if i != axis]
        return [ops.reduce(end, x, others, keepdims=True) for end in ("min", "max")]
    shape = [size if i == axis else 1 for i, size in enumerate(x.shape)]
    low, high = ops.reshape(low, shape), ops.reshape(high, shape)
    return [required(low, low <= high, "its range starts after its end"), high]


@importer("QuantizeAndDequantizeV3")
def round_trip_v3(
    x: Value,
    low: Value,
    high: Value,
    bits: Value,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    return round_trip(
        *(x, low, high),
        signed_input=signed_input,
        num_bits=single(bits),
        range_given=range_given,
        narrow_range=narrow_range,
        axis=axis,
    )

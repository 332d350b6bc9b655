"""Changes of number format."""

import numpy as np

from ferrule import ops
from ferrule.formats.common import bits
from ferrule.formats.common.small_floats import is_bfloat16, rounded_to
from ferrule.formats.tflite import rounding
from ferrule.formats.tflite.table import on_stored, on_tensors
from ferrule.formats.tflite.tensors import Spec, Tensor
from ferrule.graph import Value


@on_tensors("QUANTIZE")
def quantize(x: Tensor, *, out: Spec) -> Value:
    if x.dtype.kind == "f":
        return rounding.quantize(ops.cast(ops.rounded(x.value), np.float32), out)
    return rounding.store(rounding.requantize(x.centered(), x.scale / out.scale), out)


@on_tensors("DEQUANTIZE")
def dequantize(x: Tensor, *, out: Spec) -> Value:
    ops.expect(x.spec.is_quantized or x.dtype.kind == "f", f"{x.spec.name!r} is not quantized")
    return ops.cast(x.real(), out.dtype)


@on_stored("CAST", hints=["in_data_type", "out_data_type"])
def cast(x: Value, *, out: Spec) -> Value:
    return rounded_to(x, out.declared) if is_bfloat16(out.declared) else ops.cast(x, out.dtype)


@on_tensors("BITCAST")
def bitcast(x: Tensor, *, out: Spec) -> Value:
    return bits.bitcast(x.value, x.spec.declared, out.declared)


on_stored("DENSIFY")(lambda x: x)  # the reader has done it


@on_stored("FAKE_QUANT")
def fake_quant(x: Value, *, min: float, max: float, num_bits: int) -> Value:
    """Rounds to a grid from `min` to `max`, which is first moved to include zero."""
    ops.expect(min < max and 2 <= num_bits <= 16, f"{num_bits} bits from {min} to {max}")
    last = np.float32(2**num_bits - 1)
    scale = (np.float32(max) - np.float32(min)) / last
    zero = np.float32(rounding.nearest(np.clip(-min / scale, 0, last)))
    low, high = -zero * scale, (last - zero) * scale
    return ops.round_away((ops.clip(x, low, high) - low) * (1 / scale)) * scale + low

"""Changes of number format."""

import numpy as np

from ferrule import ops
from ferrule.formats.tflite import rounding
from ferrule.formats.tflite.table import on_stored, on_tensors
from ferrule.formats.tflite.tensors import Spec, Tensor
from ferrule.graph import Value


@on_tensors("QUANTIZE")
def quantize(x: Tensor, *, out: Spec) -> Value:
    if x.dtype.kind == "f":
        return rounding.quantize(ops.cast(x.value, np.float32), out)
    return rounding.store(rounding.requantize(x.centered(), x.scale / out.scale), out)


@on_tensors("DEQUANTIZE")
def dequantize(x: Tensor, *, out: Spec) -> Value:
    ops.expect(x.spec.is_quantized or x.dtype.kind == "f", f"{x.spec.name!r} is not quantized")
    return ops.cast(x.real(), out.dtype)


@on_stored("CAST", hints=["in_data_type", "out_data_type"])
def cast(x: Value, *, out: Spec) -> Value:
    return ops.cast(x, out.dtype)

"""A second reading of a quantized TFLite file, as float operators between its integer tensors.

The importer's own reading is exact, in fixed-point arithmetic that no ONNX engine would recognize.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ferrule import ops
from ferrule.convert.quantized import Dequantize, Quantize, coding
from ferrule.formats.tflite import TFLiteSource, rounding
from ferrule.formats.tflite.plan import Plan
from ferrule.formats.tflite.reader import Operator
from ferrule.formats.tflite.table import ON_VALUES, find_importer, on_tensors
from ferrule.formats.tflite.tensors import Affine, Spec, Tensor, along_axis
from ferrule.graph import Value, constant

QUANTIZE, DEQUANTIZE = "ferrule.convert:quantize", "ferrule.convert:dequantize"

# These compute on the stored integers, so their input counts as having the output's scale.
BLENDING = ("AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR")
# In 16 bits, these read a coarse table or have 10-bit weights: the function itself is far off.
INTERPOLATED = (
    "ELU", "EXP", "GELU", "LOGISTIC", "RESIZE_BILINEAR", "RSQRT", "SOFTMAX", "TANH"
)  # fmt: skip
# Where a layer's input, weights and bias are among its operands.
LAYERS = {
    "CONV_2D": (0, 1, 2),
    "DEPTHWISE_CONV_2D": (0, 1, 2),
    "FULLY_CONNECTED": (0, 1, 2),
    "TRANSPOSE_CONV": (2, 1, 3),
}


def as_qdq(source: TFLiteSource) -> TFLiteSource:
    plan, twin = source._plan, copy.copy(source)
    twin._plan = Plan(_rewritten(plan.operators), plan.inputs, plan.outputs)
    return twin


def _rewritten(operators: list[Operator]) -> list[Operator]:
    return [part for operator in operators for part in _in_floats(operator)]


def _in_floats(operator: Operator) -> Iterator[Operator]:
    if not _computes_on_reals(operator):
        bodies = [body._replace(operators=_rewritten(body.operators)) for body in operator.bodies]
        yield replace(operator, bodies=bodies)
        return
    inputs = list(operator.inputs)
    for i, affine in _codings(operator).items():
        stored = inputs[i]
        assert stored
        inputs[i] = real = _float_twin(stored)
        yield Operator(DEQUANTIZE, stored.name, [stored], [real], {"affine": affine})
    outputs = [_float_twin(y) if y.is_quantized else y for y in operator.outputs]
    kind = "CAST" if operator.kind in ("QUANTIZE", "DEQUANTIZE") else operator.kind
    yield replace(operator, kind=kind, inputs=inputs, outputs=outputs)
    for real, y in zip(outputs, operator.outputs, strict=True):
        if real is not y:
            yield Operator(QUANTIZE, y.name, [real], [y])


def _computes_on_reals(operator: Operator) -> bool:
    """Operators that only move integers, or that give plain ones, are exact as they are."""
    tensors = filter(None, [*operator.inputs, *operator.outputs])
    if not any(x.is_quantized for x in tensors):
        return False
    if any(y.dtype.kind in "biu" and not y.is_quantized for y in operator.outputs):
        return False
    if _has_no_qdq_form(operator):
        return False
    importer = find_importer(operator)
    if importer and importer is ON_VALUES.get(operator.kind):
        return importer.operand is Tensor.real or operator.kind in BLENDING
    return True


def _has_no_qdq_form(operator: Operator) -> bool:
    if operator.kind == "LOG":  # a negative input gives the least output, and not NaN
        return any(y.is_quantized for y in operator.outputs)
    if operator.kind in LAYERS or operator.kind == "BATCH_MATMUL":  # floats are rounded by rows
        return any(y.dtype.kind == "f" for y in operator.outputs)
    return operator.kind in INTERPOLATED and any(y.dtype == np.int16 for y in operator.outputs)


def _codings(operator: Operator) -> dict[int, Affine]:
    """What the integers of each input stand for."""
    codings = {i: x.parameters for i, x in enumerate(operator.inputs) if x and x.is_quantized}
    if operator.kind in BLENDING:
        return {0: operator.outputs[0].parameters}
    x, weights, bias = LAYERS.get(operator.kind, (-1, -1, -1))
    if x in codings and weights in codings and any(operator.inputs[bias : bias + 1]):
        scales = codings[x].scales * codings[weights].scales  # whatever the file says of the bias
        codings[bias] = Affine(scales, np.zeros(scales.shape, np.int64))
    return codings


def _float_twin(spec: Spec) -> Spec:
    return replace(spec, dtype=np.dtype(np.float32), affine=None, data=None)


def _parameters(spec: Spec) -> tuple[Value, Value]:
    scales, zeros = (along_axis(spec, numbers) for numbers in spec.parameters[:2])
    return constant(scales, np.float32), constant(zeros, spec.dtype)


@on_tensors(QUANTIZE)
def _quantize(x: Tensor, *, out: Spec) -> Value:
    y = coding(Quantize(), x.value, *_parameters(out))
    return rounding.quantize(x.value, out) if y is None else y


@on_tensors(DEQUANTIZE)
def _dequantize(x: Tensor, *, affine: Affine) -> Value:
    scale, zero = _parameters(replace(x.spec, affine=affine))
    y = coding(Dequantize(), x.value, scale, zero)
    return ops.cast(x.value - zero, np.float32) * scale if y is None else y  # an int64 bias

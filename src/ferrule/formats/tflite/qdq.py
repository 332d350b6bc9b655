"""Quantized operators as float operators between `Dequantize` and `Quantize`.

Ferrule runs TFLite's own fixed-point arithmetic, which no other engine would recognize. So each
result is an `Exact` that has this form too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.tflite.reader import Operator
from ferrule.formats.tflite.rounding import quantize
from ferrule.formats.tflite.table import ON_TENSORS, find_importer
from ferrule.formats.tflite.tensors import Affine, Spec, Tensor
from ferrule.graph import Value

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


def with_qdq_forms(
    operator: Operator, inputs: Sequence[Tensor | None], results: Mapping[Spec, Value]
) -> dict[Spec, Value]:
    """The outputs that have a second form."""
    if not _has_qdq_form(operator) or len(results) != len(operator.outputs):
        return {}
    try:
        pairs = zip(operator.outputs, _in_floats(operator, inputs), strict=True)
        return {
            y: ops.exactly(results[y], quantize(x, y) if y.is_quantized else x) for y, x in pairs
        }
    except FerruleError:  # the integer arithmetic has been built, and is enough
        return {}


def _in_floats(operator: Operator, inputs: Sequence[Tensor | None]) -> list[Value]:
    reals = list(inputs)
    for i, affine in _codings(operator).items():
        x = inputs[i]
        assert x
        real = ops.dequantize(
            x.value, *replace(x.spec, affine=affine).scale_and_zero, bits=x.spec.bits
        )
        reals[i] = Tensor(real, _as_float(x.spec))
    twin = replace(
        operator,
        kind="CAST" if operator.kind == "QUANTIZE" else operator.kind,
        inputs=[x.spec if x else None for x in reals],
        outputs=[_as_float(y) if y.is_quantized else y for y in operator.outputs],
    )
    importer = find_importer(twin)
    assert importer
    return importer(twin, reals)


def _has_qdq_form(operator: Operator) -> bool:
    kind, outputs = operator.kind, operator.outputs
    if not any(y.is_quantized for y in outputs):
        return False
    if kind == "LOG":  # a negative input gives the least output, and not NaN
        return False
    if kind in INTERPOLATED and any(y.dtype == np.int16 for y in outputs):
        return False
    # The others only move integers, or are written in `Dequantize` and `Quantize` already.
    is_fixed_point = kind in BLENDING or find_importer(operator) is ON_TENSORS.get(kind)
    return is_fixed_point and any(x and x.is_quantized for x in operator.inputs)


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


def _as_float(spec: Spec) -> Spec:
    return replace(spec, dtype=np.dtype(np.float32), affine=None, stored=None)

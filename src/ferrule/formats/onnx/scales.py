"""Refusing quantization parameters that make no sense, as soon as a model is loaded."""

from collections.abc import Mapping

import numpy as np

from ferrule.errors import blame
from ferrule.formats.onnx.blocks import OnnxBlock, OnnxStep
from ferrule.formats.onnx.quantized import spread
from ferrule.formats.onnx.registry import as_value
from ferrule.graph import Value
from ferrule.ops import contents, expect

LINEAR = ("QuantizeLinear", "DequantizeLinear")
POSITIVE = "it must be positive, or zero where its tensor is all zero"
# How far before its scale a tensor is, and how far after it the zero point, if not next to it.
APART = {"MatMulIntegerToFloat": (2, 2), "QAttention": (3, 3), "QEmbedLayerNormalization": (6, 5)}


def check_scales(block: OnnxBlock, outer: Mapping[str, Value]) -> None:
    constants = {**outer, **block.constants}
    for step in block.steps:
        if step.operator == "Constant" and step.outputs and "value" in step.attributes:
            constants[step.outputs[0]] = step.attributes["value"]
        with blame(step.place):
            for position in _scale_positions(step):
                if step.inputs[position] in constants:
                    _check(step, position, constants)
            for inner in step.attributes.values():
                if isinstance(inner, OnnxBlock):
                    check_scales(inner, constants)
        if _quantizes_zeros(step, constants):
            constants |= {name: as_value(x) for name, x in step.run(constants).items()}


def _quantizes_zeros(step: OnnxStep, constants: Mapping[str, Value]) -> bool:
    """Whether it stores a constant at a scale of zero, so that its result may have that too."""
    if _short_name(step) != "QuantizeLinear":
        return False
    fixed = all(name in constants for name in step.inputs if name)
    return fixed and not contents(constants[step.inputs[1]]).all()


def _scale_positions(step: OnnxStep) -> list[int]:
    assert step.importer is not None
    count = len(step.inputs)
    if step.operator == "com.microsoft:QLinearConcat":
        return list(range(0, count, 3))
    return [i for i in range(count) if step.importer.parameter(i).name.endswith("_scale")]


def _short_name(step: OnnxStep) -> str:
    return step.operator.removeprefix("com.microsoft:")


def _check(step: OnnxStep, position: int, constants: Mapping[str, Value]) -> None:
    """As far as it can be told without the tensors that are computed."""
    x, scale, zero = (constants.get(name) for name in _operands(step, position))
    assert scale is not None and scale.data is not None
    with blame(f"the scale {step.inputs[position]!r}"):
        expect(np.isfinite(scale.data).all(), "it is not finite")
        if step.attributes.get("block_size"):
            return  # block quantizers give a scale the sign of its block's largest weight
        expect(scale.data.size and scale.data.min() >= 0, POSITIVE)
        axis = _axis(step, position)
        expect(axis is not None or scale.size == 1, "it must be one number")
        if zero is not None and zero.size != 1 and scale.size != 1:
            count = f"it has {scale.size} entries for {zero.size} zero points"
            expect(zero.size == scale.size, count)
        if x is None:  # some of a computed tensor's channels may be pruned too
            expect(scale.data.any(), POSITIVE)
        elif not (scales := contents(spread(scale, x, axis))).all():
            level = 0 if zero is None or x.dtype.kind == "f" else spread(zero, x, axis).data
            # A bias takes the scales of its layer's weights, whatever it holds itself.
            expect(x.dtype == np.int32 or ((scales > 0) | (x.data == level)).all(), POSITIVE)


def _operands(step: OnnxStep, position: int) -> list[str]:
    """The names of a scale's tensor, the scale and its zero point. An output's tensor has none."""
    assert step.importer is not None
    names, operator = [*step.inputs, *[""] * 5], _short_name(step)
    if operator in APART:
        before, after = APART[operator]
        return [names[position - before], names[position], names[position + after]]
    if operator == "DynamicQuantizeLSTM":  # its importer checks the shapes
        return ["", *names[position : position + 2]]
    is_output = step.importer.parameter(position).name == "y_scale" and operator not in LINEAR
    return ["" if is_output else names[position - 1], *names[position : position + 2]]


def _axis(step: OnnxStep, position: int) -> int | None:
    """The axis along which a scale may vary."""
    match _short_name(step), position:
        case "QuantizeLinear" | "DequantizeLinear", _:
            return int(step.attributes.get("axis", 1))
        case ("QLinearMatMul", 1) | ("MatMulIntegerToFloat", 2):
            return -2
        case ("QLinearMatMul", 4) | ("MatMulIntegerToFloat", 3) | ("DynamicQuantizeMatMul", 2):
            return -1
        case ("QAttention", 4) | ("DynamicQuantizeLSTM", _):
            return -1
        case "QLinearConv", 4:
            return 0
        case "QGemm", 4:
            return 0 if step.attributes.get("transB") else 1
    return None

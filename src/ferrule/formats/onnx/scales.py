"""Refusing quantization parameters that make no sense, as soon as a model is loaded."""

from collections.abc import Mapping

import numpy as np

from ferrule.errors import blame
from ferrule.formats.onnx.blocks import Block, Step
from ferrule.formats.onnx.quantized import spread
from ferrule.graph import Value
from ferrule.ops import expect

LINEAR = ("QuantizeLinear", "DequantizeLinear")


def check_scales(block: Block, outer: Mapping[str, Value]) -> None:
    constants = {**outer, **block.constants}
    for step in block.steps:
        if step.operator == "Constant" and step.outputs and "value" in step.attributes:
            constants[step.outputs[0]] = step.attributes["value"]
        with blame(step.place):
            for position in _scale_positions(step):
                if step.inputs[position] in constants:
                    _check(step, position, constants)
            for inner in step.attributes.values():
                if isinstance(inner, Block):
                    check_scales(inner, constants)


def _scale_positions(step: Step) -> list[int]:
    assert step.importer is not None
    count = len(step.inputs)
    if step.operator == "com.microsoft:QLinearConcat":
        return list(range(0, count, 3))
    return [i for i in range(count) if step.importer.parameter(i).name.endswith("_scale")]


def _check(step: Step, position: int, constants: Mapping[str, Value]) -> None:
    scale = constants[step.inputs[position]]
    assert scale.data is not None
    with blame(f"the scale {step.inputs[position]!r}"):
        expect(np.isfinite(scale.data).all(), "it is not finite")
        if step.attributes.get("block_size"):
            return  # block quantizers give a scale the sign of its block's largest weight
        expect(scale.data.size and scale.data.min() > 0, "it must be positive")
        _check_count(step, position, constants)


def _check_count(step: Step, position: int, constants: Mapping[str, Value]) -> None:
    """As far as it can be told without the shapes of tensors that are computed."""
    operator = step.operator.removeprefix("com.microsoft:")
    if operator in LINEAR:
        axis = step.attributes.get("axis", 1)
    elif operator == "QLinearMatMul" and position < 6:
        axis = -2 if position == 1 else -1
    elif operator in ("QLinearConv", "QGemm") and position == 4:
        axis = int(operator == "QGemm" and not step.attributes.get("transB"))
    elif operator.startswith(("QLinear", "QGemm")):
        expect(constants[step.inputs[position]].size == 1, "it must be one number")
        return
    else:
        return
    x, scale, zero = map(constants.get, [*step.inputs, ""][position - 1 : position + 2])
    assert scale is not None
    if zero is not None and zero.size != 1 and scale.size != 1:
        expect(zero.size == scale.size, f"it has {scale.size} entries for {zero.size} zero points")
    if x is not None:
        spread(scale, x, axis)

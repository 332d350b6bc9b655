"""Writes a ResNet as ONNX from its PyTorch weights, with no need for PyTorch."""

from itertools import count, takewhile
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

EPSILON = 1e-5


class ResNet:
    """The names of the weights tell the depth and the kind of block."""

    def __init__(self, weights: dict[str, NDArray[Any]], folded: bool) -> None:
        self.weights, self.folded = weights, folded
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def model(self) -> onnx.ModelProto:
        x = self.node("Relu", self.conv("input", "conv1", "bn1", stride=2))
        x = self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage in range(1, 5):
            blocks = (f"layer{stage}.{index}" for index in count())
            for block in takewhile(lambda name: f"{name}.conv1.weight" in self.weights, blocks):
                x = self.block(x, block, stride=2 if stage > 1 and block.endswith(".0") else 1)
        x = self.node("Flatten", self.node("GlobalAveragePool", x))
        self.node("Gemm", x, self.weights["fc.weight"], self.weights["fc.bias"], transB=1)
        self.nodes[-1].output[0] = "logits"

        image = helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, [1, 3, 224, 224])
        logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, 1000])
        graph = helper.make_graph(self.nodes, "resnet", [image], [logits], self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def block(self, x: str, name: str, stride: int) -> str:
        strides = [1, stride, 1] if f"{name}.conv3.weight" in self.weights else [stride, 1]
        y = x
        for index, step in enumerate(strides, 1):
            y = self.conv(y, f"{name}.conv{index}", f"{name}.bn{index}", step)
            if index < len(strides):
                y = self.node("Relu", y)
        if f"{name}.downsample.0.weight" in self.weights:
            x = self.conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.node("Relu", self.node("Add", y, x))

    def conv(self, x: str, name: str, norm: str, stride: int) -> str:
        filters = self.weights[f"{name}.weight"]
        parts = ("weight", "bias", "running_mean", "running_var")
        gain, bias, mean, variance = (self.weights[f"{norm}.{part}"] for part in parts)
        size = filters.shape[-1]
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        if not self.folded:
            y = self.node("Conv", x, filters, **window)
            return self.node("BatchNormalization", y, gain, bias, mean, variance, epsilon=EPSILON)
        gain = gain / np.sqrt(variance + EPSILON)
        filters = filters * gain[:, None, None, None]
        return self.node("Conv", x, filters, bias - mean * gain, **window)

    def node(self, operator: str, x: str, *operands: str | NDArray[Any], **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        inputs = [x]
        for operand in operands:
            inputs.append(operand if isinstance(operand, str) else f"{name}.{len(inputs)}")
            if not isinstance(operand, str):
                self.initializers.append(numpy_helper.from_array(operand, inputs[-1]))
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

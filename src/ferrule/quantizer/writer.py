"""Writing the chosen form of each layer, in ONNX's standard operators."""

from collections.abc import Mapping
from functools import cache

import ml_dtypes
import numpy as np
from onnx import ModelProto

from ferrule.graph import Array
from ferrule.quantizer.choices import Choice
from ferrule.quantizer.draft import Draft, float_info
from ferrule.quantizer.encodings import Encoding
from ferrule.quantizer.layers import Layer
from ferrule.quantizer.nodes import Nodes
from ferrule.quantizer.rounding import BLOCK, TINY, Rounded


def write(draft: Draft, choices: Mapping[Layer, Choice]) -> ModelProto:
    writer = Writer(draft)
    for layer, choice in choices.items():
        if choice.weights:
            writer.layer(layer, choice)
            writer.rename_last(_result(layer))
    return writer.model()


def write_switched(draft: Draft, choices: Mapping[Layer, Choice]) -> ModelProto:
    """With one more input, the last: the number of the only layer that is to be quantized."""
    writer = Writer(draft)
    switch = writer.name()
    for number, (layer, choice) in enumerate(choices.items()):
        exact = writer.original(layer)
        is_on = writer.add("Equal", switch, np.float32(number))
        writer.add("Where", is_on, writer.layer(layer, choice), exact)
        writer.rename_last(_result(layer))
    model = writer.model()
    model.graph.input.append(float_info(switch, ()))
    return model


def _result(layer: Layer) -> str:
    """The tensor that new nodes must give in place of the old."""
    return layer.node.output[0] if layer.is_product else layer.key


class Writer(Nodes):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        self._draft, self._encoded = draft, cache(self._encode)

    def model(self) -> ModelProto:
        replaced = {y for node in self.nodes for y in node.output}
        kept = [node for node in self._draft.nodes if replaced.isdisjoint(node.output)]
        return self._draft.model([*kept, *self.nodes], self.constants)

    def original(self, layer: Layer) -> str:
        if not layer.is_product:
            return self.constant(layer.weights)
        y = self.copy(layer.node, *layer.node.input)
        self.nodes[-1].ClearField("name")  # which its quantized twin has
        return y

    def layer(self, layer: Layer, choice: Choice) -> str:
        assert choice.weights
        w = self._weights(layer, choice.weights)
        if not layer.is_product:
            return w
        x, axis = layer.input
        rows: list[str] = []
        if choice.encoding:
            by_row = layer.is_pointwise and choice.encoding.step is None
            x, *rows = self._encoded(x, axis, choice.encoding, by_row)
        biases = [self._draft.floats[name] for name in layer.node.input[2:] if name]
        biases += [] if choice.bias is None else [choice.bias]
        bias = [np.sum(biases, 0)] if biases else []
        if layer.is_conv and not rows:
            return self.copy(layer.node, x, w, *bias)
        y = self.copy(layer.node, x, w)
        if rows:  # (step x bytes + low) W = step x (bytes W) + low x the sums of W's columns
            step, low = rows
            sums = _along(choice.weights.decoded().sum(1), axis)
            y = self.add("Add", self.add("Mul", y, step), self.add("Mul", low, sums))
        return self.add("Add", y, _along(bias[0], axis)) if bias else y

    def _weights(self, layer: Layer, w: Rounded) -> str:
        if w.zero is None:
            codes, scale = layer.tensor(w.codes), w.scale.ravel()
            return self.add("DequantizeLinear", codes, scale, axis=layer.channel_axis)
        dtype = ml_dtypes.uint4 if w.bits == 4 else np.uint8
        stored = w.codes + w.zero.repeat(BLOCK, 1)[:, : w.codes.shape[1]]
        codes, zero = (layer.tensor(x.astype(np.uint8)).astype(dtype) for x in (stored, w.zero))
        blocks = {"axis": layer.depth_axis, "block_size": BLOCK}
        return self.add("DequantizeLinear", codes, layer.tensor(w.scale), zero, **blocks)

    def _encode(self, x: str, axis: int, encoding: Encoding, by_row: bool) -> list[str]:
        """A product's input. If each row has its own range, the steps and lows of those follow."""
        if encoding.shift is not None:
            x = self.add("Sub", x, _along(encoding.shift, axis))
        if encoding.gain is not None:
            x = self.add("Mul", x, _along(encoding.gain, axis))
        if encoding.step is not None:
            return [self._through_bytes(x, encoding.step, encoding.zero)]
        if not by_row:
            outputs = self.add("DynamicQuantizeLinear", x), self.name(), self.name()
            self.nodes[-1].output[:] = outputs
            return [self.add("DequantizeLinear", *outputs)]
        low, high = self.reduce("ReduceMin", x, axis), self.reduce("ReduceMax", x, axis)
        step = self.add("Max", self.add("Div", self.add("Sub", high, low), np.float32(255)), TINY)
        steps = self.add("Mul", self.add("Sub", x, low), self.add("Reciprocal", step))
        return [self._through_bytes(steps, np.float32(1), 0), step, low]

    def _through_bytes(self, x: str, step: np.float32, zero: int) -> str:
        grid = self.constant(step), self.constant(np.uint8(zero))
        return self.add("DequantizeLinear", self.add("QuantizeLinear", x, *grid), *grid)


def _along(vector: Array, axis: int) -> Array:
    """Shaped to broadcast along an axis that is counted from the end."""
    return vector.reshape(-1, *[1] * (-1 - axis))

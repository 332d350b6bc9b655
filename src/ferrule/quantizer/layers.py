"""Finding the weights to quantize, and seeing each layer as a matrix product."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from ferrule.graph import Array
from ferrule.quantizer.draft import Draft, attributes, kind, walk

FEWEST_WEIGHTS = 256  # the nodes that decode fewer take more room than they save
SCALING = re.compile("^Mul$|(Layer|RMS)Normalization$")  # operators that end a normalization


@dataclass(frozen=True, eq=False)
class Layer:
    """A tensor of weights, and the first node that reads it."""

    node: NodeProto
    key: str  # the tensor's name
    weights: Array
    depth_axis: int  # which a product sums over, and along which blocks run
    channel_axis: int  # of the outputs, each of which gets a scale
    is_product: bool  # whether its input can be quantized too
    input_gains: Array | None  # of a normalization before it: a hint of each input's size

    @property
    def name(self) -> str:
        return self.node.name or self.key

    @property
    def is_conv(self) -> bool:
        return kind(self.node) == "Conv"

    @property
    def groups(self) -> int:
        return int(attributes(self.node).get("group", 1)) if self.is_conv else 1

    @property
    def depth(self) -> int:
        """The input channels of a group."""
        return int(self.weights.shape[self.depth_axis])

    @property
    def channels(self) -> int:
        return int(self.weights.shape[self.channel_axis])

    @property
    def taps(self) -> int:
        return self.weights.size // (self.depth * self.channels)

    @property
    def is_depthwise(self) -> bool:
        return self.depth == 1 and self.channels == self.groups > 1

    @property
    def pads(self) -> list[int]:
        """Before each spatial axis and then after each. For `auto_pad`, as at a stride of 1."""
        options, kernel = attributes(self.node), self.weights.shape[2:]
        if not options.get("auto_pad", b"").startswith(b"SAME"):
            return list(options.get("pads", [0, 0] * len(kernel)))
        reach = (np.array(kernel) - 1) * options.get("dilations", 1)
        return [*reach // 2, *(reach - reach // 2)]

    @property
    def is_pointwise(self) -> bool:
        """Whether each row of the output comes from the same row of the input alone."""
        strides = attributes(self.node).get("strides", [])
        return self.taps == self.groups == math.prod(strides) == 1 and not any(self.pads)

    @property
    def input(self) -> tuple[str, int]:
        """The tensor that a product reads, and the axis of its channels, from the end."""
        return self.node.input[0], 1 - self.weights.ndim

    def matrix(self) -> Array:
        """The weights as [groups, taps x depth, channels of a group]."""
        last = np.moveaxis(self.weights, [self.depth_axis, self.channel_axis], [-2, -1])
        split = last.reshape(-1, self.groups, self.channels // self.groups)
        return np.ascontiguousarray(split.swapaxes(0, 1))

    def tensor(self, matrix: Array) -> Array:
        """The inverse of `matrix`, also for one entry to each block of the depth."""
        axes = [self.depth_axis, self.channel_axis]
        taps = [size for axis, size in enumerate(self.weights.shape) if axis not in axes]
        last = matrix.swapaxes(0, 1).reshape(*taps, -1, self.channels)
        return np.ascontiguousarray(np.moveaxis(last, [-2, -1], axes))

    def grouped(self, rows: Array) -> Array:
        """Inputs of [rows, taps, channels] as the left side of `matrix`."""
        split = np.broadcast_to(rows, (len(rows), self.taps, self.groups * self.depth))
        split = split.reshape(len(rows), self.taps, self.groups, self.depth)
        return split.transpose(2, 0, 1, 3).reshape(self.groups, len(rows), self.taps * self.depth)


def find_layers(draft: Draft) -> list[Layer]:
    readers, outer = draft.readers(), set(map(id, draft.nodes))
    gains = _input_gains(draft)
    layers: dict[str, Layer] = {}
    for node in walk(draft.nodes):
        for index, depth, channel in _weight_inputs(node, draft):
            key, w = node.input[index], draft.floats[node.input[index]]
            if key in layers or key in draft.outputs or w.size < FEWEST_WEIGHTS:
                continue
            is_plain = kind(node) == "Conv" or (kind(node), w.ndim, index) == ("MatMul", 2, 1)
            is_product = is_plain and readers[key] == 1 and id(node) in outer
            is_product &= all(name in draft.floats for name in node.input[2:] if name)
            if np.isfinite(w).all():
                axes, hint = (depth % w.ndim, channel % w.ndim), gains.get(key)
                hint = hint if hint is not None and hint.shape == (w.shape[depth],) else None
                layers[key] = Layer(node, key, w, *axes, is_product, hint)
    return list(layers.values())


def _input_gains(draft: Draft) -> dict[str, Array]:
    """By the name of a product's weights, or of the table that they are the transpose of."""
    producers, gains = {y: node for node in draft.nodes for y in node.output[:1]}, {}
    for x, w in (node.input for node in draft.nodes if kind(node) == "MatMul"):
        if (before := producers.get(x)) and SCALING.search(kind(before)):
            key = producers[w].input[0] if w in producers and producers[w].input else w
            if constants := [draft.floats[name] for name in before.input if name in draft.floats]:
                gains[key] = constants[0]
    return gains


def _weight_inputs(node: NodeProto, draft: Draft) -> Iterator[tuple[int, int, int]]:
    """The place, depth axis and channel axis of each input that holds weights."""
    match kind(node):
        case "Conv":
            places = [(1, 1, 0)]
        case "ConvTranspose":
            places = [(1, 0, 1)]
        case "MatMul":
            places = [(0, -1, -2), (1, -2, -1)]
        case "Gemm":
            places = [(1, 1, 0) if attributes(node).get("transB") else (1, 0, 1)]
        case "Gather" if attributes(node).get("axis", 0) == 0:
            places = [(0, -1, 0)]
        case "LSTM" | "GRU" | "RNN":
            places = [(1, 2, 1), (2, 2, 1)]
        case _:
            places = []
    for place in places:
        if (w := draft.floats.get(node.input[place[0]])) is not None and w.ndim > 1:
            yield place

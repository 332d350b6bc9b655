"""Pooling and depthwise convolution on channels-first tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.graph import Array, Dim, Node, Op, Type, Value, size_of
from ferrule.ops.products import Conv
from ferrule.ops.views import move_axis
from ferrule.ops.windows import Pool


@dataclass(frozen=True)
class Planar(Op):
    """`op` on [batch, channels, *spatial]. Only the optimiser makes it, to save transposes."""

    op: Pool | Conv

    @property
    def name(self) -> str:
        return f"planar_{self.op.name}"

    def infer(self, x: Value, *filters: Value) -> Type:
        dtype, (batch, *spatial, channels) = self.op.infer(move_axis(x, 1, -1), *filters)
        return Type(dtype, (batch, channels, *spatial))

    def evaluate(self, x: Array, *filters: Array) -> Array:
        return np.moveaxis(self.op.evaluate(np.moveaxis(x, 1, -1), *filters), -1, 1)

    @property
    def rounds(self) -> bool:
        return self.op.rounds

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        x, size = np.moveaxis(inputs[0], 1, -1), np.moveaxis(size, 1, -1)
        return np.moveaxis(self.op.error([x, *inputs[1:]], size), -1, 1)

    def operations(self, node: Node) -> Dim:
        return len(node.inputs) * node.output.size * size_of(self.op.window.size)

"""Making ONNX nodes, under names that the model does not use."""

from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from ferrule.graph import Array
from ferrule.quantizer.draft import Draft


class Nodes:
    def __init__(self, draft: Draft) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, Array] = {}
        self._opset, taken = draft.opset, draft.names()
        self._names = (name for number in count() if (name := f"q{number}") not in taken)

    def name(self) -> str:
        return next(self._names)

    def constant(self, x: Array | np.generic) -> str:
        self.constants[name := self.name()] = np.asarray(x)
        return name

    def add(self, operator: str, *inputs: str | Array | np.generic, **options: Any) -> str:
        """Arrays become constants. The result is the name of the node's output."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(operator, names, [y := self.name()], **options))
        return y

    def copy(self, node: NodeProto, *inputs: str | Array) -> str:
        """The same operator on other inputs."""
        y = self.add(node.op_type, *inputs, name=node.name or None)
        self.nodes[-1].attribute.extend(node.attribute)
        return y

    def reduce(self, operator: str, x: str, axis: int) -> str:
        if self._opset < 18:
            return self.add(operator, x, axes=[axis])
        return self.add(operator, x, np.array([axis], np.int64))

    def rename_last(self, name: str) -> None:
        self.nodes[-1].output[0] = name

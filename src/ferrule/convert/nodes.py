"""An ONNX operator as a node of Ferrule's graph, so that rewrites can work around it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ferrule.graph import Dim, Halves, Op, Type, Value, apply, constant
from ferrule.ops.elementwise import Elementwise


@dataclass(frozen=True, eq=False)
class Operator(Op):
    """It has one result, whose type is stated and not worked out. Nothing evaluates it."""

    kind: str
    attributes: Mapping[str, Any]
    result: Type = field(repr=False)
    skipped: int = 0  # the operator's outputs that come before that result
    halves, folds = Halves.KEEPS, False

    @property
    def name(self) -> str:
        return self.kind

    def infer(self, *inputs: Value) -> Type:
        return self.result


def call(kind: str, result: Type, /, *inputs: Value, **attributes: Any) -> Value:
    return apply(Operator(kind, attributes, result), *inputs)


def integers(*dims: Dim) -> Value:
    """A shape, or a list of axes or places, as ONNX's operators take it."""
    return constant(np.array(dims, object), np.int64)


def is_operator(x: Value, kind: str) -> bool:
    return isinstance(x.op, Operator) and x.op.kind == kind


def is_function(x: Value, function: str) -> bool:
    return isinstance(x.op, Elementwise) and x.op.function == function

"""The graph IR: dimensions, values, nodes and whole graphs."""

from ferrule.graph.constants import Constant
from ferrule.graph.dims import Dim, Scope, Shape, Sym, ceil_div, hint, same, size_of, typical
from ferrule.graph.graph import Graph
from ferrule.graph.primitive import Fusion, Halves, Op
from ferrule.graph.types import Array, DType, Type
from ferrule.graph.values import (
    Node,
    Operand,
    Value,
    apply,
    apply_many,
    constant,
    origin,
    placeholder,
)

__all__ = [
    "Array",
    "Constant",
    "DType",
    "Dim",
    "Fusion",
    "Graph",
    "Halves",
    "Node",
    "Op",
    "Operand",
    "Scope",
    "Shape",
    "Sym",
    "Type",
    "Value",
    "apply",
    "apply_many",
    "ceil_div",
    "constant",
    "hint",
    "origin",
    "placeholder",
    "same",
    "size_of",
    "typical",
]

"""The graph IR: dimensions, values, nodes and whole graphs."""

from ferrule.graph.dims import Dim, Scope, Shape, Sym, ceil_div, hint, same, size_of, typical
from ferrule.graph.graph import Graph
from ferrule.graph.values import (
    Array,
    DType,
    Node,
    Op,
    Operand,
    Type,
    Value,
    apply,
    apply_many,
    constant,
    origin,
    placeholder,
)

__all__ = [
    "Array",
    "DType",
    "Dim",
    "Graph",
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

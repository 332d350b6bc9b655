"""Expanding the body of a function."""

from collections.abc import Iterable, Mapping, Set
from typing import TypeAlias

from ferrule.formats.onnx.messages import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    ValueInfoProto,
)
from ferrule.ops import expect

Key: TypeAlias = tuple[str, str, str]  # a function's domain, name and overload
MAX_NESTING = 32  # of graphs and functions


def expanded_size(nodes: Iterable[NodeProto], local: Mapping[Key, FunctionProto]) -> int:
    """How many nodes there would be once functions are expanded, without expanding them."""
    sizes: dict[tuple[Key, int], int] = {}

    def count(nodes: Iterable[NodeProto], depth: int) -> int:
        total = 0
        for node in nodes if depth <= MAX_NESTING else ():  # the parser refuses any deeper
            total += 1
            if local and (key := (node.domain, node.op_type, node.overload)) in local:
                if (key, depth) not in sizes:
                    sizes[key, depth] = count(local[key].node, depth + 1)
                total += sizes[key, depth]
            for attribute in node.attribute:
                if attribute.type == AttributeProto.GRAPH:
                    total += count(attribute.g.node, depth + 1)
        return total

    return count(nodes, 0)


def instantiate(function: FunctionProto, node: NodeProto) -> GraphProto:
    """The function's body, with the node's attributes and only the inputs and outputs it has."""
    fits = len(node.input) <= len(function.input) and len(node.output) <= len(function.output)
    expect(fits, "it has more inputs or outputs than its function")
    attributes = {a.name: a for a in function.attribute_proto}
    for attribute in node.attribute:
        declared = attribute.name in attributes or attribute.name in function.attribute
        expect(declared, f"the attribute {attribute.name!r} is not supported")
        attributes[attribute.name] = attribute
    inputs, outputs = _present(function.input, node.input), _present(function.output, node.output)
    graph = GraphProto(node=function.node)
    graph.input.extend(ValueInfoProto(name=name) for name in inputs)
    graph.output.extend(ValueInfoProto(name=name) for name in outputs)
    _substitute(graph, attributes, set(function.input) - set(inputs))
    return graph


def _present(formal: Iterable[str], actual: Iterable[str]) -> list[str]:
    return [name for name, given in zip(formal, actual, strict=False) if given]


def _substitute(graph: GraphProto, given: Mapping[str, AttributeProto], absent: Set[str]) -> None:
    for node in graph.node:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for attribute in list(node.attribute):
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in given:
                attribute.CopyFrom(given[reference])
                attribute.name = name
            elif reference:
                node.attribute.remove(attribute)
            elif attribute.type == AttributeProto.GRAPH:
                _substitute(attribute.g, given, absent)

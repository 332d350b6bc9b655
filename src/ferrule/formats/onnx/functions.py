"""Function bodies: a model's own, and those by which the standard defines an operator."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, TypeAlias

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto, defs, helper

from ferrule.errors import FerruleError
from ferrule.formats.onnx.tensors import code_of
from ferrule.graph import Value
from ferrule.ops import expect

Schema: TypeAlias = Any  # an `OpSchema`, whose stubs leave out its function bodies
Key: TypeAlias = tuple[str, str, str]  # a function's domain, name and overload
MAX_NESTING = 32  # of graphs and functions
RANDOM = {"Bernoulli"}  # has a body, but one that draws random numbers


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
    graph.input.extend(map(helper.make_empty_tensor_value_info, inputs))
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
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


def schema_with_body(node: NodeProto, opset: int) -> Schema | None:
    known = isinstance(node.op_type, str) and 0 < opset < 2**31 and defs.has(node.op_type, opset)
    if not known or node.op_type in RANDOM:
        return None
    schema = defs.get_schema(node.op_type, opset)
    return schema if any(version <= opset for version in _versions(schema)) else None


def standard_body(
    schema: Schema, node: NodeProto, opset: int, inputs: Sequence[Value | None]
) -> FunctionProto:
    """Some bodies depend on the types of the inputs. Sizes that vary are left unnamed in those."""
    _check(node, opset)
    version = max(version for version in _versions(schema) if version <= opset)
    try:
        if schema.has_context_dependent_function:
            types = [_type_of(x).SerializeToString() for x in inputs]
            body = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        else:
            body = schema.get_function_with_opset_version(version)
    except (RuntimeError, ValueError, onnx.shape_inference.InferenceError) as error:
        raise FerruleError(f"the standard does not define it for these inputs: {error}") from error
    expect(body, "the standard does not define it for these inputs and attributes")
    function: FunctionProto = FunctionProto.FromString(body)
    function.attribute[:] = schema.attributes
    defaults = (a.default_value for a in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function


def _check(node: NodeProto, opset: int) -> None:
    """The library's body builders take a valid node for granted."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {node.domain: opset}
    try:
        onnx.checker.check_node(node, context)
    except (onnx.checker.ValidationError, ValueError) as error:
        raise FerruleError(str(error).splitlines()[0]) from error


def _versions(schema: Schema) -> list[int]:
    if schema.has_context_dependent_function:
        return list(schema.context_dependent_function_opset_versions)
    return list(schema.function_opset_versions)


def _type_of(x: Value | None) -> TypeProto:
    if x is None:
        return TypeProto()
    shape = [dim if isinstance(dim, int) else None for dim in x.shape]
    return helper.make_tensor_type_proto(code_of(x.dtype), shape)

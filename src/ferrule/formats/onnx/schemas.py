"""The bodies by which the standard defines some operators. They need the whole `onnx` package."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import onnx
from onnx import FunctionProto, NodeProto, TypeProto, defs, helper

from ferrule.errors import FerruleError
from ferrule.formats.onnx.tensors import code_of
from ferrule.graph import Value
from ferrule.ops import expect

Schema: TypeAlias = Any  # an `OpSchema`, whose stubs leave out its function bodies


def schema_with_body(node: NodeProto, opset: int) -> Schema | None:
    known = isinstance(node.op_type, str) and 0 < opset < 2**31 and defs.has(node.op_type, opset)
    if not known:
        return None
    schema = defs.get_schema(node.op_type, opset)
    return schema if any(version <= opset for version in _versions(schema)) else None


def standard_body(
    schema: Schema, node: NodeProto, opset: int, inputs: Sequence[Value | None]
) -> FunctionProto:
    """Some bodies depend on the types of the inputs. Sizes are fixed only if a body needs them."""
    _check(node, opset)
    version = max(version for version in _versions(schema) if version <= opset)
    try:
        if schema.has_context_dependent_function:
            bodies = (_body_for(schema, version, node, inputs, n) for n in _fixings(inputs))
            body = next(filter(None, bodies), b"")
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


def _fixings(inputs: Sequence[Value | None]) -> range:
    """Weights come last and seldom change, so inputs get fixed sizes from the last to the first."""
    return range(len(inputs), -1, -1)


def _body_for(
    schema: Schema, version: int, node: NodeProto, inputs: Sequence[Value | None], first_fixed: int
) -> bytes:
    types = [_type_of(x, i >= first_fixed).SerializeToString() for i, x in enumerate(inputs)]
    build = schema.get_context_dependent_function_with_opset_version
    return bytes(build(version, node.SerializeToString(), types))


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


def _type_of(x: Value | None, is_fixed: bool) -> TypeProto:
    if x is None:
        return TypeProto()
    shape = [int(dim) if is_fixed or isinstance(dim, int) else None for dim in x.shape]
    return helper.make_tensor_type_proto(code_of(x.dtype), shape)

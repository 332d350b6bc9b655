"""The outline of an ONNX file."""

from collections import Counter
from collections.abc import Iterator, Mapping

from ferrule.errors import FerruleError
from ferrule.formats.custom import find_custom
from ferrule.formats.onnx.messages import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TypeProto,
    ValueInfoProto,
)
from ferrule.formats.onnx.parser import domain_of, fed_names, needed_nodes, opsets_of
from ferrule.formats.onnx.registry import find_importer
from ferrule.formats.onnx.schemas import schema_with_body
from ferrule.formats.onnx.source import parse_model
from ferrule.formats.onnx.tensors import TYPE_NAMES, describe, is_typed
from ferrule.formats.outline.records import Declared, Outline
from ferrule.formats.source import TensorInfo


def outline_onnx(data: bytes) -> Outline:
    model, _ = parse_model(data)
    fed, operators = set(fed_names(model.graph)), list(_operators(model))
    return Outline(
        "onnx",
        [_tensor(x) for x in model.graph.input if x.name in fed],
        [_tensor(y) for y in model.graph.output],
        dict(Counter(name for name, _ in operators)),
        {name for name, is_supported in operators if not is_supported},
    )


def _operators(model: ModelProto) -> Iterator[tuple[str, bool]]:
    """Each node's, and whether Ferrule has it. A function's body counts once."""
    local = {(f.domain, f.name, f.overload): f for f in model.functions}
    unread = dict(local)
    waiting = [(node, opsets_of(model.opset_import)) for node in _needed(model.graph)]
    for node, opsets in waiting:
        name, key = _name(node), (node.domain, node.op_type, node.overload)
        if find_custom(name):
            yield name, True
            continue
        yield name, key in local or _is_built_in(node, opsets)
        graphs = (a.g for a in node.attribute if a.type == AttributeProto.GRAPH)
        waiting += [(inner, opsets) for graph in graphs for inner in _needed(graph)]
        if function := unread.pop(key, None):
            own = opsets | opsets_of(function.opset_import)
            waiting += [(inner, own) for inner in function.node]


def _needed(graph: GraphProto) -> list[NodeProto]:
    return needed_nodes(graph.node, [y.name for y in graph.output], frozenset())


def _name(node: NodeProto) -> str:
    return f"{domain}:{node.op_type}" if (domain := domain_of(node.domain)) else str(node.op_type)


def _is_built_in(node: NodeProto, opsets: Mapping[str, int]) -> bool:
    opset = opsets.get(domain := domain_of(node.domain), 1)
    return bool(find_importer(_name(node), opset) or (not domain and schema_with_body(node, opset)))


def _tensor(info: ValueInfoProto) -> TensorInfo | Declared:
    if not is_typed(info):
        return Declared(str(info.name), "?")
    try:
        return describe(info)
    except FerruleError:
        tensor = info.type.tensor_type
        dims = (
            x.dim_value if x.dim_value > 0 else str(x.dim_param or "?") for x in tensor.shape.dim
        )
        shape = tuple(dims) if tensor.HasField("shape") else None
        return Declared(str(info.name), _type_name(info.type), shape)


def _type_name(kind: TypeProto) -> str:
    match kind.WhichOneof("value"):
        case "tensor_type":
            return _element_name(kind.tensor_type.elem_type)
        case "sequence_type":
            return f"sequence({_type_name(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(kind.optional_type.elem_type)})"
        case "map_type":
            key, value = _element_name(kind.map_type.key_type), kind.map_type.value_type
            return f"map({key}, {_type_name(value)})"
        case other:
            return str(other or "?").removesuffix("_type")


def _element_name(code: int) -> str:
    return str(TYPE_NAMES.get(code, f"type {code}")).lower()

"""The outline of a GraphDef or a SavedModel."""

from collections import Counter
from contextlib import suppress

from ferrule.errors import FerruleError, expect
from ferrule.formats.custom import find_custom
from ferrule.formats.detect import Start
from ferrule.formats.outline.records import Declared, Outline
from ferrule.formats.source import TensorInfo
from ferrule.formats.tensorflow import IMPORTERS, interface
from ferrule.formats.tensorflow.blocks import Ref
from ferrule.formats.tensorflow.messages import Message, as_dict
from ferrule.formats.tensorflow.parser import Nodes, Parser
from ferrule.formats.tensorflow.source import DEFAULT_SIGNATURE, _parse
from ferrule.formats.tensorflow.tensors import shape_of, type_name


def outline_tensorflow(data: bytes, start: Start, signature: str | None) -> Outline:
    if start.is_saved_model:
        return _saved_model(_parse("SavedModel", data, start.is_text), signature)
    graph = _parse("GraphDef", data, start.is_text)
    nodes = Nodes(graph.node)
    gives = interface.find(nodes, interface.last_nodes(nodes))
    takes = interface.find(nodes, interface.fed_nodes(nodes, gives))
    inputs, outputs = (
        [_of_node(graph, nodes, x) for x in refs.values()] for refs in (takes, gives)
    )
    operators = _operators(graph, nodes, [*takes.values()], [*gives.values()])
    return Outline("tensorflow", inputs, outputs, *operators)


def _saved_model(model: Message, signature: str | None) -> Outline:
    expect(graphs := model.meta_graphs, "the SavedModel holds no graph")
    meta = next((x for x in graphs if list(x.meta_info_def.tags) == ["serve"]), graphs[0])
    signatures, name = as_dict(meta.signature_def), signature or DEFAULT_SIGNATURE
    expect(name in signatures, f"no signature is named {name!r}")
    sides = as_dict(signatures[name].inputs), as_dict(signatures[name].outputs)
    inputs, outputs = ([_of_signature(key, side[key]) for key in sorted(side)] for side in sides)
    nodes = Nodes(meta.graph_def.node)
    takes, gives = ([nodes.ref(x.name) for x in side.values() if x.name] for side in sides)
    return Outline("tensorflow", inputs, outputs, *_operators(meta.graph_def, nodes, takes, gives))


def _operators(
    graph: Message, nodes: Nodes, inputs: list[Ref], outputs: list[Ref]
) -> tuple[dict[str, int], set[str]]:
    """The counts, and the missing ones. Some are missing for one type, as in "Const on string"."""
    parser, missing = Parser(graph.library), Counter[str]()
    try:
        missing.update(step.operator for step in parser.block(nodes, inputs, outputs).missing)
    except FerruleError:  # the counts so far stand, and loading names the fault
        unknown = parser.counts.keys() - IMPORTERS.keys() - parser.library.keys()
        missing.update({name: parser.counts[name] for name in unknown if not find_custom(name)})
    counts = parser.counts
    for name, count in missing.items():
        counts[name.partition(" on ")[0]] -= count
    return dict(+counts + missing), set(missing)


def _of_signature(key: str, tensor: Message) -> TensorInfo | Declared:
    with suppress(FerruleError):
        return interface.declared(key, tensor)
    return Declared(key, type_name(tensor.dtype), _dims(tensor.tensor_shape))


def _of_node(graph: Message, nodes: Nodes, ref: Ref) -> TensorInfo | Declared:
    step = nodes.step(ref.node)
    if step.operator not in IMPORTERS:  # its attributes do not tell which is the result's type
        return Declared(ref.node, "?")
    with suppress(FerruleError):
        return interface.describe(nodes, ref.node, ref, graph)
    shape = _dims(step.attributes["shape"].shape) if "shape" in step.attributes else None
    with suppress(FerruleError):
        return Declared(ref.node, interface._type_of(nodes, ref), shape)
    return Declared(ref.node, "?")


def _dims(shape: Message) -> tuple[int | str, ...] | None:
    return None if (dims := shape_of(shape)) is None else tuple("?" if n < 0 else n for n in dims)

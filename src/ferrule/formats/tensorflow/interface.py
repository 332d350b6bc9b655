"""A graph's inputs and outputs: which tensors they are, and their types."""

from collections.abc import Mapping, Sequence

from ferrule.errors import FerruleError, blame
from ferrule.formats.source import TensorInfo
from ferrule.formats.tensorflow.blocks import Ref
from ferrule.formats.tensorflow.messages import Message
from ferrule.formats.tensorflow.parser import Nodes
from ferrule.formats.tensorflow.registry import IMPORTERS
from ferrule.formats.tensorflow.tensors import declared_dtype, shape_of, type_name
from ferrule.ops import expect

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
NOT_RESULTS = (
    *PLACEHOLDERS, "PlaceholderWithDefault", "Const", "NoOp", "Assert", "PrintV2", "Exit"
)  # fmt: skip
EMPTY_MEANS_SCALAR = 22  # the version of GraphDef before which an empty shape could be any shape


def find(nodes: Nodes, names: Sequence[str]) -> dict[str, Ref]:
    refs = {name: nodes.ref(name) for name in names}
    for name, ref in refs.items():
        expect(ref.node in nodes.messages, f"there is no tensor named {name!r}")
    expect(len(set(refs.values())) == len(names), f"{list(names)} name a tensor twice")
    return refs


def last_nodes(nodes: Nodes) -> list[str]:
    """The nodes that compute something that nothing reads."""
    messages = nodes.messages
    read = {text.lstrip("^").partition(":")[0] for x in messages.values() for text in x.input}

    def is_pivot(node: Message) -> bool:
        """`tf.cond` marks both sides of its Switch, whether or not it needs them."""
        source = messages.get(node.input[0].partition(":")[0]) if node.input else None
        return node.op == "Identity" and source is not None and source.op == "Switch"

    last = (x for name, x in messages.items() if name not in read)
    return [x.name for x in last if x.op not in NOT_RESULTS and not is_pivot(x)]


def fed_nodes(nodes: Nodes, outputs: Mapping[str, Ref]) -> list[str]:
    needed = nodes.needed((ref.node for ref in outputs.values()), ())
    return [name for name, x in nodes.messages.items() if x.op in PLACEHOLDERS and name in needed]


def declared(name: str, tensor: Message) -> TensorInfo:
    """An entry of a signature."""
    with blame(f"the tensor {name!r}"):
        return _info(name, type_name(tensor.dtype), shape_of(tensor.tensor_shape))


def describe(nodes: Nodes, name: str, ref: Ref, graph: Message) -> TensorInfo:
    step = nodes.step(ref.node)
    attributes, shape = step.attributes, None
    with blame(f"the tensor {name!r}"):
        if step.operator == "Const" and "value" in attributes:
            shape = shape_of(attributes["value"].tensor.tensor_shape)
        elif step.operator.startswith("Placeholder") and "shape" in attributes:
            shape = shape_of(attributes["shape"].shape)
            if shape == () and graph.versions.producer < EMPTY_MEANS_SCALAR:
                shape = None
        return _info(name, _type_of(nodes, ref), shape)


def _info(name: str, kind: str, shape: tuple[int, ...] | None) -> TensorInfo:
    dtype = declared_dtype(kind)
    expect(dtype.kind != "c", "an input or output cannot be complex")
    dims = None if shape is None else tuple("?" if dim < 0 else dim for dim in shape)
    return TensorInfo(name, dtype, dims)


def _type_of(nodes: Nodes, ref: Ref) -> str:
    """As the node's attributes say. Where `T` is left out, it is the type of the first input."""
    for _ in nodes.messages:
        step = nodes.step(ref.node)
        importer = IMPORTERS.get(step.operator)
        gives = importer.gives if importer else _guess(step.attributes)
        listed = [gives] if isinstance(gives, str) else list(gives.values())
        expect(isinstance(gives, str) or ref.port < len(listed), "its node has no such output")
        attribute, _, default = listed[min(ref.port, len(listed) - 1)].partition("=")
        if attribute in step.attributes:
            found = step.attributes[attribute]
            types = found.list.type
            expect(not types or ref.port < len(types), "its node has no such output")
            return type_name(types[ref.port] if types else found.type)
        if attribute != "T":
            return default or attribute
        if not step.inputs or step.inputs[0].node not in nodes.messages:
            break
        ref = step.inputs[0]
    raise FerruleError("its type cannot be told")


def _guess(attributes: Mapping[str, Message]) -> str:
    """For a tensor that is fed in place of an unsupported operator's result."""
    names = ("out_type", "output_types", "component_types", "Tout", "dtype", "T")
    return next((name for name in names if name in attributes), "float")

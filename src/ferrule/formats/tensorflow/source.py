"""A GraphDef or a SavedModel as a `Source`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ferrule import ops
from ferrule.errors import FerruleError, blame
from ferrule.formats.fetch import ModelFile
from ferrule.formats.source import DRAWS, Selection, Source, TensorInfo
from ferrule.formats.tensorflow import interface, variables
from ferrule.formats.tensorflow.blocks import Ref, TfTrace
from ferrule.formats.tensorflow.checkpoint import Checkpoint
from ferrule.formats.tensorflow.messages import Message, as_dict, parse, parse_text
from ferrule.formats.tensorflow.parser import Nodes, Parser
from ferrule.formats.tensorflow.tables import TABLE
from ferrule.graph import Sym, Value, placeholder
from ferrule.ops.draws import WORD, drawing

DEFAULT_SIGNATURE, SETUP = "serving_default", "__saved_model_init_op"


class TensorFlowSource(Source):
    format = "tensorflow"

    def _open(
        self, graph: Message, nodes: Nodes, inputs: Mapping[str, Ref], outputs: Mapping[str, Ref]
    ) -> None:
        ops.expect(outputs, "the model has no outputs")
        parser = Parser(graph.library)
        self._block = parser.block(nodes, list(inputs.values()), list(outputs.values()))
        self._block.expect_supported()
        for step in self._block.steps:
            unfed = f"the outputs need the placeholder {step.name!r}, which is not among the inputs"
            ops.expect(step.operator not in interface.PLACEHOLDERS, unfed)
        self.operators = dict(parser.counts)
        self.state, self.is_random = {}, self._block.is_random
        self._declared = [x.name for x in self._block.steps if x.operator in variables.DECLARATIONS]
        self._weights: dict[str, Value] = {}
        self._written: tuple[str, ...] = ()
        self._tables: Mapping[str, tuple[Value, Value]] = {}

    def build(self, feeds: Mapping[str, Value]) -> list[Value]:
        trace = TfTrace(self._weights | {name: feeds[name] for name in self.state}, self._written)
        trace.tables = self._tables
        items = self._block.call(trace, [feeds[x.name] for x in self.inputs])
        results = []
        for info, x in zip(self.outputs, items, strict=True):
            if not isinstance(x, Value) or x.dtype != info.computed_as:
                raise FerruleError(f"the output {info.name!r} is not a tensor of {info.dtype}")
            results.append(x)
        if not ops.scalar_of(trace.valid):  # the assertions run only if an output needs them
            first = next((i for i, x in enumerate(results) if x.size != 0), 0)
            results[first] = ops.check(results[first], trace.valid, "an assertion failed")
        return results + [trace.variables[name] for name in self.state]


class GraphSource(TensorFlowSource):
    def __init__(self, data: bytes, is_text: bool, selection: Selection) -> None:
        graph = _parse("GraphDef", data, is_text)
        ops.expect(selection.signature is None, "a frozen graph has no signatures")
        nodes = Nodes(graph.node)
        names = interface.last_nodes(nodes) if selection.outputs is None else selection.outputs
        outputs = interface.find(nodes, names)
        fed = selection.inputs
        inputs = interface.find(nodes, interface.fed_nodes(nodes, outputs) if fed is None else fed)
        self._open(graph, nodes, inputs, outputs)
        ops.expect(not self._declared, f"it is not frozen: {self._declared[:5]} are variables")
        self.inputs = [interface.describe(nodes, name, ref, graph) for name, ref in inputs.items()]
        self.outputs = [interface.describe(nodes, n, ref, graph) for n, ref in outputs.items()]
        self.outputs = self._with_shapes([replace(x, shape=None) for x in self.outputs])

    def _with_shapes(self, outputs: list[TensorInfo]) -> list[TensorInfo]:
        """A graph does not declare its outputs' shapes, but those of the inputs may fix them."""
        feeds = {}
        for info in self.inputs:
            sizes = [dim for dim in info.shape or () if isinstance(dim, int)]
            if info.shape is None or len(sizes) < len(info.shape):
                return outputs
            feeds[info.name] = placeholder(info.computed_as, sizes, info.name)
        try:
            with drawing(*[placeholder(WORD, (), DRAWS)] * 2):
                results = self.build(feeds)
        except FerruleError:  # they depend on values, or the model's own check will say why not
            return outputs
        shapes = (tuple("?" if isinstance(n, Sym) else n for n in x.shape) for x in results)
        return [replace(x, shape=shape) for x, shape in zip(outputs, shapes, strict=True)]


class SavedModelSource(TensorFlowSource):
    def __init__(self, data: bytes, is_text: bool, file: ModelFile, selection: Selection) -> None:
        graphs = _parse("SavedModel", data, is_text).meta_graphs
        ops.expect(graphs, "the SavedModel holds no graph")
        meta = next((x for x in graphs if list(x.meta_info_def.tags) == ["serve"]), graphs[0])
        signatures = {k: v for k, v in as_dict(meta.signature_def).items() if k[:2] != "__"}
        name = selection.signature or DEFAULT_SIGNATURE
        ops.expect(name in signatures, f"no signature is named {name!r}: {sorted(signatures)}")
        self.other_signatures = sorted(signatures.keys() - {name})

        graph, nodes = meta.graph_def, Nodes(meta.graph_def.node)
        takes, gives = as_dict(signatures[name].inputs), as_dict(signatures[name].outputs)
        inputs = _chosen(nodes, takes, selection.inputs)
        outputs = _chosen(nodes, gives, selection.outputs)
        self._open(graph, nodes, inputs, outputs)

        def describe(declared: Mapping[str, Message], key: str, ref: Ref) -> TensorInfo:
            if key in declared:
                return interface.declared(key, declared[key])
            return interface.describe(nodes, key, ref, graph)

        self.inputs = [describe(takes, key, ref) for key, ref in inputs.items()]
        self.outputs = [describe(gives, key, ref) for key, ref in outputs.items()]
        if TABLE in self.operators:
            self._tables = _filled_tables(meta, nodes)
        if self._declared:
            self._weights = self._restore(meta, nodes, file)
            self._written = tuple(variables.written(self._block))
            # Keras advances a dropout's seed in every call, though inference never draws from it.
            kept = sorted(variables.observed(self._block).intersection(self._written))
            self.state = {name: ops.contents(self._weights.pop(name)).copy() for name in kept}
            clashes = sorted(self.state.keys() & inputs.keys())
            ops.expect(not clashes, f"the inputs {clashes} have the names of variables")

    def _restore(self, meta: Message, nodes: Nodes, file: ModelFile) -> dict[str, Value]:
        if file.folder is None:
            raise FerruleError("its variables are in other files, so load it by its path")
        with blame("restoring its variables"):
            restore = [meta.saver_def.restore_op_name]
            keys = variables.checkpoint_keys(
                Parser(meta.graph_def.library).block(nodes, (), (), restore)
            )
            lost = [name for name in self._declared if name not in keys]
            ops.expect(not lost, f"the checkpoint has no whole tensor for {lost[:5]}")
            checkpoint = Checkpoint(file)
            return {name: checkpoint.read(keys[name]) for name in self._declared}


def _filled_tables(meta: Message, nodes: Nodes) -> Mapping[str, tuple[Value, Value]]:
    """Runs the node that TensorFlow runs on loading a model."""
    trace, setup = TfTrace({}, ()), as_dict(meta.signature_def).get(SETUP)
    with blame("filling its tables"):
        targets = [nodes.ref(x.value.name).node for x in (setup.outputs if setup else ())]
        Parser(meta.graph_def.library).block(nodes, (), (), targets).call(trace, ())
    return trace.tables


def _parse(title: str, data: bytes, is_text: bool) -> Message:
    complaint = f"this TensorFlow {title} is damaged or cut short"
    return (parse_text if is_text else parse)(title, data, complaint)


def _chosen(
    nodes: Nodes, declared: Mapping[str, Message], names: Sequence[str] | None
) -> dict[str, Ref]:
    """Tensors by the signature's keys, or else by their names in the graph."""
    keys = sorted(declared) if names is None else names
    for key in keys:
        ops.expect(key not in declared or declared[key].name, f"{key!r} is not a dense tensor")
    tensors = [declared[key].name if key in declared else key for key in keys]
    ops.expect(len(set(keys)) == len(keys), f"the names {list(keys)} repeat")
    return {key: interface.find(nodes, [x])[x] for key, x in zip(keys, tensors, strict=True)}

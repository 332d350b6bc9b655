"""An ONNX file as a `Source`: its inputs and outputs, or those of a cut through it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError

from ferrule.errors import FerruleError, blame
from ferrule.formats.detect import other_kind
from ferrule.formats.fetch import ModelFile
from ferrule.formats.limits import expect_nodes
from ferrule.formats.onnx.functions import expanded_size
from ferrule.formats.onnx.messages import GraphProto, ModelProto, TensorProto, ValueInfoProto
from ferrule.formats.onnx.ml.strings import Labels
from ferrule.formats.onnx.parser import Parser, expect_supported, fed_names, opsets_of
from ferrule.formats.onnx.random import is_random
from ferrule.formats.onnx.registry import as_value
from ferrule.formats.onnx.scales import check_scales
from ferrule.formats.onnx.tensors import TensorReader, describe, is_typed
from ferrule.formats.onnx.wire import without_weights
from ferrule.formats.source import Metadata, Selection, Source, TensorInfo
from ferrule.graph import Scope, Sym, Value, placeholder
from ferrule.ops import expect
from ferrule.ops.draws import WORD, drawing

EXAMPLE_SIZE = 64  # stands in for each varying size, when an inner tensor's type is worked out


class OnnxSource(Source):
    format = "onnx"

    def __init__(self, data: bytes, file: ModelFile, selection: Selection) -> None:
        model, weights = parse_model(data)
        expect(selection.signature is None, "an ONNX model has no signatures")
        graph = model.graph
        inputs = fed_names(graph) if selection.inputs is None else selection.inputs
        outputs = [x.name for x in graph.output] if selection.outputs is None else selection.outputs
        expect(outputs, "the model has no outputs")
        expect(len(set(inputs)) == len(inputs), f"the inputs {list(inputs)} repeat a name")

        functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        expect_nodes(expanded_size(graph.node, functions))
        labels = Labels(graph, inputs, outputs)
        parser = Parser(opsets_of(model.opset_import), TensorReader(file, weights), functions)
        self._block = parser.block(graph, inputs, outputs)
        expect_supported(self._block)
        check_scales(self._block, {})
        infos = _find_types(model, parser, [*inputs, *outputs])
        self.inputs = [infos[name] for name in inputs]
        self.outputs = [labels.described(infos[name]) for name in outputs]
        self.operators = dict(Counter(step.operator for step in self._block.walk()))
        self.state, self.is_random = {}, is_random(self._block)
        self.metadata = Metadata(_properties(model), list(_overridable(model)))

    def build(self, feeds: Mapping[str, Value]) -> list[Value]:
        results = list(map(as_value, self._block.call({}, *(feeds[x.name] for x in self.inputs))))
        for info, x in zip(self.outputs, results, strict=True):
            mismatch = f"the output {info.name!r} is declared as {info.dtype}, but is {x.dtype}"
            expect(x.dtype == info.computed_as, mismatch)
        return results


def parse_model(data: bytes) -> tuple[ModelProto, dict[str, range]]:
    """With its large weights apart: see `without_weights`."""
    rest, weights = without_weights(data)
    unreadable = "this is not an ONNX, TFLite or TensorFlow model, or it is damaged or cut short"
    try:
        model: ModelProto = ModelProto.FromString(rest)
    except DecodeError as error:
        raise FerruleError(other_kind(data) or unreadable) from error
    if not (model.HasField("graph") and model.opset_import):
        raise FerruleError(other_kind(data) or unreadable)
    return model, weights


def _properties(model: ModelProto) -> dict[str, Any]:
    version = {"version": model.model_version} if model.HasField("model_version") else {}
    return version | {
        "producer_name": model.producer_name,
        "graph_name": model.graph.name,
        "domain": model.domain,
        "description": model.doc_string,
        "graph_description": model.graph.doc_string,
        "custom_metadata_map": {entry.key: entry.value for entry in model.metadata_props},
    }


def _overridable(model: ModelProto) -> Iterator[TensorInfo]:
    """Before IR version 4, every weight was listed as an input."""
    stored = {x.name for x in model.graph.initializer if model.ir_version >= 4}
    for x in (x for x in model.graph.input if x.name in stored):
        with suppress(FerruleError):  # no call could give a type that Ferrule lacks
            yield describe(x)


def _find_types(model: ModelProto, parser: Parser, names: Sequence[str]) -> dict[str, TensorInfo]:
    """As declared; failing that, as ONNX infers them; failing that, as importing them shows."""
    infos = _declared(model.graph, names)
    if infos.keys() < set(names):
        import onnx

        with suppress(
            onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError
        ):
            infos = _declared(onnx.shape_inference.infer_shapes(model).graph, names) | infos
    if unknown := [name for name in names if name not in infos]:
        with blame(f"finding the types of {unknown}"):
            infos |= _imported(model.graph, parser, unknown)
    return infos


def _declared(graph: GraphProto, names: Sequence[str]) -> dict[str, TensorInfo]:
    wanted = set(names)
    stored = [_declaration(x) for x in graph.initializer if x.name in wanted]
    listed = [*stored, *graph.value_info, *graph.output, *graph.input]
    return {x.name: describe(x) for x in listed if x.name in wanted and is_typed(x)}


def _declaration(tensor: TensorProto) -> ValueInfoProto:
    info = ValueInfoProto(name=tensor.name)
    info.type.tensor_type.elem_type = tensor.data_type
    info.type.tensor_type.shape.SetInParent()
    for size in tensor.dims:
        info.type.tensor_type.shape.dim.add(dim_value=size)
    return info


def _imported(graph: GraphProto, parser: Parser, names: list[str]) -> dict[str, TensorInfo]:
    block = parser.block(graph, fed_names(graph), names)
    expect_supported(block)
    declared, size = _declared(graph, block.inputs), Scope().symbol("?", EXAMPLE_SIZE)
    feeds = []
    for name in block.inputs:
        if name not in declared or (shape := declared[name].shape) is None:
            raise FerruleError(f"the input {name!r} has no declared type or rank")
        dims = [size if isinstance(dim, str) else dim for dim in shape]
        feeds.append(placeholder(declared[name].computed_as, dims, name))
    with drawing(*[placeholder(WORD, ())] * 2):
        results = block.call({}, *feeds)
    return {
        name: TensorInfo(name, x.dtype, tuple("?" if isinstance(n, Sym) else n for n in x.shape))
        for name, x in zip(names, map(as_value, results), strict=True)
    }

"""The user's ONNX model, opened for rewriting: its nodes in a list, and its floats as arrays."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, inliner, numpy_helper

from ferrule.errors import FerruleError, expect
from ferrule.formats import ModelFile
from ferrule.graph import Array

LARGEST_FILE = 2**31 - 1  # protobuf's limit
LARGE = 1024  # elements. A smaller constant may be a shape or a scale, which ONNX's tools read.


@dataclass
class Draft:
    shell: ModelProto  # all but the nodes and `floats`
    nodes: list[NodeProto]
    floats: dict[str, Array]  # the float32 constants of the main graph

    @staticmethod
    def read(file: ModelFile, opset: int) -> "Draft":
        """The result has at least this opset."""
        model = ModelProto.FromString(file.whole())
        draft = _taken_apart(model, file)
        if draft.opset < opset or model.functions:
            draft = draft._upgraded(max(opset, draft.opset), file)
        draft.prune()
        return draft

    @property
    def opset(self) -> int:
        return max((x.version for x in self.shell.opset_import if is_standard(x)), default=1)

    @property
    def outputs(self) -> list[str]:
        return [y.name for y in self.shell.graph.output]

    def readers(self) -> Counter[str]:
        """How often each tensor is read, by nodes at any depth or as an output."""
        return Counter([*self.outputs, *(name for node in walk(self.nodes) for name in node.input)])

    def names(self) -> set[str]:
        graphs = [self.shell.graph, *(g for node in walk(self.nodes) for g in bodies(node))]
        declared = {x.name for graph in graphs for x in (*graph.input, *graph.initializer)}
        return {*declared, *self.floats, *(y for node in walk(self.nodes) for y in node.output)}

    def prune(self) -> None:
        self.nodes, used = _needed(self.nodes, self.outputs)
        self.floats = {name: x for name, x in self.floats.items() if name in used}

    def model(
        self,
        nodes: Sequence[NodeProto],
        constants: dict[str, Array],
        outputs: Sequence[str] | None = None,
    ) -> ModelProto:
        """With other nodes and more constants, and perhaps other float32 outputs."""
        model = ModelProto()
        model.CopyFrom(self.shell)
        graph = model.graph
        if outputs is not None:
            del graph.output[:]
            graph.output.extend(float_info(name) for name in outputs)
        nodes, used = _needed(nodes, [y.name for y in graph.output])
        used -= {y for node in nodes for y in node.output}
        kept = {name: x for name, x in (self.floats | constants).items() if name in used}
        remove(graph.initializer, lambda x: x.name not in used)
        graph.node.extend(nodes)
        size = sum(x.nbytes // (2 if x.dtype.name == "uint4" else 1) for x in kept.values())
        expect(size + model.ByteSize() < LARGEST_FILE, "it needs an ONNX file of more than 2 GiB")
        graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in kept.items())
        least = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
        model.ir_version = max(model.ir_version, least, 4)  # before 4, weights were inputs too
        return model

    def _upgraded(self, opset: int, file: ModelFile) -> "Draft":
        """Large weights pose as inputs meanwhile, since ONNX's tools copy a model many times."""
        large = {name: x for name, x in self.floats.items() if x.size > LARGE}
        small = {name: x for name, x in self.floats.items() if name not in large}
        model = Draft(self.shell, [], small).model(self.nodes, {})
        model.graph.input.extend(float_info(name, x.shape) for name, x in large.items())
        try:
            model = onnx.version_converter.convert_version(
                inliner.inline_local_functions(model), opset
            )
        except Exception as error:  # its C++ raises several types
            raise FerruleError(f"cannot raise its opset to {opset}: {error}") from error
        for field in ("input", "output"):  # which the converter's shape inference has edited
            model.graph.ClearField(field)
            getattr(model.graph, field).extend(getattr(self.shell.graph, field))
        draft = _taken_apart(model, file)
        draft.floats |= large
        return draft


def is_standard(x: NodeProto | onnx.OperatorSetIdProto) -> bool:
    return x.domain in ("", "ai.onnx")


def kind(node: NodeProto) -> str:
    return node.op_type if is_standard(node) else f"{node.domain}:{node.op_type}"


def attributes(node: NodeProto) -> dict[str, Any]:
    return {x.name: helper.get_attribute_value(x) for x in node.attribute}


def float_info(name: str, shape: Sequence[int] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def bodies(node: NodeProto) -> list[GraphProto]:
    return [x.g for x in node.attribute if x.HasField("g")]


def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from walk(body.node)


def remove(field: Any, is_unwanted: Callable[[Any], bool]) -> None:
    """From a repeated field of a message, in place."""
    for number in reversed(range(len(field))):
        if is_unwanted(field[number]):
            del field[number]


def _needed(nodes: Sequence[NodeProto], outputs: list[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that the outputs need, each after its producers, and all that they read."""
    producers = {y: number for number, node in enumerate(nodes) for y in node.output if y}
    order: dict[int, NodeProto] = {}
    used: set[str] = set()
    stack: list[str | int] = list(reversed(outputs))  # tensors to visit, and nodes to finish
    while stack:
        if isinstance(item := stack.pop(), int):
            order.setdefault(item, nodes[item])
        elif item not in used:
            used.add(item)
            if (number := producers.get(item)) is not None:
                stack += [number, *reversed(_reads(nodes[number]))]
    return list(order.values()), used


def _reads(node: NodeProto) -> list[str]:
    """With what its branches and loops take from outside."""
    names = list(node.input)
    for body in bodies(node):
        own = {x.name for x in (*body.input, *body.initializer)}
        own |= {y for inner in body.node for y in inner.output}
        read = [*(x for inner in body.node for x in _reads(inner)), *(y.name for y in body.output)]
        names += [name for name in read if name not in own]
    return names


def _taken_apart(model: ModelProto, file: ModelFile) -> Draft:
    graph, nodes = model.graph, []
    tensors = {x.name: x for x in graph.initializer}
    inputs = [x for x in graph.input if x.name not in tensors]
    for node in graph.node:
        is_constant = kind(node) == "Constant" and node.attribute[0].name == "value"
        if is_constant and node.output[0] not in [y.name for y in graph.output]:
            tensors[node.output[0]] = node.attribute[0].t
        else:
            nodes.append(node)
    for node in walk(nodes):
        node.ClearField("doc_string")  # exporters keep stack traces there
        inner = [x for body in bodies(node) for x in body.initializer]
        for tensor in (*inner, *(x.t for x in node.attribute if x.HasField("t"))):
            _inline(tensor, file)
    floats, others = {}, []
    for name, tensor in tensors.items():
        tensor.name = name
        if tensor.data_type != TensorProto.FLOAT:
            others.append(_inline(tensor, file))
        elif tensor.data_location == TensorProto.EXTERNAL:
            floats[name] = _side_bytes(tensor, file).view(np.float32).reshape(tensor.dims)
        else:
            floats[name] = numpy_helper.to_array(tensor)
    bare = helper.make_graph([], graph.name or "model", inputs, graph.output, others)
    bare.sparse_initializer.extend(graph.sparse_initializer)
    fields = {field.name: value for field, value in model.ListFields()} | {"graph": bare}
    # Copies, since any part of a message keeps all of it in memory.
    copies = [NodeProto.FromString(node.SerializeToString()) for node in nodes]
    return Draft(ModelProto(**fields), copies, floats)


def _inline(tensor: TensorProto, file: ModelFile) -> TensorProto:
    if tensor.data_location == TensorProto.EXTERNAL:
        tensor.raw_data = _side_bytes(tensor, file).tobytes()
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return tensor


def _side_bytes(tensor: TensorProto, file: ModelFile) -> Array:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    whole = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    start, size = int(fields.get("offset", 0)), int(fields.get("length", whole))
    stored = file.side_file(fields.get("location", "")).constant(start, np.dtype("u1"), (size,))
    assert stored.constant
    return stored.constant.read()

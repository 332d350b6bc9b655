"""The converted model's inputs and outputs, and the model around its nodes."""

from collections.abc import Sequence

import onnx
from onnx import helper

from ferrule.convert.tracing import Traced, symbol_name, varies
from ferrule.convert.writer import Writer, declare
from ferrule.formats import TensorInfo
from ferrule.graph import Sym, Value


def output_names(traced: Traced, outputs: Sequence[TensorInfo]) -> list[str]:
    """A signature may give an output the name of an input. In ONNX a name is one tensor."""
    inputs = {x.name: x for x in traced.graph.inputs}
    fresh = Writer({}, [*inputs, *(info.name for info in outputs)]).fresh
    return [
        info.name if inputs.get(info.name, y) is y else fresh(f"{info.name}_out")
        for info, y in zip(outputs, traced.graph.outputs[-len(outputs) :], strict=True)
    ]


def fixed_sizes(traced: Traced, inputs: Sequence[TensorInfo]) -> dict[str, int]:
    return {
        symbol_name(info, axis): dim
        for info, x in zip(inputs, traced.graph.inputs, strict=True)
        for axis, dim in enumerate(x.shape)
        if varies(info, axis) and not isinstance(dim, Sym)
    }


def make_model(
    traced: Traced, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
) -> onnx.ModelProto:
    graph, names = traced.graph, output_names(traced, outputs)
    writer = Writer(traced.places, [*(x.name for x in graph.inputs), *names])
    writer.names.update({x: x.name for x in graph.inputs})
    writer.write(graph, names)
    labels: dict[str, str] = {}  # by formula

    def labelled(name: str, info: TensorInfo, x: Value) -> onnx.ValueInfoProto:
        """A size keeps its name. One that has none takes that of an equal size, or a new one."""
        declared = info.shape if info.shape and len(info.shape) == x.rank else ["?"] * x.rank
        found = []
        for axis, (dim, own) in enumerate(zip(x.shape, declared, strict=True)):
            is_named = isinstance(own, str) and own != "?"
            first = labels.setdefault(repr(dim), str(own) if is_named else f"{name}_{axis}")
            found.append(str(own) if is_named else first)
        return declare(name, x, found)

    taken = [labelled(x.name, info, x) for info, x in zip(inputs, graph.inputs, strict=True)]
    given = {y.name: y for y in map(labelled, names, outputs, graph.outputs[-len(names) :])}
    return helper.make_model_gen_version(
        helper.make_graph(writer.nodes, "main", taken, list(given.values()), writer.initializers),
        opset_imports=[helper.make_opsetid("", writer.opset)],
        producer_name="ferrule",
    )

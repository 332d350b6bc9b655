"""The rewrites that turn a graph of primitives into one of ONNX operators, in order."""

from ferrule import ops
from ferrule.convert import layers, quantized, table
from ferrule.convert.expansions import expand
from ferrule.convert.joining import join_neighbors
from ferrule.graph import Graph, Node, Value, apply_many, same
from ferrule.ops.control import Control
from ferrule.ops.movement import Concat
from ferrule.ops.views import Transpose, ViewOp
from ferrule.passes.layout import sink_transpose
from ferrule.passes.simplify import fold_padding


def lower(graph: Graph) -> Graph:
    """The result holds only `Operator` nodes and control flow."""
    for rule in (
        quantized.expand_others,
        quantized.drop_clamp,
        fold_padding,
        layers.average_pool,
        layers.layer,
        table.suppression,
    ):
        graph = graph.rewrite(rule)
    while (expanded := graph.rewrite(expand)).outputs != graph.outputs:
        graph = expanded
    # Each layer now lies between transposes from and to channels-last, which meet and cancel.
    graph = join_neighbors(graph.rewrite(sink_transpose).rewrite(quantized.view_integers))
    for rule in (_idle_transpose, quantized.view_integers):
        graph = graph.rewrite(rule)
    graph = graph.rewrite(_bodies).rewrite(layers.hide_scales).rewrite(table.operator_for)
    return quantized.unfold_weights(graph)


def keep_small_scores(graph: Graph) -> Graph:
    """Spell out each sigmoid that is an output: ONNX Runtime's own has no digits below 1e-7."""
    last, waiting = set[Value](), list(graph.outputs)
    while waiting:
        if (x := waiting.pop()) not in last:
            last.add(x)
            waiting += x.operands if isinstance(x.op, ViewOp | Concat) else ()

    def rule(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        is_score = node.op.name == "sigmoid" and node.output in last
        return 1 / (1 + ops.exp(-inputs[0])) if is_score and inputs[0].dtype.itemsize > 2 else None

    return graph.rewrite(rule)


def _idle_transpose(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """One that moves only axes of size 1 is a reshape, and merges with others."""
    if not isinstance(node.op, Transpose):
        return None
    moved = [axis for axis in node.op.perm if not same(inputs[0].shape[axis], 1)]
    return ops.reshape(inputs[0], node.output.shape) if moved == sorted(moved) else None


def _bodies(node: Node, inputs: tuple[Value, ...]) -> tuple[Value, ...] | None:
    return apply_many(node.op.with_bodies(lower), *inputs) if isinstance(node.op, Control) else None

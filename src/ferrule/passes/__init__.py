"""The optimiser: rewrites that keep a graph's meaning and leave it ready for kernels."""

from ferrule.codegen import Target
from ferrule.graph import Graph, Node, Value, apply_many
from ferrule.ops.control import Control
from ferrule.passes import lower, simplify
from ferrule.passes.fuse import fuse
from ferrule.passes.integers import narrow_product
from ferrule.passes.layout import sink_reshapes, sink_transpose
from ferrule.passes.rescaling import simplify_rescales


def optimize(graph: Graph, target: Target) -> Graph:
    """The result holds only views, concats, pads, control flow and `Fused` nodes."""

    def optimize_body(node: Node, inputs: tuple[Value, ...]) -> tuple[Value, ...] | None:
        if not isinstance(node.op, Control):
            return None
        return apply_many(node.op.with_bodies(lambda body: optimize(body, target)), *inputs)

    passes = [
        lambda g: g.rewrite(sink_transpose),
        lambda g: g.rewrite(simplify.fold_beta).rewrite(simplify.expand_power),
        lambda g: g.rewrite(lower.reshape_convolution),
        lambda g: g.rewrite(simplify.fold_padding),
        lambda g: g.rewrite(lambda node, inputs: narrow_product(node, inputs, target)),
        simplify_rescales,
        lambda g: g.rewrite(lower.pointwise_convolution).rewrite(lower.expose_padding),
        lambda g: g.rewrite(lower.widen_half),
        sink_reshapes,
        lambda g: g.rewrite(optimize_body),
        fuse,
    ]
    for run in passes:
        graph = run(graph)
        graph.verify()
    return graph

"""Kernels made only of pointwise nodes and reductions: copies, activations, softmax, the norms."""

from ferrule.graph import Graph, Value, size_of
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.layout import last_run
from ferrule.kernels.pointwise import FusedBody, cost_of
from ferrule.kernels.rows import Rows
from ferrule.kernels.softmax import expand_softmax
from ferrule.kernels.transpose import Transposing
from ferrule.ops.reductions import Reduce

LONG_BODY = 24  # instructions. Two vectors at a time hide the latency of so long a chain.


def emit_loops(k: Kernel, graph: Graph, result: Value) -> None:
    graph = graph.rewrite(expand_softmax)
    reductions = [node for node in graph.nodes if isinstance(node.op, Reduce)]
    body = FusedBody(
        k, graph, result, reductions[0].inputs[0].shape if reductions else result.shape
    )
    body.add_operands(list(graph.readers))
    lanes = min(k.lanes(x.dtype) for x in graph.readers if not x.constant or x in graph.outputs)
    if reductions:
        Rows(k, body, reductions, lanes).emit()
        return

    if transposing := Transposing.of(k, body, lanes):
        transposing.emit()
        return

    if cost_of(graph.nodes) >= LONG_BODY and 1 < k.target.lanes < 16:
        lanes *= 2
    axes = range(len(body.shape))
    inner = last_run(body.layouts, axes)
    outer = axes[: len(axes) - len(inner)]
    body.group(outer, inner)
    rows, count = (size_of(body.shape[axis] for axis in group) for group in (outer, inner))
    for (row,), start, span in k.vector_tasks((rows,), count, lanes, cost=cost_of(graph.nodes)):
        at = (row, start)
        body.result.store(at, span, body.compute(graph.outputs[0], at, span, {}))

"""Kernels made only of pointwise nodes and reductions: copies, activations, softmax, the norms."""

from ferrule import ops
from ferrule.graph import Graph, Node, Value, size_of
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.layout import last_run
from ferrule.kernels.pointwise import Body, cost_of
from ferrule.kernels.rows import Rows
from ferrule.kernels.transpose import Transposing
from ferrule.ops.reductions import Reduce, Softmax


def emit_loops(k: Kernel, graph: Graph, result: Value) -> None:
    graph = graph.rewrite(_expand_softmax)
    reductions = [node for node in graph.nodes if isinstance(node.op, Reduce)]
    body = Body(k, graph, result, reductions[0].inputs[0].shape if reductions else result.shape)
    body.add_operands(list(graph.readers))
    lanes = min(k.lanes(x.dtype) for x in graph.readers if x.data is None or x in graph.outputs)
    if reductions:
        Rows(k, body, reductions, lanes).emit()
        return

    if transposing := Transposing.of(k, body, lanes):
        transposing.emit()
        return

    axes = range(len(body.shape))
    inner = last_run(body.layouts, axes)
    outer = axes[: len(axes) - len(inner)]
    body.group(outer, inner)
    rows, count = (size_of(body.shape[axis] for axis in group) for group in (outer, inner))
    for (row,), start, span in k.vector_tasks((rows,), count, lanes, cost=cost_of(graph.nodes)):
        at = (row, start)
        body.result.store(at, span, body.compute(graph.outputs[0], at, span, {}))


def _expand_softmax(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    if not isinstance(op := node.op, Softmax):
        return None
    (x,) = inputs
    # Subtracting before scaling keeps the small differences between large logits exact.
    shifted = (x - ops.reduce("min" if op.beta < 0 else "max", x, op.axis, True)) * op.beta
    powers = ops.exp(shifted)
    if not op.log:
        return powers * (1 / ops.reduce("add", powers, op.axis, True))
    # The largest term is exactly 1. Summed apart from the rest, it does not swallow small ones.
    is_top = ops.equal(shifted, 0)
    rest = ops.reduce("add", ops.where(is_top, 0, powers), op.axis, True)
    tops = ops.reduce("add", ops.cast(is_top, x.dtype), op.axis, True)
    return shifted - ops.log1p(rest + (tops - 1))

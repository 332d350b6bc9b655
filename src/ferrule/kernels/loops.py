"""Kernels made only of pointwise nodes and reductions: copies, activations, softmax, the norms.

All reductions in a kernel share their axes, so the tensor is a set of independent rows. Each row
takes one sweep for each round of reductions that depend on one another, and a last sweep to write
the result. When the last axis is reduced, vectors run along the row; otherwise each lane has a row
of its own.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ferrule import ops
from ferrule.codegen import Index, Pointer, Span, Variable, Vec
from ferrule.graph import Dim, Graph, Node, Value, ceil_div, same, size_of
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.layout import last_run
from ferrule.kernels.pointwise import EMITTERS, Body, cost_of
from ferrule.ops.reductions import Reduce, Softmax, identity

# A lane adds up at most this many float32 in float32. Longer sums would drift, so they use float64.
SHORT_SUM = 512


def emit_loops(k: Kernel, graph: Graph, result: Value) -> None:
    graph = graph.rewrite(_expand_softmax)
    reductions = [node for node in graph.nodes if isinstance(node.op, Reduce)]
    body = Body(k, graph, result, reductions[0].inputs[0].shape if reductions else result.shape)
    body.add_operands(list(graph.readers))
    lanes = min(k.lanes(x.dtype) for x in graph.readers if x.data is None or x in graph.outputs)
    if reductions:
        Rows(k, body, reductions, lanes).emit()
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


class Rows:
    def __init__(self, k: Kernel, body: Body, reductions: Sequence[Node], lanes: int) -> None:
        self.k, self.body, self.lanes = k, body, lanes
        self.reduced = reduced = _op(reductions[0]).axes
        axes = [axis for axis, dim in enumerate(body.shape) if not same(dim, 1)]
        self.along = axes[-1] in reduced  # whether vectors run along the row
        inner = last_run(body.layouts, [axis for axis in axes if (axis in reduced) == self.along])
        kept = [axis for axis in axes if axis not in reduced and axis not in inner]
        swept = [axis for axis in axes if axis in reduced and axis not in inner]
        body.group(kept, swept, inner)
        self.kept, self.swept, self.inner = (
            size_of(body.shape[axis] for axis in group) for group in (kept, swept, inner)
        )
        self.steps: Dim = self.swept * (ceil_div(self.inner, lanes) if self.along else 1)

        self.rounds: dict[Value, int] = {}  # how many sweeps come before a value can be known
        for node in body.graph.nodes:
            before = max(self.rounds.get(x, 0) for x in node.inputs)
            self.rounds[node.output] = before + isinstance(node.op, Reduce)
        self.reductions = reductions
        self.saved: dict[Value, Pointer] = {}

    def emit(self) -> None:
        k, cost = self.k, self.steps * cost_of(self.body.graph.nodes)
        if self.along:
            for (row,) in k.tasks(self.kept, work=self.kept * cost):
                self._row(row, 0, Span(self.lanes))
            return
        tasks = k.vector_tasks((self.kept,), self.inner, self.lanes, cost=cost, chunk=1)
        for (row,), start, span in tasks:
            self._row(row, start, span)

    def _row(self, row: Index, start: Index, span: Span) -> None:
        body, (output,) = self.body, self.body.graph.outputs
        here, row_span = (row, 0, start), Span(self.lanes, 1) if self.along else span
        known: dict[Value, Vec] = {}  # what holds for the whole row
        ready: list[Value] = []  # what earlier sweeps saved
        for done in range(self.rounds[output]):
            nodes = [node for node in self.reductions if self.rounds[node.output] == done + 1]
            totals = [self._start(node) for node in nodes]
            for at, part, step in self._sweep(row, start, span):
                values = known | {x: (self.saved[x] + step).load(Span(self.lanes)) for x in ready}
                for node, total in zip(nodes, totals, strict=True):
                    term = body.compute(node.inputs[0], at, part, values)
                    self._accumulate(_op(node), total, term, part)
                worth = [x for x in self._worth_saving(set(values), nodes) if x not in ready]
                for x in worth:
                    (self._slot(x) + step).store(values[x], Span(self.lanes))
            ready += worth
            for node, total in zip(nodes, totals, strict=True):
                known[node.output] = self._finish(node, total.value)
            for x, rounds in self.rounds.items():
                if rounds <= done + 1 and self._per_row(x):
                    body.compute(x, here, row_span, known)

        if self._per_row(output):
            body.result.store(here, row_span, known[output])
            return
        for at, part, step in self._sweep(row, start, span):
            values = known | {x: (self.saved[x] + step).load(Span(self.lanes)) for x in ready}
            body.result.store(at, part, body.compute(output, at, part, values))

    def _sweep(
        self, row: Index, start: Index, span: Span
    ) -> Iterator[tuple[Sequence[Index], Span, Index]]:
        """Each vector of a row: its coordinates, its span, and its place among saved values."""
        k = self.k
        for i in k.loop(k.dim(self.swept)):
            if self.along:
                padded = k.dim(ceil_div(self.inner, self.lanes) * self.lanes)
                for column, part in k.vectors(k.dim(self.inner), self.lanes):
                    yield (row, i, column), part, i * padded + column
            else:
                yield (row, i, start), span, i * self.lanes

    def _per_row(self, x: Value) -> bool:
        return all(same(x.shape[axis], 1) for axis in self.reduced)

    def _start(self, node: Node) -> Variable:
        function, dtype = _op(node).function, node.output.dtype
        short = isinstance(self.steps, int) and self.steps <= SHORT_SUM
        wide = np.float64 if function == "add" and dtype.kind == "f" and not short else dtype
        return Variable(self.k.constant(identity(function, dtype), wide, self.lanes))

    def _accumulate(self, op: Reduce, total: Variable, x: Vec, span: Span) -> None:
        x = span.blend(x, identity(op.function, x.dtype)) if self.along else x
        total.value = EMITTERS[op.function](total.value, x.to(total.value.dtype))

    def _finish(self, node: Node, total: Vec) -> Vec:
        total = total.fold(EMITTERS[_op(node).function]) if self.along else total
        return total.to(node.output.dtype).splat(self.lanes)

    def _worth_saving(self, computed: set[Value], reduced: Sequence[Node]) -> list[Value]:
        """What this sweep computed and a later one reads."""
        readers, done = self.body.graph.readers, computed | {node.output for node in reduced}
        fresh = (x for x in self.rounds if x in computed and not self._per_row(x))
        return [x for x in fresh if any(node and node.output not in done for node in readers[x])]

    def _slot(self, x: Value) -> Pointer:
        if x not in self.saved:
            self.saved[x] = self.k.scratch(x.dtype, self.steps * self.lanes)
        return self.saved[x]


def _op(node: Node) -> Reduce:
    assert isinstance(node.op, Reduce)
    return node.op

"""Turning an optimised graph into steps on views of memory.

Working backwards first, a value may get a home: its part of a concat or a padded tensor, or the
caller's output array, seen through any reshapes and transposes. Its producer writes straight there.
Working forwards, views become strides, and a copy is made only where neither of these works.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from ferrule.codegen import Target
from ferrule.compiler.steps import Branch, Fill, Launch, Loop, Read, Repeat, Step
from ferrule.compiler.updates import updates
from ferrule.compiler.views import View
from ferrule.errors import compiling
from ferrule.graph import Graph, Node, Scope, Value, placeholder, same
from ferrule.graph.graph import describe
from ferrule.kernels import Algorithm, Layout, select
from ferrule.ops.caches import Extend
from ferrule.ops.control import Control, If, Scan
from ferrule.ops.known import Measure
from ferrule.ops.movement import Concat, Pad, Reserve
from ferrule.ops.regions import Fused, extract
from ferrule.ops.views import Reshape, Transpose


def schedule(graph: Graph, target: Target, scope: Scope) -> list[Step]:
    tensors = [View.new(x.type, slot) for slot, x in enumerate(graph.inputs + graph.outputs)]
    count = len(graph.inputs)
    return _Scheduler(graph, target, scope, tensors[:count], tensors[count:]).run()


class _Scheduler:
    def __init__(
        self,
        graph: Graph,
        target: Target,
        scope: Scope,
        inputs: Sequence[View],
        outputs: Sequence[View],
    ) -> None:
        self.graph, self.target, self.scope, self.outputs = graph, target, scope, outputs
        self.views = dict(zip(graph.inputs, inputs, strict=True))
        self.homes: dict[Value, View] = {}
        self.parts: dict[Node, list[View]] = {}  # where a node wants each of its inputs
        self.steps: list[Step] = []

    def run(self) -> list[Step]:
        for x, home in zip(self.graph.outputs, self.outputs, strict=True):
            self.homes.setdefault(x, home)
        # A place may depend on a measured size, so what is computed before that cannot go there.
        nodes = self.graph.nodes
        counts = accumulate(isinstance(node.op, Measure) for node in nodes)
        measured = dict(zip(nodes, counts, strict=True))
        for node in reversed(nodes):
            if parts := self._parts(node):
                self.parts[node] = parts
                for x, home in zip(node.inputs, parts, strict=False):
                    if x.node and measured[x.node] == measured[node]:
                        self.homes.setdefault(x, home)
        for node in self.graph.nodes:
            with compiling(partial(describe, node.sources)):
                self._schedule(node)
        for x, home in zip(self.graph.outputs, self.outputs, strict=True):
            self._copy(self._view(x), home, x.node.sources if x.node else ())
        return self.steps

    def _home(self, x: Value) -> View:
        return self.homes.setdefault(x, View.new(x.type))

    def _parts(self, node: Node) -> list[View]:
        op, y = node.op, node.outputs[0]
        if isinstance(op, Concat):
            counts = [x.shape[op.axis] for x in node.inputs]
            places = zip(accumulate(counts, initial=0), counts, strict=False)
            return [self._home(y).part(op.axis, start, count) for start, count in places]
        if isinstance(op, Pad):
            inside = self._home(y)
            for axis, (before, _) in enumerate(op.pads):
                inside = inside.part(axis, before, node.inputs[0].shape[axis])
            return [inside]
        if isinstance(op, Extend):
            (new, caches), tokens = node.inputs, y.shape[2]
            self.homes[y] = self.views[caches].entry(op.index).part(2, 0, tokens)
            return [self.homes[y].part(2, op.start, new.shape[2])]
        if isinstance(op, Reserve):
            return [self._home(y).corner(node.inputs[0].shape)]
        part = None
        if isinstance(op, Reshape) and (y in self.homes or _needs_copy(op, node.inputs[0])):
            part = self._home(y).through(Reshape(node.inputs[0].shape))
        elif isinstance(op, Transpose) and y in self.homes:
            part = self.homes[y].through(Transpose(op.inverse))
            part = part if part and part.layout.has_dense_rows else None
        return [part] if part else []

    def _schedule(self, node: Node) -> None:
        op, y = node.op, node.outputs[0]
        if isinstance(op, Control):
            inputs = [self._view(x) for x in node.inputs]
            self.views.update({result: self._home(result) for result in node.outputs})
            control = self._branch if isinstance(op, If) else self._loop
            self.steps.append(control(node, op, inputs, [self.views[y] for y in node.outputs]))
        elif isinstance(op, Measure):
            self.views[y] = self._view(node.inputs[0])
            self.steps.append(Read(op.symbols, self.views[y]))
        elif same(y.size, 0):
            self.views[y] = self._home(y)
        elif node in self.parts:
            for x, part in zip(node.inputs, self.parts[node], strict=False):
                self._copy(self._view(x), part, node.sources)
            self.views[y] = self.homes[y]
            if isinstance(op, Pad):
                self._margins(node)
        elif isinstance(op, Fused):
            algorithm, pairs = (
                select(op, self.target),
                zip(node.inputs, op.body.inputs, strict=True),
            )
            inputs = [self._operand(x, inner, node, algorithm) for x, inner in pairs]
            self.views[y] = self._home(y)
            self.steps.append(Launch(op, algorithm, inputs, self.views[y], node.sources))
        else:
            (x,) = node.inputs
            view = self._view(x).through(op) or self._copied(x, node).through(op)
            assert view
            self.views[y] = view

    def _view(self, x: Value) -> View:
        if x not in self.views:
            self.views[x] = View.new(x.type, constant=x.constant)
            if x.sizes is not None:
                self.steps.append(Fill(x.sizes.ravel().tolist(), self.views[x]))
        return self.views[x]

    def _operand(self, x: Value, inner: Value, reader: Node, algorithm: Algorithm) -> View:
        view = self._view(x)
        needs_copy = (
            (inner in algorithm.contiguous and not view.layout.has_dense_rows)
            or (inner in algorithm.dense_pixels and not same(view.layout.strides[-2], x.shape[-1]))
            # Scratch memory follows the arena, so there is always something past a buffer in it.
            or (inner in algorithm.overread and not view.buffer.in_arena)
        )
        return self._copied(x, reader) if needs_copy else view

    def _launch(
        self, op: Fused, inputs: list[View], output: View, sources: tuple[str, ...]
    ) -> None:
        """For a kernel that takes any strides."""
        self.steps.append(Launch(op, select(op, self.target), inputs, output, sources))

    def _margins(self, node: Node) -> None:
        body, inputs = extract([node], node.outputs)
        views = [self._view(x) for x in inputs]
        self._launch(Fused(body), views, self.views[node.output], node.sources)

    def _copied(self, x: Value, reader: Node) -> View:
        """Give `x` a dense buffer of its own, from here on."""
        copy = View.new(x.type)
        self._copy(self._view(x), copy, reader.sources)
        self.views[x] = copy
        return copy

    def _copy(self, source: View, destination: View, sources: tuple[str, ...]) -> None:
        if not source.coincides(destination) and not same(destination.type.size, 0):
            x = placeholder(*destination.type)
            self._launch(Fused(Graph([x], [x])), [source], destination, sources)

    def _branch(self, node: Node, op: Control, inputs: list[View], results: list[View]) -> Step:
        end = 1 + len(op.bodies[0].inputs)
        sides = zip(op.bodies, (inputs[1:end], inputs[end:]), strict=True)
        bodies = [
            _Scheduler(body, self.target, self.scope, seen, results).run() for body, seen in sides
        ]
        return Branch(bodies, inputs[0])

    def _loop(self, node: Node, op: Control, inputs: list[View], results: list[View]) -> Step:
        """The states live in the loop's results."""
        count, sequences = (op.states, op.sequences) if isinstance(op, Scan) else (len(results), 0)
        states, stacks, end = results[:count], results[count:], count + sequences
        for first, state in zip(inputs, states, strict=False):
            self._copy(first, state, node.sources)

        counter = f"iteration{len(self.scope.examples)}.0"
        t, (graph,) = self.scope.symbol(counter, 0), op.bodies
        seen = states + [sequence.entry(t) for sequence in inputs[count:end]] + inputs[end:]
        # What changes goes aside first, since the body may read a state after it writes one.
        changes = list(updates(graph, seen, states))
        asides = [
            [change.place if change.is_append else View.new(x.type) for x in change.operands]
            for change in changes
        ]
        outputs = [x for change in changes for x in change.operands] + [*graph.outputs[count:]]
        homes = [view for views in asides for view in views] + [s.entry(t) for s in stacks]
        body = _Scheduler(
            Graph(graph.inputs, outputs, graph.measures), self.target, self.scope, seen, homes
        )
        body.run()
        for (place, _, scatter, _), views in zip(changes, asides, strict=True):
            if scatter:
                assert isinstance(scatter.op, Fused)
                body._launch(scatter.op, [place, *views], place, scatter.sources)
            else:
                body._copy(views[0], place, node.sources)
        if sequences:
            return Loop([body.steps], counter, inputs[count].layout.shape[0])
        return Repeat([body.steps], states[0])


def _needs_copy(op: Reshape, x: Value) -> bool:
    """Whether this is a reshape of a transpose that no strides can describe."""
    if not isinstance(x.op, Transpose):
        return False
    return Layout.dense(x.operands[0].shape).transposed(x.op.perm).reshaped(op.shape) is None

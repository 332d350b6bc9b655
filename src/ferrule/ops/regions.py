"""Primitives that hold a graph of their own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ferrule.graph import Array, Graph, Node, Op, Type, Value, apply_many, origin, placeholder
from ferrule.ops.checks import expect
from ferrule.ops.elementwise import Pointwise
from ferrule.ops.reductions import Reduce, Softmax


@dataclass(frozen=True)
class Fused(Op):
    """Nodes that run as one kernel: pointwise ones around reductions, or after one other node."""

    body: Graph = field(repr=False)

    @property
    def name(self) -> str:
        return "+".join(node.op.name for node in self.body.nodes)

    @property
    def anchor(self) -> Node | None:
        """The node, if any, whose kernel runs the others as its epilogue."""
        loops = (Pointwise, Reduce, Softmax)
        return next((node for node in self.body.nodes if not isinstance(node.op, loops)), None)

    def infer(self, *inputs: Value) -> list[Type]:
        return [x.type for x in self.body.outputs]

    def evaluate(self, *inputs: Array) -> list[Array]:
        return self.body.evaluate(inputs)


@dataclass(frozen=True)
class Scan(Op):
    """Runs `body` once for each entry of the sequences' first axis.

    Inputs are the first states, the sequences, then values that every step sees unchanged.
    The body returns the next states, then entries, which the scan stacks on a new first axis.
    """

    body: Graph = field(repr=False)
    states: int
    sequences: int

    def infer(self, *inputs: Value) -> list[Type]:
        lengths = [x.shape[0] for x in inputs[self.states : self.states + self.sequences]]
        expect(all(n == lengths[0] for n in lengths), f"sequences differ in length: {lengths}")
        for first, after in zip(inputs[: self.states], self.body.outputs, strict=False):
            expect(first.type == after.type, f"a state of {first.type} turns into {after.type}")
        stacked = [Type(x.dtype, (lengths[0], *x.shape)) for x in self.body.outputs[self.states :]]
        return [x.type for x in inputs[: self.states]] + stacked

    def evaluate(self, *inputs: Array) -> list[Array]:
        end = self.states + self.sequences
        states, sequences, fixed = inputs[: self.states], inputs[self.states : end], inputs[end:]
        length, entries = len(sequences[0]), self.body.outputs[self.states :]
        stacks = [np.empty((length, *x.shape), x.dtype) for x in entries]
        for t in range(length):
            results = self.body.evaluate([*states, *(x[t, ...] for x in sequences), *fixed])
            states = tuple(results[: self.states])
            for stack, entry in zip(stacks, results[self.states :], strict=True):
                stack[t] = entry
        return [*states, *stacks]


Step = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]


def scan(
    step: Step, states: Sequence[Value], sequences: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """Loop `step(states, entries) -> (states, entries)` over the sequences' first axis.

    Returns the last states and the stacked entries. `step` may use any value around it; what
    does not depend on its arguments is computed once, outside the loop.
    """
    expect(sequences and all(x.rank for x in sequences), "a scan needs a sequence")
    carried = [placeholder(*x.type) for x in states]
    entries = [placeholder(x.dtype, x.shape[1:]) for x in sequences]
    next_states, results = step(carried, entries)
    traced = Graph((), [*next_states, *results])

    varying, nodes = set(carried + entries), []
    for node in traced.nodes:
        if varying.intersection(node.inputs):
            varying.update(node.outputs)
            nodes.append(node)
    body, captured = extract(nodes, traced.outputs, carried + entries)
    op = Scan(body, len(states), len(sequences))
    outputs = list(apply_many(op, *states, *sequences, *captured))
    return outputs[: len(states)], outputs[len(states) :]


def extract(
    nodes: Sequence[Node], outputs: Sequence[Value], inputs: Sequence[Value] = ()
) -> tuple[Graph, list[Value]]:
    """Copy `nodes` into a graph of their own, and list the outer values that they read.

    Those become its last inputs. Constants stay constants, for kernels to pack or compile in.
    """
    inner = {x: x for x in inputs}
    captured: list[Value] = []

    def inside(x: Value) -> Value:
        if x not in inner and x.data is None:
            captured.append(x)
            inner[x] = placeholder(*x.type)
        return inner.get(x, x)

    for node in nodes:
        with origin(*node.sources):
            copies = apply_many(node.op, *map(inside, node.inputs))
        inner.update(zip(node.outputs, copies, strict=True))
    results = [inside(x) for x in outputs]
    return Graph([*inputs, *(inner[x] for x in captured)], results), captured

"""Branches and loops, whose bodies are graphs. `flow.py` builds them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ferrule.graph import Array, Fusion, Graph, Halves, Node, Op, Type, Value
from ferrule.ops.checks import expect


@dataclass(frozen=True)
class Control(Op):
    bodies: tuple[Graph, ...] = field(repr=False)
    folds = False  # a loop need not end
    fusion, halves, can_fail = Fusion.NONE, Halves.KEEPS, True

    def with_bodies(self, change: Callable[[Graph], Graph]) -> Self:
        return replace(self, bodies=tuple(map(change, self.bodies)))


@dataclass(frozen=True)
class If(Control):
    """Inputs are the condition, then the first body's inputs, then the second's."""

    def infer(self, *inputs: Value) -> list[Type]:
        first, second = ([x.type for x in body.outputs] for body in self.bodies)
        expect(first == second, "the branches give different types or shapes")
        return first

    def evaluate(self, *inputs: Array) -> list[Array]:
        (first, second), end = self.bodies, 1 + len(self.bodies[0].inputs)
        return first.evaluate(inputs[1:end]) if inputs[0] else second.evaluate(inputs[end:])


@dataclass(frozen=True)
class While(Control):
    """Runs its body for as long as the first state, a boolean, is true.

    Inputs are the first states, then values that every iteration sees unchanged.
    """

    def infer(self, *inputs: Value) -> list[Type]:
        return _state_types(inputs, self.bodies[0].outputs)

    def evaluate(self, *inputs: Array) -> list[Array]:
        (body,) = self.bodies
        states, fixed = list(inputs[: len(body.outputs)]), inputs[len(body.outputs) :]
        while states[0]:
            states = body.evaluate([*states, *fixed])
        return states


@dataclass(frozen=True)
class Scan(Control):
    """Runs its body once for each entry of the sequences' first axis.

    Inputs are the first states, the sequences, then values that every step sees unchanged.
    The body returns the next states, then entries, which the scan stacks on a new first axis.
    """

    states: int
    sequences: int

    def infer(self, *inputs: Value) -> list[Type]:
        lengths = [x.shape[0] for x in inputs[self.states : self.states + self.sequences]]
        expect(all(n == lengths[0] for n in lengths), f"sequences differ in length: {lengths}")
        results = self.bodies[0].outputs
        stacked = [Type(x.dtype, (lengths[0], *x.shape)) for x in results[self.states :]]
        return _state_types(inputs, results[: self.states]) + stacked

    def evaluate(self, *inputs: Array) -> list[Array]:
        (body,), end = self.bodies, self.states + self.sequences
        states, sequences, fixed = inputs[: self.states], inputs[self.states : end], inputs[end:]
        length = len(sequences[0])
        stacks = [np.empty((length, *x.shape), x.dtype) for x in body.outputs[self.states :]]
        for t in range(length):
            results = body.evaluate([*states, *(x[t, ...] for x in sequences), *fixed])
            states = tuple(results[: self.states])
            for stack, entry in zip(stacks, results[self.states :], strict=True):
                stack[t] = entry
        return [*states, *stacks]


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The graph's nodes, including those inside branches and loops."""
    for node in graph.nodes:
        yield node
        for body in node.op.bodies if isinstance(node.op, Control) else ():
            yield from all_nodes(body)


def _state_types(firsts: Sequence[Value], following: Sequence[Value]) -> list[Type]:
    for first, after in zip(firsts, following, strict=False):
        expect(first.type == after.type, f"a state of {first.type} turns into {after.type}")
    return [x.type for x in firsts[: len(following)]]

"""Branches and loops.

Their bodies are Python functions on values, traced once, which may use any value around them.
Machine code needs the same shapes on every path. Where they differ, `cond` and `while_loop` follow
the path that the call at hand takes instead, and other paths get variants of their own.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ferrule.errors import FerruleError
from ferrule.graph import Array, Graph, Node, Op, Type, Value, apply_many, placeholder
from ferrule.graph.values import next_serial
from ferrule.ops.checks import expect, expect_kind
from ferrule.ops.elementwise import Check
from ferrule.ops.known import NeedsValues, conditionally, contents
from ferrule.ops.movement import Gather
from ferrule.ops.ordering import Scatter
from ferrule.ops.regions import extract
from ferrule.ops.views import reshape

MOST_UNROLLED = 2000  # turns of a loop whose shapes change


@dataclass(frozen=True)
class Control(Op):
    bodies: tuple[Graph, ...] = field(repr=False)
    folds = False  # a loop need not end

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

    Inputs are the first states, then values that every turn sees unchanged.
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
    """Those inside branches and loops too."""
    for node in graph.nodes:
        yield node
        for body in node.op.bodies if isinstance(node.op, Control) else ():
            yield from all_nodes(body)


def _state_types(firsts: Sequence[Value], following: Sequence[Value]) -> list[Type]:
    for first, after in zip(firsts, following, strict=False):
        expect(first.type == after.type, f"a state of {first.type} turns into {after.type}")
    return [x.type for x in firsts[: len(following)]]


Branch = Callable[[], Sequence[Value]]
Test = Callable[[list[Value]], Value]
Turn = Callable[[list[Value]], Sequence[Value]]
Step = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]


def cond(predicate: Value, then: Branch, otherwise: Branch) -> list[Value]:
    """The results of one branch. The other never runs."""
    predicate = _flag(predicate)
    if predicate.data is None:
        try:
            with conditionally():
                (first, a), (second, b) = _trace_branch(then), _trace_branch(otherwise)
            return list(apply_many(If((first, second)), predicate, *a, *b))
        except NeedsValues:
            raise
        except FerruleError:
            pass  # if the fault lies on the path taken, it comes up again
    return list(then() if contents(predicate) else otherwise())


def _trace_branch(branch: Branch) -> tuple[Graph, list[Value]]:
    start = next_serial()
    results = branch()
    return extract([node for node in Graph((), results).nodes if node.serial > start], results)


def while_loop(test: Test, turn: Turn, states: Sequence[Value]) -> list[Value]:
    """`while test(states): states = turn(states)`"""
    states = list(states)
    going = _flag(test(states))
    if going.data is None or going.data:
        try:
            with conditionally():
                return _native_loop(test, turn, going, states)
        except NeedsValues:
            raise
        except FerruleError:
            pass  # if the fault lies on the path taken, it comes up again
    for _ in range(MOST_UNROLLED):
        if not contents(going):
            return states
        states = list(turn(states))
        going = _flag(test(states))
    raise FerruleError(f"a loop whose shapes change may take at most {MOST_UNROLLED} turns")


def _native_loop(test: Test, turn: Turn, going: Value, states: list[Value]) -> list[Value]:
    # Formats pass weights and shapes around a loop as states. Those must stay constants, so a
    # state is carried only once a trace has shown that it changes.
    carried: dict[int, Value] = {}
    start = next_serial()
    while True:
        before = [carried.get(i, x) for i, x in enumerate(states)]
        after = list(turn(before))
        expect(len(after) == len(states), f"{len(states)} states turn into {len(after)}")
        changed = [i for i, x in enumerate(after) if x is not before[i] and i not in carried]
        if not changed:
            break
        carried |= {i: placeholder(*states[i].type) for i in changed}

    results = [_flag(test(after)), *(after[i] for i in carried)]
    body, captured = _loop_body([placeholder(*going.type), *carried.values()], results, start)
    _, *lasts = apply_many(While((body,)), going, *(states[i] for i in carried), *captured)
    finals = dict(zip(carried, lasts, strict=True))
    return [finals.get(i, x) for i, x in enumerate(states)]


def scan(
    step: Step, states: Sequence[Value], sequences: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """Loop `step(states, entries) -> (states, entries)` over the sequences' first axis.

    Returns the last states and the stacked entries.
    """
    expect(sequences and all(x.rank for x in sequences), "a scan needs a sequence")
    carried = [placeholder(*x.type) for x in states]
    entries = [placeholder(x.dtype, x.shape[1:]) for x in sequences]
    start = next_serial()
    following, results = step(carried, entries)
    body, captured = _loop_body(carried + entries, [*following, *results], start)
    op = Scan((body,), len(states), len(sequences))
    outputs = list(apply_many(op, *states, *sequences, *captured))
    return outputs[: len(states)], outputs[len(states) :]


def _loop_body(
    arguments: list[Value], results: list[Value], start: int
) -> tuple[Graph, list[Value]]:
    """What does not depend on the arguments stays outside, and is computed once.

    Nodes made since `start` that can fail stay inside, because the loop may take no turn.
    """
    varying, nodes = set(arguments), list[Node]()
    for node in Graph((), results).nodes:
        can_fail = node.serial > start and isinstance(node.op, Check | Gather | Scatter | Control)
        if can_fail or varying.intersection(node.inputs):
            varying.update(node.outputs)
            nodes.append(node)
    return extract(nodes, results, arguments)


def _flag(x: Value) -> Value:
    expect_kind("a condition", x, "b")
    expect(x.size == 1, f"a condition must be one value, not {list(x.shape)}")
    return reshape(x, ())

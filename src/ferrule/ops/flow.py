"""Building branches and loops.

Their bodies are Python functions on values, traced once, which may use any value around them.
Sizes inside a loop may vary with the turn, and its states may grow. Where machine code cannot serve
every path, `cond` and `while_loop` follow the one that the call at hand takes instead, and other
paths get variants of their own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ferrule.errors import FerruleError
from ferrule.graph import Dim, Graph, Node, Value, apply, apply_many, constant, placeholder
from ferrule.graph.dims import formula_of
from ferrule.graph.formulas import symbols_of
from ferrule.ops.checks import expect, expect_kind
from ferrule.ops.control import Control, If, Scan, While
from ferrule.ops.elementwise import Check, as_type
from ferrule.ops.halves import rounded, widened
from ferrule.ops.known import (
    Body,
    Measure,
    NeedsValues,
    conditionally,
    contents,
    current_trace,
    dims,
)
from ferrule.ops.movement import Gather, Iota, Reserve
from ferrule.ops.ordering import Scatter
from ferrule.ops.regions import extract
from ferrule.ops.views import narrow, reshape

MOST_UNROLLED = 2000  # turns of a loop that cannot be native
TOO_MANY_TURNS = f"a loop that must be unrolled may take at most {MOST_UNROLLED} turns"

Branch = Callable[[], Sequence[Value]]
Test = Callable[[list[Value]], Value]
Turn = Callable[[list[Value]], Sequence[Value]]
Step = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]


def cond(predicate: Value, then: Branch, otherwise: Branch) -> list[Value]:
    """The results of one branch. The other never runs."""
    predicate = _flag(predicate)
    if predicate.data is None:
        try:
            (first, a, dtypes), (second, b, others) = _trace_branch(then), _trace_branch(otherwise)
            expect(dtypes == others, "the branches give different types")
            return list(map(as_type, apply_many(If((first, second)), predicate, *a, *b), dtypes))
        except NeedsValues:
            raise
        except FerruleError:
            pass  # if the fault lies on the path taken, it comes up again
    return list(then() if contents(predicate) else otherwise())


def _trace_branch(branch: Branch) -> tuple[Graph, list[Value], list[np.dtype]]:
    with conditionally() as body:
        given = branch()
        results = [widened(x) for x in given]
    is_local = (_is_local(dim, body) for x in results for dim in x.shape)
    expect(not any(is_local), "the shape of a branch's result depends on data")
    nodes = [node for node in Graph((), results, body.measures).nodes if node.serial > body.start]
    return *_extract(body, nodes, results), [x.dtype for x in given]


def while_loop(test: Test, turn: Turn, states: Sequence[Value]) -> list[Value]:
    """`while test(states): states = turn(states)`"""
    states = [rounded(x) for x in states]
    going = _flag(test(states))
    if going.data is None or going.data:
        try:
            return _native_loop(test, turn, going, states)
        except NeedsValues:
            raise
        except FerruleError:
            pass  # if the fault lies on the path taken, it comes up again
    for _ in range(MOST_UNROLLED):
        if not contents(going):
            return states
        states = [rounded(x) for x in turn(states)]
        going = _flag(test(states))
    raise FerruleError(TOO_MANY_TURNS)


@dataclass
class _Carried:
    """A state that changes. If its shape does too, it is a buffer with room, and its sizes."""

    first: Value
    axes: set[int] = field(default_factory=set)  # those that change size

    def pack(self, x: Value) -> list[Value]:
        sizes = list(enumerate(self.first.shape))
        x = reshape(x, [x.shape[axis] if axis in self.axes else size for axis, size in sizes])
        if not self.axes:
            return [x]
        room = current_trace().room()
        shape = tuple(size + room if axis in self.axes else size for axis, size in sizes)
        lengths = np.array([x.shape[axis] for axis in sorted(self.axes)], object)
        return [apply(Reserve(shape), x), constant(lengths, np.int64)]

    def unpack(self, x: Value, lengths: Value | None = None) -> Value:
        for axis, length in zip(
            sorted(self.axes), [] if lengths is None else dims(lengths), strict=True
        ):
            x = narrow(x, axis, 0, length)
        return x

    def learn(self, after: Value) -> bool:
        """Note the axes that a turn changes. The result says whether any is news."""
        first = self.first
        is_alike = (after.dtype, after.rank) == (first.dtype, first.rank)
        expect(is_alike, f"a state of {first.type} turns into {after.type}")
        steady = set(range(first.rank)) - self.axes
        changed = {axis for axis in sorted(steady) if after.shape[axis] != first.shape[axis]}
        self.axes |= changed
        return bool(changed)


def _native_loop(test: Test, turn: Turn, going: Value, states: list[Value]) -> list[Value]:
    # Formats pass weights and shapes around a loop as states. Those must stay constants, so a
    # state is carried only once a trace has shown that it changes.
    carried: dict[int, _Carried] = {}
    while True:
        firsts = {i: state.pack(state.first) for i, state in carried.items()}
        arguments = {i: [placeholder(*x.type) for x in packed] for i, packed in firsts.items()}
        with conditionally(dict(zip(_joined(arguments), _joined(firsts), strict=True))) as body:
            unpacked = {i: state.unpack(*arguments[i]) for i, state in carried.items()}
            before = [unpacked.get(i, x) for i, x in enumerate(states)]
            after = [rounded(x) for x in turn(before)]
            expect(len(after) == len(states), f"{len(states)} states turn into {len(after)}")
            changed = [i for i, x in enumerate(after) if x is not before[i]]
            carried |= {i: _Carried(states[i]) for i in changed if i not in carried}
            has_news = [carried[i].learn(after[i]) or i not in firsts for i in changed]
            if not any(has_news):
                following = {i: state.pack(after[i]) for i, state in carried.items()}
                results = [_flag(test(after)), *_joined(following)]
                break

    graph, captured = _loop_body(body, [placeholder(*going.type), *_joined(arguments)], results)
    lasts = iter(apply_many(While((graph,)), going, *_joined(firsts), *captured)[1:])
    finals = {i: state.unpack(*[next(lasts) for _ in firsts[i]]) for i, state in carried.items()}
    return [finals.get(i, x) for i, x in enumerate(states)]


def _joined(lists: dict[int, list[Value]]) -> list[Value]:
    return [x for values in lists.values() for x in values]


def scan(
    step: Step, states: Sequence[Value], sequences: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """Loop `step(states, entries) -> (states, entries)` over the sequences' first axis.

    Returns the last states and the stacked entries.
    """
    expect(sequences and all(x.rank for x in sequences), "a scan needs a sequence")
    wide = [widened(x) for x in sequences]
    carried = [placeholder(*x.type) for x in states]
    entries = [placeholder(x.dtype, x.shape[1:]) for x in wide]
    counters = (entry for entry, x in zip(entries, wide, strict=True) if _is_count(x))
    firsts = dict(zip(carried, states, strict=True)) | dict.fromkeys(counters, constant(0, "i8"))
    with conditionally(firsts) as body:
        following, given = step(carried, [*map(as_type, entries, (x.dtype for x in sequences))])
        results = [_settled(x, body) for x in (*following, *map(widened, given))]
    graph, captured = _loop_body(body, carried + entries, results)
    outputs = apply_many(Scan((graph,), len(states), len(wide)), *states, *wide, *captured)
    stacks = map(as_type, outputs[len(states) :], (x.dtype for x in given))
    return list(outputs[: len(states)]), list(stacks)


def _is_count(x: Value) -> bool:
    is_listed = x.data is not None and x.rank == 1 and x.data[:1].tolist() == [0]
    return x.dtype == np.int64 and (is_listed or isinstance(x.op, Iota))


def _settled(x: Value, body: Body) -> Value:
    """With a shape that means something outside the body."""
    return reshape(x, [int(dim) if _is_local(dim, body) else dim for dim in x.shape])


def _is_local(dim: Dim, body: Body) -> bool:
    own = (name for x in body.measures if isinstance(x.op, Measure) for name in x.op.symbols)
    return not symbols_of(formula_of(dim)).isdisjoint(own)


def _loop_body(
    body: Body, arguments: list[Value], results: list[Value]
) -> tuple[Graph, list[Value]]:
    """What does not depend on the arguments stays outside, and is computed once.

    New nodes that can fail stay inside, because the loop may take no turn. So does whatever is
    built after a size is measured, since it may use that.
    """
    measured = min((x.node.serial for x in body.measures if x.node), default=np.inf)
    varying, nodes = set(arguments), list[Node]()
    for node in Graph((), results, body.measures).nodes:
        is_new = node.serial > body.start
        can_fail = is_new and isinstance(node.op, Check | Gather | Scatter | Control)
        if can_fail or node.serial >= measured or varying.intersection(node.inputs):
            varying.update(node.outputs)
            nodes.append(node)
    return _extract(body, nodes, results, arguments)


def _extract(
    body: Body, nodes: list[Node], results: list[Value], arguments: Sequence[Value] = ()
) -> tuple[Graph, list[Value]]:
    has_sizes = bool(body.measures)
    return extract(nodes, results, arguments, keep_sizes=has_sizes, measures=body.measures)


def _flag(x: Value) -> Value:
    expect_kind("a condition", x, "b")
    expect(x.size == 1, f"a condition must be one value, not {list(x.shape)}")
    return reshape(x, ())

"""Building loops.

Their bodies are Python functions on values, which may use any value around them. Sizes inside a
loop may vary between iterations, and its states may grow, as a KV cache does. Where a loop cannot
be compiled as one, `while_loop` unrolls the iterations of the current call, and other calls get
variants of their own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ferrule.errors import FerruleError
from ferrule.graph import (
    Dim,
    Graph,
    Node,
    Shape,
    Value,
    apply_many,
    constant,
    placeholder,
    same,
)
from ferrule.graph.dims import formula_of
from ferrule.graph.formulas import symbols_of
from ferrule.ops.checks import expect, expect_kind
from ferrule.ops.control import Scan, While
from ferrule.ops.draws import at_turn, is_drawing
from ferrule.ops.elementwise import as_type
from ferrule.ops.growing import Blank, ReservedBuffer, differ, filled, stored
from ferrule.ops.halves import rounded, widened
from ferrule.ops.known import (
    Measure,
    NeedsValues,
    TracedBody,
    conditionally,
    current_trace,
    loop_continues,
)
from ferrule.ops.movement import Iota, full, iota
from ferrule.ops.regions import extract
from ferrule.ops.views import reshape

MOST_UNROLLED = 2000  # iterations of a loop that cannot be compiled as one
TOO_MANY_ITERATIONS = f"a loop that must be unrolled may take at most {MOST_UNROLLED} turns"

Test = Callable[[list[Value]], Value]
Iteration = Callable[[list[Value]], Sequence[Value]]
ScanStep = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]


class Attempt:
    """Suppresses a `FerruleError` from building native control flow, so that a fallback runs.

    An error on the path that the call really takes is raised again by the fallback.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, FerruleError) and not isinstance(error, NeedsValues)


def while_loop(test: Test, iterate: Iteration, states: Sequence[Value]) -> list[Value]:
    """`while test(states): states = iterate(states)`"""
    if not is_drawing():
        return _native_or_unrolled(test, iterate, states)

    def counted(states: list[Value]) -> list[Value]:
        with at_turn(states[0]):
            return [states[0] + 1, *iterate(states[1:])]

    return _native_or_unrolled(lambda s: test(s[1:]), counted, [constant(0, "i8"), *states])[1:]


def _native_or_unrolled(test: Test, iterate: Iteration, states: Sequence[Value]) -> list[Value]:
    with Attempt():
        return native_loop(test, iterate, states)
    states = list(map(rounded, states))
    for _ in range(MOST_UNROLLED):
        if not loop_continues(as_flag(test(states))):
            return states
        states = list(map(rounded, iterate(states)))
    raise FerruleError(TOO_MANY_ITERATIONS)


@dataclass
class _Carried:
    """A loop-carried state. One whose shape changes is a buffer with spare room, plus its sizes."""

    first: Value
    axes: set[int] = field(default_factory=set)  # those that change size

    @property
    def buffer(self) -> ReservedBuffer:
        room = current_trace().room() if self.axes else 0
        sizes = enumerate(self.first.shape)
        shape = tuple(size + room if axis in self.axes else size for axis, size in sizes)
        return ReservedBuffer(shape, tuple(sorted(self.axes)))

    def learn(self, after: Value) -> bool:
        """Record the axes whose size an iteration changes. Returns whether any of them is new."""
        first = self.first
        is_alike = (after.dtype, after.rank) == (first.dtype, first.rank)
        expect(is_alike, f"a state of {first.type} turns into {after.type}")
        steady = sorted(set(range(first.rank)) - self.axes)
        changed = {axis for axis in steady if differ(after.shape[axis], first.shape[axis])}
        self.axes |= changed
        return bool(changed)


def native_loop(test: Test, iterate: Iteration, states: Sequence[Value]) -> list[Value]:
    """As `while_loop`, but it fails where that would unroll. States may be `Blank`."""
    states = list(map(stored, states))
    going = as_flag(test(states))
    expect(going.data is None or going.data, "the loop takes no turn")
    # Formats pass weights and shapes around a loop as states. Those must stay constants, so a
    # state is carried only once a trace has shown that it changes.
    carried: dict[int, _Carried] = {}
    while True:
        firsts = {i: state.buffer.pack(state.first) for i, state in carried.items()}
        arguments = {i: [placeholder(*x.type) for x in packed] for i, packed in firsts.items()}
        with conditionally(dict(zip(_joined(arguments), _joined(firsts), strict=True))) as body:
            before = _unpacked(states, carried, _joined(arguments))
            after = list(map(stored, iterate(before)))
            expect(len(after) == len(states), f"{len(states)} states turn into {len(after)}")
            after = list(map(filled, after, before))
            changed = [i for i, x in enumerate(after) if _is_new(x, before[i])]
            new = (i for i in changed if i not in carried)
            carried |= {i: _Carried(_first(states[i], after[i], body)) for i in new}
            has_news = [carried[i].learn(after[i]) or i not in firsts for i in changed]
            if not any(has_news):
                following = {i: state.buffer.pack(after[i]) for i, state in carried.items()}
                results = [as_flag(test(after)), *_joined(following)]
                break

    graph, captured = _loop_body(body, [placeholder(*going.type), *_joined(arguments)], results)
    lasts = apply_many(While((graph,)), going, *_joined(firsts), *captured)
    return _unpacked(states, carried, lasts[1:])


def _is_new(after: Value, before: Value) -> bool:
    if isinstance(after, Blank):  # then `before` is blank too
        expect(same(after.shape, before.shape), "a list with no elements changes its length")
        return False
    return after is not before


def _first(x: Value, after: Value, body: TracedBody) -> Value:
    """A state's first value. A `Blank` becomes zeros with rows like `after`'s, under guards."""
    if not isinstance(x, Blank):
        return x
    return full((x.shape[0], *_settled(after.shape[1:], body)), 0, after.dtype)


def _unpacked(
    states: list[Value], carried: dict[int, _Carried], packed: Sequence[Value]
) -> list[Value]:
    values = iter(packed)
    unpacked = {i: state.buffer.unpack(values) for i, state in carried.items()}
    return [unpacked.get(i, x) for i, x in enumerate(states)]


def _joined(lists: dict[int, list[Value]]) -> list[Value]:
    return [x for values in lists.values() for x in values]


def scan(
    step: ScanStep, states: Sequence[Value], sequences: Sequence[Value]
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
        results = [reshape(x, _settled(x.shape, body)) for x in (*following, *map(widened, given))]
    graph, captured = _loop_body(body, carried + entries, results)
    outputs = apply_many(Scan((graph,), len(states), len(wide)), *states, *wide, *captured)
    stacks = map(as_type, outputs[len(states) :], (x.dtype for x in given))
    return list(outputs[: len(states)]), list(stacks)


def drawing_scan(
    step: ScanStep, states: Sequence[Value], sequences: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """As `scan`, for a step that may draw random numbers."""
    if not (is_drawing() and sequences and sequences[0].rank):
        return scan(step, states, sequences)

    def counted(now: list[Value], entries: list[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        with at_turn(entries[0]):
            return step(now, entries[1:])

    return scan(counted, states, [iota(sequences[0].shape[0]), *sequences])


def _is_count(x: Value) -> bool:
    is_listed = x.rank == 1 and x.data is not None and x.data[:1].tolist() == [0]
    return x.dtype == np.int64 and (is_listed or isinstance(x.op, Iota))


def _settled(shape: Shape, body: TracedBody) -> list[Dim]:
    """The shape with sizes measured inside `body` fixed, so that it is valid outside too."""
    return [int(dim) if is_local(dim, body) else dim for dim in shape]


def is_local(dim: Dim, body: TracedBody) -> bool:
    own = (name for x in body.measures if isinstance(x.op, Measure) for name in x.op.symbols)
    return not symbols_of(formula_of(dim)).isdisjoint(own)


def _loop_body(
    body: TracedBody, arguments: list[Value], results: list[Value]
) -> tuple[Graph, list[Value]]:
    """The body's graph and the outer values that it reads. Loop-invariant nodes are hoisted.

    New nodes that can fail stay inside, because the loop may run zero times. So does whatever is
    built after a size is measured, since it may use that size.
    """
    measured = min((x.node.serial for x in body.measures if x.node), default=np.inf)
    varying, nodes = set(arguments), list[Node]()
    for node in Graph((), results, body.measures).nodes:
        is_new = node.serial > body.start
        can_fail = is_new and node.op.can_fail
        if can_fail or node.serial >= measured or varying.intersection(node.inputs):
            varying.update(node.outputs)
            nodes.append(node)
    return extract_body(body, nodes, results, arguments)


def extract_body(
    body: TracedBody, nodes: list[Node], results: list[Value], arguments: Sequence[Value] = ()
) -> tuple[Graph, list[Value]]:
    has_sizes = bool(body.measures)
    return extract(nodes, results, arguments, keep_sizes=has_sizes, measures=body.measures)


def as_flag(x: Value) -> Value:
    expect_kind("a condition", x, "b")
    expect(x.size == 1, f"a condition must be one value, not {list(x.shape)}")
    return reshape(x, ())

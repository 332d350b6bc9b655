"""Reading a value's contents while the graph is being built, for shapes, axes and branches.

Contents that depend on the call are the business of the `Trace` in effect; `ferrule.variants` has
the policy. Most often they are *measured*: each number becomes a symbol, and the program reads its
real value when it gets there.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from ferrule.errors import FerruleError
from ferrule.graph import Array, Dim, Fusion, Graph, Halves, Op, Scope, Type, Value, hint
from ferrule.graph.formulas import ROOM, Irregular, holds, symbols_of
from ferrule.graph.values import next_serial
from ferrule.ops.checks import expect, expect_kind

MOST_LISTED = 1 << 14


class NeedsValues(FerruleError):
    """The graph depends on the contents of these inputs. Build it again with them as constants."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(f"a shape or a branch depends on the contents of the inputs {names}")
        self.names = names


@dataclass(frozen=True, eq=False)
class Measure(Op):
    """Inside a branch or a loop, gives symbols the values of a list of int64."""

    symbols: tuple[str, ...]
    scope: Scope = field(repr=False)
    fusion, halves, folds = Fusion.NONE, Halves.KEEPS, False

    def infer(self, x: Value) -> Type:
        return x.type

    def evaluate(self, x: Array) -> Array:
        """Only within `Scope.evaluating`."""
        self.scope.examples.update(zip(self.symbols, x.tolist(), strict=True))
        guards = (guard for name in self.symbols for guard in self.scope.checks[name])
        needed = (guard for guard in guards if ROOM not in symbols_of(guard[1]))
        if x.min() < 0 or not all(holds(guard, self.scope.examples) for guard in needed):
            raise Irregular
        return x


@dataclass(frozen=True)
class Measured:
    """A list of int64 outside any loop. Each number is its sign times its symbol."""

    value: Value
    symbols: list[str]
    signs: list[int]
    is_flag: bool  # whether they were booleans
    are_counts: bool = False  # whether no call can make one negative


@dataclass
class TracedBody:
    """A branch or a loop's body, while it is traced."""

    is_loop: bool
    firsts: dict[Value, Value]  # its arguments' values on the first iteration
    start: int = field(default_factory=next_serial)  # its nodes have higher serials
    measures: list[Value] = field(default_factory=list)
    symbols: dict[Value, Value] = field(default_factory=dict)  # each measured tensor's symbols


class Trace:
    """The state of building one graph. This base class has no inputs, so reads only constants."""

    def __init__(self) -> None:
        self.bodies: list[TracedBody] = []  # innermost last
        self.counts: set[Value] = set()  # tensors that hold no negative number
        self.is_unrolled = False  # whether a loop was unrolled for this call's trip count

    def contents(self, x: Value) -> Array:
        if inputs := inputs_of(x):
            raise NeedsValues([value.name for value in inputs])
        return Graph((), [x]).evaluate([])[0]

    def sizes(self, x: Value, most: Dim | None = None) -> list[Dim]:
        return list(self.contents(x).ravel().tolist())

    def bounds(self, x: Value) -> list[Dim]:
        return self.sizes(x)

    def setting(self, x: Value) -> Value:
        return x

    def rehearse(self, x: Value) -> None:
        """Emit the user's kernel that computes `x`, so that its guards on sizes are recorded."""

    def room(self) -> Dim:
        """How much a loop's state may grow along one axis."""
        raise FerruleError("a state changes its shape")


_trace: ContextVar[Trace] = ContextVar("trace")


def current_trace() -> Trace:
    return _trace.get(None) or Trace()


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    token = _trace.set(trace)
    try:
        yield
    finally:
        _trace.reset(token)


@contextmanager
def conditionally(firsts: dict[Value, Value] | None = None) -> Iterator[TracedBody]:
    """What is built inside may never run. A loop gives `firsts`: see `TracedBody`."""
    bodies = current_trace().bodies
    bodies.append(TracedBody(firsts is not None, firsts or {}))
    try:
        yield bodies[-1]
    finally:
        bodies.pop()


def contents(x: Value) -> Array:
    """The contents of `x`. The variant then serves only calls in which they are the same."""
    return x.constant.read() if x.constant else current_trace().contents(x)


def dims(x: Value, most: Dim | None = None) -> list[Dim]:
    """The contents of an integer tensor, flattened. Those that vary are symbolic.

    `most` is a bound on them, if one is known.
    """
    return current_trace().sizes(x, most) if (known := _listed(x)) is None else known


def counts(x: Value) -> list[Dim]:
    """As `dims`, for numbers that are never negative, so that no variant is made for that."""
    current_trace().counts.add(x)
    return dims(x)


def bounds(x: Value) -> list[Dim]:
    """As `dims`, for the ends of a slice. Those past the longest axis may be clamped."""
    return current_trace().bounds(x) if (known := _listed(x)) is None else known


def _listed(x: Value) -> list[Dim] | None:
    expect_kind("a shape or index", x, "iu")
    limit = f"a list of {x.size} sizes is past the limit of {MOST_LISTED}"
    expect(hint(x.size) <= MOST_LISTED, limit)
    known = x.data if x.sizes is None else x.sizes
    return None if known is None else list(known.ravel().tolist())


def loop_continues(going: Value) -> bool:
    """The condition of a loop that is being unrolled."""
    current_trace().is_unrolled |= going.data is None
    return bool(contents(going))


def setting(x: Value) -> Value:
    """Mark floats that sizes depend on. A trace for fixed sizes turns them into constants."""
    return x if x.constant else current_trace().setting(x)


def ints(x: Value) -> list[int]:
    return [int(dim) for dim in dims(x)]


def inputs_of(x: Value) -> list[Value]:
    """The model's inputs that `x` depends on."""
    inputs = [value for value in Graph((), [x]).readers if value.is_input]
    expect(all(value.name for value in inputs), "a shape or a branch changes inside a loop")
    return inputs

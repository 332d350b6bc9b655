"""Reading a value's contents while the graph is being built, for shapes, axes and branches.

Where the contents depend on inputs, there are two ways on. A few small inputs, such as a target
shape, are compiled in. A number computed from data, such as a count of boxes, is *measured*: the
reference kernels work out an example of it from the call at hand, and it becomes a symbol. The
compiled program stops there to read its real value.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from ferrule.errors import FerruleError
from ferrule.graph import Array, Dim, Graph, Scope, Value, hint
from ferrule.ops.checks import expect, expect_kind
from ferrule.ops.elementwise import cast
from ferrule.ops.views import reshape

MOST_SETTINGS = 16  # an integer input with more elements than this is data
MOST_MEASURED = 64  # numbers in one tensor
MOST_LISTED = 1 << 14


class NeedsValues(FerruleError):
    """The graph depends on the contents of these inputs. Build it again with them as constants."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(f"a shape or a branch depends on the contents of the inputs {names}")
        self.names = names


@dataclass
class Trace:
    """One building of a graph, for one call."""

    scope: Scope | None  # None makes measured numbers plain integers, good for this call alone
    examples: dict[Value, Array]  # the call's inputs, and whatever has been computed from them
    seen: Sequence[list[int]] = ()  # what machine code measured first, which overrules examples
    measured: list[tuple[Value, list[str]]] = field(default_factory=list)  # with their symbols
    deciding: frozenset[int] = frozenset()  # the inputs whose contents are compiled in
    depth: int = 0  # of the branches and loops being traced, inside which nothing can be measured


_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    token = _trace.set(trace)
    try:
        yield
    finally:
        _trace.reset(token)


@contextmanager
def conditionally() -> Iterator[None]:
    """What is built inside may run many times, or never."""
    trace = _trace.get() or Trace(None, {})
    trace.depth += 1
    try:
        yield
    finally:
        trace.depth -= 1


def contents(x: Value) -> Array:
    """The contents of `x`. The variant then serves only calls in which they are the same."""
    if _is_data(x):
        return np.array([int(dim) for dim in measure(x)]).astype(x.dtype).reshape(x.shape)
    return Graph((), [x]).evaluate([])[0]


def dims(x: Value) -> list[Dim]:
    """The contents of an integer tensor, flattened, with symbolic dimensions kept."""
    expect_kind("a shape or index", x, "iu")
    expect(
        hint(x.size) <= MOST_LISTED, f"a list of {x.size} sizes is past the limit of {MOST_LISTED}"
    )
    if _is_data(x) or _varies(x):
        return measure(x)
    return list((contents(x) if x.sizes is None else x.sizes).ravel().tolist())


def ints(x: Value) -> list[int]:
    return [int(dim) for dim in dims(x)]


def measure(x: Value) -> list[Dim]:
    """The contents of a small integer tensor that is computed from data, flattened."""
    if not (inputs := _inputs(x)) and not _varies(x):
        return dims(cast(x, np.int64))
    if (trace := _trace.get()) is None:
        raise NeedsValues([value.name for value in inputs])
    expect(not trace.depth, "a shape depends on data inside a branch or a loop")
    expect(x.size <= MOST_MEASURED, f"a shape depends on {x.size} numbers computed from data")
    flat = reshape(cast(x, np.int64), [int(x.size)])
    numbers = _example(flat, trace)

    # Symbols are never negative, so the sign goes in the name.
    names = [f"{'-' * (n < 0)}!{len(trace.measured)}.{i}" for i, n in enumerate(numbers)]
    trace.measured.append((flat, names))
    if (scope := trace.scope) is None:
        return list(numbers)
    symbols = zip(names, numbers, strict=True)
    sizes = [scope.symbol(name, abs(n)) * (-1 if n < 0 else 1) for name, n in symbols]
    return [int(size) if hint(size) == -1 else size for size in sizes]  # -1 means "the rest"


def _example(x: Value, trace: Trace) -> list[int]:
    if len(trace.measured) < len(trace.seen):
        return trace.seen[len(trace.measured)]
    scope = trace.scope or Scope()
    guards = set(scope.guards)
    (example,) = Graph((), [x]).evaluate_into(trace.examples)
    scope.guards = guards  # an example is no reason to fix the dimensions behind it
    return list(example.tolist())


def _inputs(x: Value) -> list[Value]:
    inputs = [value for value in Graph((), [x]).readers if value.is_input]
    expect(all(value.name for value in inputs), "a shape or a branch changes inside a loop")
    return inputs


def _is_data(x: Value) -> bool:
    """Whether `x` must be measured. If its inputs should be compiled in instead, ask for that."""
    if not (inputs := _inputs(x)):
        return False
    settings = all(v.dtype.kind != "f" and hint(v.size) <= MOST_SETTINGS for v in inputs)
    if settings or x.dtype.kind == "f" or x.is_input:
        raise NeedsValues([value.name for value in inputs])
    return True


def _varies(x: Value) -> bool:
    """Whether `x` comes from symbols by way of floats, which no formula can follow."""
    trace = _trace.get()
    if not trace or trace.depth or x.sizes is not None or hint(x.size) > MOST_MEASURED:
        return False
    values = Graph((), [x]).readers
    return any(v.sizes is not None for v in values) and any(v.dtype.kind == "f" for v in values)

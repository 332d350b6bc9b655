"""Sizes that serve every call: formulas that record no guard, and counts that are measured."""

import numpy as np

from ferrule import ops
from ferrule.graph import Dim, Value
from ferrule.graph.dims import ramp


def at_least(size: Dim, bound: Dim) -> Dim:
    """`max`, where one program is right on both sides of the bound."""
    return bound + ramp(size - bound)


def at_most(size: Dim, bound: Dim) -> Dim:
    """`min`, likewise."""
    return size - ramp(size - bound)


def is_rest(size: Dim) -> bool:
    """Whether it is -1, for "the rest". A size that cannot be negative gets no guard."""
    return size < 0 and size == -1


def varies(x: Value) -> bool:
    """Whether only a run shows its contents."""
    return not x.constant and x.sizes is None


def required(x: Value, valid: Value, message: str) -> Value:
    """As `ops.check`, but a constant that fails does so while the graph is built."""
    ops.expect(valid.data is None or valid.data.all(), message)
    return ops.check(x, valid, message)


def step_count(steps: Value, delta: Value) -> Value:
    """The int64 length of a range that spans this many `delta`. It may be negative."""
    steps = required(steps, ~ops.equal(delta, 0), "its step is zero")
    steps = required(steps, abs(steps) < np.inf, "its steps cannot be counted")
    return ops.cast(ops.ceil(steps), np.int64)

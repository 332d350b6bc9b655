"""The distinct entries of a tensor. How many there are is measured."""

from typing import NamedTuple

import numpy as np

from ferrule import ops
from ferrule.graph import Value, size_of


class Unique(NamedTuple):
    values: Value
    firsts: Value  # where each value first occurs
    inverse: Value  # which value each entry has
    counts: Value


def unique(x: Value, axis: int = 0, *, ascending: bool = False) -> Unique:
    """The distinct slices along an axis, sorted or in order of appearance. All NaNs are equal."""
    moved = ops.move_axis(x, axis, 0)
    size = moved.shape[0]
    rows = ops.reshape(moved, [size, size_of(moved.shape[1:])])
    order = _sorted_rows(rows)
    starts = _differs_from_previous(ops.gather(rows, order, negative=False))
    firsts = ops.compress(order, starts)
    groups = ops.accumulate("add", ops.cast(starts, np.int64), 0) - 1
    if not ascending:
        arrivals = ops.argsort(firsts)
        firsts = ops.gather(firsts, arrivals, negative=False)
        groups = ops.gather(ops.argsort(arrivals), groups, negative=False)
    inverse = ops.scatter(ops.full([size], 0, np.int64), order, groups)
    counts = ops.scatter(ops.full(firsts.shape, 0, np.int64), groups, ops.as_value(1, "i8"), "add")
    return Unique(ops.gather(x, firsts, axis, negative=False), firsts, inverse, counts)


def _sorted_rows(rows: Value) -> Value:
    """Sorts are stable, so sorting by each column, the last first, gives dictionary order."""

    def step(orders: list[Value], columns: list[Value]) -> tuple[list[Value], list[Value]]:
        keys = ops.gather(columns[0], orders[0], negative=False)
        return [ops.gather(orders[0], ops.argsort(keys), negative=False)], []

    columns = ops.slice_axis(ops.transpose(rows, [1, 0]), 0, None, None, -1)
    (order,), _ = ops.scan(step, [ops.iota(rows.shape[0])], [columns])
    return order


def _differs_from_previous(rows: Value) -> Value:
    places = ops.iota(rows.shape[0])
    previous = ops.gather(rows, ops.maximum(places - 1, 0), negative=False)
    is_number = ops.equal(rows, rows) | ops.equal(previous, previous)
    return ops.reduce("max", ~ops.equal(rows, previous) & is_number, 1) | ops.equal(places, 0)

"""Scatters, as gathers: each row of the result looks for the updates that name it.

Indices that are fixed when the graph is built are inverted there and then. Others are compared
with every row, which costs rows times updates, so their number is limited.
"""

from collections.abc import Sequence

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.arguments import along
from ferrule.formats.onnx.registry import expect_one_of, importer
from ferrule.graph import Dim, Graph, Shape, Value, constant, size_of
from ferrule.ops.checks import replace_dim
from ferrule.ops.reductions import identity

MAX_COMPARISONS = 1 << 26


@importer("ScatterElements", "Scatter")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    fits = indices.rank == x.rank and indices.shape == updates.shape
    ops.expect(fits, f"indices of {list(indices.shape)} for updates of {list(updates.shape)}")
    coordinates = ops.positions(indices.shape)
    coordinates[ops.wrap_axis(axis, x.rank)] = indices
    return _scatter(x, coordinates, updates, reduction)


@importer("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    count = int(indices.shape[-1])
    fits = 0 < count <= x.rank and updates.shape == indices.shape[:-1] + x.shape[count:]
    ops.expect(fits, f"indices of {list(indices.shape)} for updates of {list(updates.shape)}")
    coordinates = [ops.squeeze(part, -1) for part in ops.split(indices, -1, [1] * count)]
    return _scatter(x, coordinates, updates, reduction)


@importer("TensorScatter")
def tensor_scatter(
    cache: Value, update: Value, starts: Value | None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    expect_one_of("mode", mode, "linear", "circular")
    axis = ops.wrap_axis(axis, cache.rank)
    size, count = cache.shape[axis], update.shape[axis]
    fits = axis > 0 and count <= size and update.shape == replace_dim(cache.shape, axis, count)
    ops.expect(fits, f"an update of {list(update.shape)} for a cache of {list(cache.shape)}")
    places = ops.positions(cache.shape[: axis + 1])
    first = constant(0) if starts is None else along(ops.cast(starts, np.int64), 0, axis + 1)
    if mode == "linear":
        first = ops.check(first, (first >= 0) & (first <= size - count), "it writes past the cache")
    offsets = ops.rem(ops.rem(places[axis] - first, size) + size, size)
    new = ops.gather_at(update, [*places[:axis], ops.minimum(offsets, count - 1)], negative=False)
    return ops.where(ops.unsqueeze(offsets < count, range(axis + 1, cache.rank)), new, cache)


def _scatter(x: Value, coordinates: Sequence[Value], updates: Value, reduction: str) -> Value:
    expect_one_of("reduction", reduction, "none", "add", "mul", "max", "min")
    indexed, rest = x.shape[: len(coordinates)], x.shape[len(coordinates) :]
    targets = _row_numbers(coordinates, indexed)
    rows = ops.reshape(x, [size_of(indexed), size_of(rest)])
    updates = ops.reshape(updates, [targets.size, size_of(rest)])
    if updates.size == 0:
        return x
    if reduction == "none":
        return ops.reshape(_replace(rows, targets, updates), x.shape)
    return ops.reshape(_combine(rows, targets, updates, reduction), x.shape)


def _row_numbers(coordinates: Sequence[Value], shape: Shape) -> Value:
    numbers = ops.gather_at(ops.reshape(ops.iota(size_of(shape)), shape), coordinates)
    return ops.reshape(numbers, [numbers.size])


def _replace(rows: Value, targets: Value, updates: Value) -> Value:
    """Where several updates name one row, the last wins."""
    count = rows.shape[0]
    if _is_fixed(targets):
        numbers = np.full(int(count), -1)
        np.maximum.at(numbers, ops.contents(targets), np.arange(int(targets.size)))
        chosen = constant(numbers)
    else:
        hits = _hits(rows, targets, 1)
        chosen = ops.reduce("max", ops.where(hits, ops.iota(targets.size), -1), 1)
    new = ops.gather(updates, ops.maximum(chosen, 0), negative=False)
    return ops.where(ops.unsqueeze(chosen >= 0, 1), new, rows)


def _combine(rows: Value, targets: Value, updates: Value, function: str) -> Value:
    if rows.dtype == bool:
        function = {"add": "max", "mul": "min"}.get(function, function)
    hits = ops.unsqueeze(_hits(rows, targets, rows.shape[1]), 1)
    terms = ops.where(hits, ops.transpose(updates, [1, 0]), identity(function, rows.dtype))
    return Value.elementwise(function, rows, ops.reduce(function, terms, 2))


def _hits(rows: Value, targets: Value, width: Dim) -> Value:
    count = rows.shape[0] * targets.size * width
    limit = f"the limit for a scatter is {MAX_COMPARISONS} places times updates"
    ops.expect(count <= MAX_COMPARISONS, f"{limit}, and this one has {count}")
    return ops.equal(ops.unsqueeze(ops.iota(rows.shape[0]), 1), targets)


def _is_fixed(x: Value) -> bool:
    """Whether its contents depend neither on an input nor on a size that varies."""
    return not any(
        value.is_input or value.sizes is not None or not isinstance(value.size, int)
        for value in Graph((), [x]).readers
    )

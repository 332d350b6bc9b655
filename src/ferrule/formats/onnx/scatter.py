"""Operators that write to places named by indices."""

from collections.abc import Sequence

import numpy as np

from ferrule import ops
from ferrule.formats.common.checks import expect_rank
from ferrule.formats.onnx.arguments import along
from ferrule.formats.onnx.registry import Ints, expect_one_of, importer
from ferrule.formats.onnx.windows import plain_window
from ferrule.graph import Value, constant, size_of
from ferrule.ops.checks import replace_dim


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
    fits = count <= x.rank and updates.shape == indices.shape[:-1] + x.shape[count:]
    ops.expect(fits, f"indices of {list(indices.shape)} for updates of {list(updates.shape)}")
    if not count:  # each update is for the whole tensor
        zeros = ops.full(indices.shape[:-1], 0, np.int64)
        return ops.squeeze(_scatter(ops.unsqueeze(x, 0), [zeros], updates, reduction), 0)
    coordinates = [ops.squeeze(part, -1) for part in ops.split(indices, -1, [1] * count)]
    return _scatter(x, coordinates, updates, reduction)


@importer("TensorScatter")
def tensor_scatter(
    cache: Value, update: Value, starts: Value | None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    expect_one_of("mode", mode, "linear", "circular")
    axis = ops.wrap_axis(axis, cache.rank)
    expect_rank(update, cache.rank, "update")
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
    expect_one_of("reduction", reduction, "none", "add", "mul", "max", "min", "mean")
    if reduction == "mean":
        return _scatter_mean(x, coordinates, updates)
    if x.dtype == bool:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    return ops.scatter_at(x, coordinates, updates, None if reduction == "none" else reduction)


def _scatter_mean(x: Value, coordinates: Sequence[Value], updates: Value) -> Value:
    """Each term is divided before it is added, so that no sum overflows. Integers round down."""
    ops.expect_kind("a mean", x, "iuf")
    wide = np.dtype(f"{x.dtype.kind}8")
    counts = ops.scatter_at(ops.full(x.shape, 1, wide), coordinates, constant(1, wide), "add")
    old, new, shares = (
        ops.cast(x, wide),
        ops.cast(updates, wide),
        ops.gather_at(counts, coordinates),
    )
    mean = ops.scatter_at(old / counts, coordinates, new / shares, "add")
    if x.dtype.kind != "f":
        rest = ops.scatter_at(ops.rem(old, counts), coordinates, ops.rem(new, shares), "add")
        mean += rest / counts - ops.cast(ops.rem(rest, counts) < 0, wide)
    return ops.as_type(mean, x.dtype)


@importer("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    shape: Value | None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    ops.expect(indices.shape == x.shape, f"indices of {list(indices.shape)} for {list(x.shape)}")
    window = plain_window(kernel_shape, strides, (), pads)
    axes = zip(x.shape[2:], window.size, window.strides, window.pads, strict=True)
    unpooled = [(dim - 1) * stride + size - sum(pair) for dim, size, stride, pair in axes]
    dims = [*x.shape[:2], *unpooled] if shape is None else ops.dims(shape)
    return ops.reshape(ops.scatter(ops.full([size_of(dims)], 0, x.dtype), indices, x), dims)


@importer("Col2Im")
def col2im(
    x: Value,
    image: Value,
    block: Value,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """Adds each block to its place in the padded image, which is then cropped."""
    window, spatial = plain_window(ops.ints(block), strides, dilations, pads), ops.dims(image)
    rank, taps, blocks = len(spatial), size_of(window.size), window.output(tuple(spatial))
    fits = x.rank == 3 and x.shape[1] % taps == 0 and x.shape[2] == size_of(blocks)
    ops.expect(fits, f"{list(x.shape)} does not hold {list(blocks)} blocks of {taps} pixels")
    planes = (x.shape[0], x.shape[1] // taps)
    updates = ops.reshape(x, [*planes, *window.size, *blocks])
    places = ops.positions((*window.size, *blocks))
    axes = zip(places[:rank], window.dilations, places[rank:], window.strides, strict=True)
    padded = [dim + sum(pair) for dim, pair in zip(spatial, window.pads, strict=True)]
    sums = ops.scatter_at(
        ops.full([*padded, *planes], 0, x.dtype),
        [tap * dilation + start * stride for tap, dilation, start, stride in axes],
        ops.transpose(updates, [*range(2, updates.rank), 0, 1]),
        "add",
    )
    crops = [(-before, -after) for before, after in window.pads]
    return ops.pad(ops.transpose(sums, [-2, -1, *range(rank)]), [(0, 0), (0, 0), *crops])

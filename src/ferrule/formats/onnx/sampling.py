"""Reading an image at places that are themselves computed."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ferrule import ops
from ferrule.formats.common.sizes import at_least
from ferrule.formats.onnx.arguments import along, channels_first, channels_last, floating
from ferrule.formats.onnx.registry import Ints, expect_one_of, importer
from ferrule.formats.onnx.resize import cubic
from ferrule.formats.onnx.windows import filter_size, plain_window, with_bias
from ferrule.graph import Dim, Value, size_of
from ferrule.ops.halves import widened
from ferrule.ops.movement import flat_index

MOST_SAMPLES = 1024  # along one side of a bin of a region


class Tap(NamedTuple):
    """On one axis: an entry to read, its weight, and whether it lies in the image."""

    entry: Value
    weight: Value
    inside: Value

    @staticmethod
    def at(whole: Value, weight: Value, size: Dim) -> "Tap":
        index = ops.clip(ops.cast(whole, np.int64), 0, size - 1)
        return Tap(index, weight, (whole >= 0) & (whole < size))


def _linear_taps(place: Value, size: Dim) -> list[Tap]:
    low = ops.floor(place)
    return [Tap.at(low, low + 1 - place, size), Tap.at(low + 1, place - low, size)]


def _terms(
    image: Value, leading: Sequence[Value], axes: Sequence[list[Tap]], zeros: bool = True
) -> Iterator[Value]:
    """The weighted pixels around each place. `leading` indexes the axes before the spatial ones."""
    pixels = ops.reshape(image, [size_of(image.shape[:-1]), image.shape[-1]])  # it may be a copy
    for corner in itertools.product(*axes):
        indices, weights, insides = zip(*corner, strict=True)
        term = ops.gather(pixels, flat_index(image, [*leading, *indices], False)[1], negative=False)
        if zeros:
            term = ops.where(ops.unsqueeze(functools.reduce(operator.and_, insides), -1), term, 0)
        if len(axes[0]) > 1:
            term *= ops.unsqueeze(
                ops.as_type(functools.reduce(operator.mul, weights), term.dtype), -1
            )
        yield term


@importer("GridSample", "com.microsoft:GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    mode = mode.removeprefix("bi")  # as it was spelled before opset 20
    expect_one_of("mode", mode, "nearest", "linear", "cubic")
    expect_one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    fits = 3 <= x.rank == grid.rank <= 5 and grid.shape[-1] == x.rank - 2
    ops.expect(fits, f"a grid of {list(grid.shape)} for an input of {list(x.shape)}")
    image = channels_last(x if mode == "nearest" else floating(x))
    parts = ops.split(floating(grid), -1, [1] * (x.rank - 2))[::-1]  # the grid lists x first
    axes = [
        _grid_taps(ops.squeeze(part, -1), size, mode, padding_mode, bool(align_corners))
        for part, size in zip(parts, x.shape[2:], strict=True)
    ]
    terms = _terms(image, ops.positions(grid.shape[:-1])[:1], axes, padding_mode == "zeros")
    return channels_first(ops.as_type(functools.reduce(operator.add, terms), x.dtype))


def _grid_taps(share: Value, size: Dim, mode: str, padding: str, aligned: bool) -> list[Tap]:
    def padded(place: Value) -> Value:
        if padding == "reflection":
            margin, span = (0.0, at_least(size - 1, 1)) if aligned else (0.5, size)
            phase = ops.rem(abs(place + margin), 2 * span)
            place = ops.minimum(phase, -phase + 2 * span) - margin
        return place if padding == "zeros" else ops.clip(place, 0, size - 1)

    place = (share + 1) / 2 * (size - 1) if aligned else ((share + 1) * size - 1) / 2
    if mode == "cubic":
        wholes = [ops.floor(place) + offset for offset in range(-1, 3)]
        return [Tap.at(padded(whole), cubic(-0.75, abs(whole - place)), size) for whole in wholes]
    if mode == "linear":
        return _linear_taps(padded(place), size)
    return [Tap.at(ops.round_even(padded(place)), ops.as_value(1, place.dtype), size)]


@importer("DeformConv")
def deform_conv(
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None,
    mask: Value | None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """Samples what each tap of each window sees, then weighs that by a matrix product."""
    window = plain_window(filter_size(w, kernel_shape), strides, dilations, pads)
    fits = 3 <= x.rank == w.rank <= 5  # each axis doubles the pixels around a place
    ops.expect(fits, f"weights of {list(w.shape)} for an input of {list(x.shape)}")
    (batch, channels), spatial, rank = x.shape[:2], x.shape[2:], len(window.size)
    pixels, taps, (filters, depth) = window.output(spatial), size_of(window.size), w.shape[:2]
    fits = offsets.shape == (batch, offset_group * taps * rank, *pixels)
    ops.expect(fits, f"offsets of {list(offsets.shape)} for {list(pixels)} windows of {taps}")
    ops.expect(channels == depth * group, f"{channels} channels in {group} groups of {depth}")

    shape = (batch, offset_group, *window.size, *pixels)
    shifts = ops.reshape(offsets, [*shape[: rank + 2], rank, *pixels])
    positions, axes = ops.positions(shape), []
    for i, shift in enumerate(ops.split(shifts, rank + 2, [1] * rank)):
        plain = positions[2 + i] * window.dilations[i] + positions[i - rank] * window.strides[i]
        place = ops.as_type(plain - window.pads[i][0], shift.dtype) + ops.reshape(shift, shape)
        axes.append(_linear_taps(place, spatial[i]))
    image = ops.reshape(x, [batch, offset_group, channels // offset_group, *spatial])
    seen = functools.reduce(operator.add, _terms(ops.move_axis(image, 2, -1), positions[:2], axes))
    if mask is not None:
        seen *= ops.reshape(mask, (*shape, 1))

    columns = ops.reshape(ops.move_axis(seen, -1, 2), [batch, group, depth * taps, size_of(pixels)])
    y = ops.matmul(ops.reshape(w, [group, filters // group, depth * taps]), columns)
    y = ops.reshape(y, [batch, filters, *pixels])
    return channels_first(with_bias(channels_last(y), bias))


@importer("RoiAlign")
def roi_align_from_corners(
    x: Value,
    rois: Value,
    batches: Value,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    return roi_align(
        x,
        rois,
        batches,
        coordinate_transformation_mode="output_half_pixel",
        mode=mode,
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


@importer("RoiAlign", since=16)
def roi_align(
    x: Value,
    rois: Value,
    batches: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    """Each bin of each region is sampled on a grid, which may be finer for larger regions."""
    expect_one_of("mode", mode, "avg", "max")
    expect_one_of("the mode", coordinate_transformation_mode, "half_pixel", "output_half_pixel")
    fits = x.rank == 4 and batches.rank == 1 and rois.shape == (batches.size, 4)
    ops.expect(fits, f"regions of {list(rois.shape)} for {batches.size} of {list(x.shape)}")
    ops.expect(min(output_height, output_width) > 0, "its output size must be positive")
    centred, bins = coordinate_transformation_mode == "half_pixel", (output_width, output_height)
    starts, ends = ops.split(rois * spatial_scale - centred / 2, 1, [2, 2])
    steps = (ends - starts if centred else ops.maximum(ends - starts, 1)) / np.array(bins)
    counts, finest = _sample_counts(steps, sampling_ratio)
    image = channels_last(x)

    def pool(_: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        batch, *pairs = entries
        axes, used = list[list[Tap]](), list[Value]()
        for i in range(2):  # x, then y. Samples are laid out as [y bin, y, x bin, x].
            start, step, count = (ops.narrow(pair, 0, i, 1) for pair in pairs)
            cell = along(ops.as_type(ops.iota(bins[i]), step.dtype), 2 - 2 * i, 4)
            sample = along(ops.as_type(ops.iota(finest[i]), step.dtype), 3 - 2 * i, 4)
            place = start + cell * step + (sample + 0.5) * step / count
            axes.insert(0, _region_taps(place, x.shape[3 - i]))
            used.append(sample < count)
        terms, is_used = _terms(image, [batch], axes), ops.unsqueeze(used[0] & used[1], -1)
        return [], [_pooled(terms, is_used, mode)]

    _, (y,) = ops.scan(pool, [], [batches, starts, steps, counts])
    return channels_first(y)


def _sample_counts(steps: Value, ratio: int) -> tuple[Value, list[Dim]]:
    """How many samples each region's bins take along x and y, and the most that any takes."""
    if ratio > 0:
        return ops.full(steps.shape, ratio, steps.dtype), [ratio, ratio]
    counts = ops.ceil(steps)
    limit = f"a region's bins are over {MOST_SAMPLES} pixels wide"
    most = ops.reduce("max", ops.cast(counts, np.int64), 0)
    return counts, ops.dims(ops.check(ops.maximum(most, 1), most <= MOST_SAMPLES, limit))


def _region_taps(place: Value, size: Dim) -> list[Tap]:
    """A place within a pixel of the image takes its edge."""
    inside = (place >= -1) & (place <= size)
    return [tap._replace(inside=inside) for tap in _linear_taps(ops.clip(place, 0, size - 1), size)]


def _pooled(terms: Iterator[Value], used: Value, mode: str) -> Value:
    """The standard's "max" is the largest weighted pixel, not the largest blend of four."""
    count = ops.reduce("add", ops.cast(used, np.int32), (1, 3))
    if mode == "max":
        largest = ops.where(used, functools.reduce(ops.maximum, terms), -math.inf)
        return ops.where(count > 0, ops.reduce("max", largest, (1, 3)), 0)
    total = ops.reduce("add", ops.where(used, functools.reduce(operator.add, terms), 0), (1, 3))
    return total / ops.as_type(ops.maximum(count, 1), total.dtype)


@importer("MaxRoiPool")
def max_roi_pool(x: Value, rois: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Value:
    """A region is its image's index and its corners, which it includes. An empty bin gives zero."""
    fits = x.rank == 4 and rois.shape[1:] == (5,)
    ops.expect(fits, f"regions of {list(rois.shape)} for an input of {list(x.shape)}")
    ops.expect(len(pooled_shape) == 2 and min(pooled_shape) > 0, "it needs two positive sizes")
    batches, corners = ops.split(widened(rois), 1, [1, 4])
    left, top, right, bottom = ops.split(ops.round_away(corners * spatial_scale), 1, [1] * 4)
    rows, has_rows = _bin_entries(top, bottom, pooled_shape[0], x.shape[2])
    columns, has_columns = _bin_entries(left, right, pooled_shape[1], x.shape[3])
    image = channels_last(x)

    def pool(_: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        batch, down, across = entries
        seen = ops.gather_at(image, [batch, ops.unsqueeze(down, [2, 3]), across], negative=False)
        return [], [ops.reduce("max", seen, (1, 3))]

    _, (y,) = ops.scan(pool, [], [ops.cast(batches, np.int64), rows, columns])
    is_filled = ops.unsqueeze(has_rows, [1, 3]) & ops.unsqueeze(has_columns, [1, 2])
    return ops.where(is_filled, channels_first(y), 0)


def _bin_entries(first: Value, last: Value, bins: int, size: Dim) -> tuple[Value, Value]:
    """The entries of each region's bins along one axis, and whether a bin has any.

    A bin repeats its last entry, to be as long as the longest.
    """
    step = ops.maximum(last - first + 1, 1) / bins
    cells = ops.cast(ops.iota(bins), step.dtype)
    edges = ops.floor(cells * step), ops.ceil((cells + 1) * step)
    starts, ends = (ops.clip(ops.cast(edge + first, np.int64), 0, size) for edge in edges)
    (longest,) = ops.dims(ops.maximum(ops.reduce("max", ends - starts), 1))
    entries = ops.minimum(ops.unsqueeze(starts, 2) + ops.iota(longest), ops.unsqueeze(ends, 2) - 1)
    return ops.maximum(entries, 0), ends > starts

"""Resizing and cropping images."""

import numpy as np

from ferrule import ops
from ferrule.formats.common import grids
from ferrule.formats.common.checks import expect_rank
from ferrule.formats.common.sizes import at_most
from ferrule.formats.tensorflow.registry import importer
from ferrule.graph import Dim, Value, ceil_div

CUBIC_STEPS = 1024  # TensorFlow reads the cubic's weights from a table of this many

importer("ResizeNearestNeighbor")(grids.resize_nearest)


@importer("ResizeBilinear", gives="float")
def resize_bilinear(
    x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    grid = grids.Grid(align_corners, half_pixel_centers)
    return grids.blend_floats(ops.cast(x, np.float32), grids.new_sizes(x, size), grid)


@importer("ResizeBicubic", gives="float")
def resize_bicubic(
    x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    """With half-pixel centers, taps outside the image are dropped. Otherwise they are clamped."""
    y, a = ops.cast(x, np.float32), -0.5 if half_pixel_centers else -0.75
    taps = ops.iota(4) - 1
    for axis, new in grids.new_sizes(x, size):
        places = grids.Grid(align_corners, half_pixel_centers).centers(x.shape[axis], new)
        places = ops.unsqueeze(places, 1)
        past = ops.round_even((places - ops.floor(places)) * CUBIC_STEPS) / CUBIC_STEPS
        indices = ops.cast(ops.floor(places), np.int64) + taps
        d = abs(ops.cast(taps, np.float32) - past)
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        weights = ops.where(d <= 1, near, far)
        if half_pixel_centers:
            weights = ops.where((indices >= 0) & (indices < x.shape[axis]), weights, 0)
            weights = weights / ops.reduce("add", weights, 1, keepdims=True)
        y = ops.resample(y, axis, indices, weights)
    return y


@importer("ResizeArea", gives="float")
def resize_area(x: Value, size: Value, *, align_corners: bool = False) -> Value:
    y = ops.cast(x, np.float32)
    for axis, new in grids.new_sizes(x, size):
        inset = at_most(1, at_most(x.shape[axis], new) - 1) if align_corners else 0  # 1 has no span
        top, bottom = x.shape[axis] - inset, new - inset
        scale = ops.as_value(top, np.float32) / bottom
        starts = ops.unsqueeze(ops.cast(ops.iota(new), np.float32) * scale, 1)
        pixels = ops.floor(starts) + ops.cast(ops.iota(ceil_div(top, bottom) + 1), np.float32)
        covered = ops.minimum(pixels + 1, starts + scale) - ops.maximum(pixels, starts)
        y = grids.weighted(y, axis, ops.cast(pixels, np.int64), ops.maximum(covered, 0) / scale)
    return y


@importer("CropAndResize", gives="float")
def crop_and_resize(
    x: Value,
    boxes: Value,
    images: Value,
    size: Value,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    expect_rank(x, 4)
    ops.expect(method in ("bilinear", "nearest"), f"the method {method!r} is not supported")
    top, left, bottom, right = ops.split(boxes, 1, [1] * 4)
    ops.expect(size.size == 2, f"the size has {size.size} entries, not 2")
    height, width = ops.dims(size)
    rows, rows_inside = _samples(top, bottom, x, 1, height)
    columns, columns_inside = _samples(left, right, x, 2, width)
    which = ops.unsqueeze(images, [1, 2])

    def pixels(row: Value, column: Value) -> Value:
        places = [which, ops.cast(row, np.int64), ops.cast(column, np.int64)]
        return ops.cast(ops.gather_at(x, places, negative=False), np.float32)

    def blend(first: Value, second: Value, place: Value) -> Value:
        return first + (second - first) * ops.unsqueeze(place - ops.floor(place), -1)

    if method == "nearest":
        y = pixels(ops.round_away(rows), ops.round_away(columns))
    else:
        upper, lower = (
            blend(pixels(row, ops.floor(columns)), pixels(row, ops.ceil(columns)), columns)
            for row in (ops.floor(rows), ops.ceil(rows))
        )
        y = blend(upper, lower, rows)
    return ops.where(ops.unsqueeze(rows_inside & columns_inside, -1), y, extrapolation_value)


def _samples(start: Value, end: Value, x: Value, axis: int, count: Dim) -> tuple[Value, Value]:
    """Each box's places on one axis, shaped as [boxes, rows, columns], and which are inside."""
    last, gaps = x.shape[axis] - 1, ops.as_value(count - 1, np.float32)
    spread = start * last + ops.cast(ops.iota(count), np.float32) * ((end - start) * last / gaps)
    places = ops.where(gaps > 0, spread, (start + end) * 0.5 * last)
    places = ops.unsqueeze(places, 3 - axis)
    inside = (places >= 0) & (places <= last)
    return ops.where(inside, places, 0), inside

"""Sampling images at places that a transform gives: scaled with a filter, or projected."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ferrule import ops
from ferrule.formats.common import grids
from ferrule.formats.common.picks import entries_of
from ferrule.formats.common.sizes import required
from ferrule.formats.tensorflow.registry import importer
from ferrule.graph import Dim, Value

LEAST_TOTAL = 1000 * float(np.finfo(np.float32).tiny)  # weights that add up to less are dropped


def _lanczos(radius: int, d: Value) -> Value:
    angle = d * math.pi
    wave = ops.sin(angle) * ops.sin(angle / radius) * radius / (angle * angle)
    return ops.where(d > radius, 0, ops.where(d <= 1e-3, 1, wave))


def _cubic(b: float, c: float, d: Value) -> Value:
    """Mitchell and Netravali's family."""
    near = (d * (2 - 1.5 * b - c) + (2 * b + c - 3)) * d * d + (1 - b / 3)
    far = ((d * (-b / 6 - c) + (b + 5 * c)) * d - (2 * b + 8 * c)) * d + (4 * b / 3 + 4 * c)
    return ops.where(d < 1, near, ops.where(d < 2, far, 0))


# Each filter's radius, and its weight at a distance.
FILTERS: dict[str, tuple[float, Callable[[Value], Value]]] = {
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda d: ops.where(d < 1.5, ops.exp(d * d * -2), 0)),
    "box": (1, lambda d: (ops.cast(d < 0.5, d.dtype) + ops.cast(d <= 0.5, d.dtype)) / 2),
    "triangle": (1, lambda d: ops.maximum(1 - d, 0)),
    "keyscubic": (2, partial(_cubic, 0, 1 / 2)),
    "mitchellcubic": (2, partial(_cubic, 1 / 3, 1 / 3)),
}


@importer("ScaleAndTranslate", gives="float")
def scale_and_translate(
    x: Value,
    size: Value,
    scale: Value,
    translation: Value,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Value:
    ops.expect(kernel_type.lower() in FILTERS, f"the kernel {kernel_type!r} is not supported")
    ops.expect(scale.shape == translation.shape == (2,), "it needs two scales and translations")
    steps = entries_of(1 / required(scale, scale > 0, "a scale is not positive"))
    y = ops.cast(x, np.float32)
    for axis, new in grids.new_sizes(x, size):
        step, shift = steps[axis - 1], entries_of(translation)[axis - 1]
        places = (ops.cast(ops.iota(new), np.float32) + 0.5) * step - step * shift
        stretch = ops.maximum(step, 1) if antialias else ops.as_value(1, np.float32)
        y = grids.weighted(y, axis, *_taps(places, x.shape[axis], stretch, kernel_type.lower()))
    return y


def _taps(places: Value, size: Dim, stretch: Value, kernel: str) -> tuple[Value, Value]:
    """The pixels around each place, and their weights. A place outside the image has none."""
    (radius, weight), places = FILTERS[kernel], ops.unsqueeze(places, 1)
    reach = stretch * radius
    (count,) = ops.dims(ops.cast(ops.minimum(ops.ceil(reach) * 2 + 1, size), np.int64), most=size)
    first = ops.clip(ops.ceil(places - reach - 0.5), 0, size - 1)
    last = ops.clip(ops.floor(places + reach - 0.5), 0, size - 1)
    pixels = first + ops.cast(ops.iota(count), np.float32)
    weights = ops.where(pixels <= last, weight(abs((pixels + 0.5 - places) * (1 / stretch))), 0)
    total = ops.reduce("add", weights, 1, keepdims=True)
    is_used = (places >= 0) & (places <= size) & (abs(total) >= LEAST_TOTAL)
    return ops.cast(pixels, np.int64), ops.where(is_used, weights / total, 0)


@importer(
    "ImageProjectiveTransformV2", "ImageProjectiveTransformV3", hints=["dtype"], gives="dtype"
)
def project(
    x: Value,
    transforms: Value,
    size: Value,
    fill: Value | None = None,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Value:
    """A transform is the first 8 entries of the matrix that takes a new (x, y, 1) to an old one."""
    (_, width), (_, height) = grids.new_sizes(x, size)
    fits = transforms.shape[1:] == (8,) and transforms.shape[0] in (x.shape[0], 1)
    ops.expect(fits, f"transforms of {list(transforms.shape)} for {x.shape[0]} images")
    known = interpolation in ("NEAREST", "BILINEAR")
    ops.expect(known, f"the interpolation {interpolation!r} is not supported")
    images, *grid = ops.positions((x.shape[0], height, width))
    v, u = (ops.cast(line, np.float32) for line in grid)
    a, b, c, d, e, f, g, h = entries_of(ops.unsqueeze(transforms, [1, 2]))
    depth = g * u + h * v + 1
    rows = _folded((d * u + e * v + f) / depth, x.shape[1], fill_mode)
    columns = _folded((a * u + b * v + c) / depth, x.shape[2], fill_mode)
    outside = ops.cast(ops.as_value(0, x.dtype) if fill is None else ops.reshape(fill, ()), x.dtype)

    def pixels(row: Value, column: Value) -> Value:
        inside = (row >= 0) & (row < x.shape[1]) & (column >= 0) & (column < x.shape[2])
        places = (ops.cast(ops.where(inside, p, 0), np.int64) for p in (row, column))
        found = ops.gather_at(x, [images, *places], negative=False)
        return ops.where(ops.unsqueeze(inside, -1), found, outside)

    def blend(place: Value, at: Callable[[Value], Value]) -> Value:
        below = ops.floor(place)
        first, second = (ops.cast(at(p), np.float32) for p in (below, below + 1))
        shares = [ops.unsqueeze(share, -1) for share in (below + 1 - place, place - below)]
        return shares[0] * first + shares[1] * second

    if interpolation == "NEAREST":
        y = pixels(ops.round_away(rows), ops.round_away(columns))
    else:
        y = ops.as_type(blend(rows, lambda row: blend(columns, partial(pixels, row))), x.dtype)
    return ops.where(ops.unsqueeze(ops.equal(depth, 0), -1), outside, y)


def _folded(places: Value, size: Dim, mode: str) -> Value:
    """Places beyond an axis, brought back as the fill mode says."""
    if mode == "CONSTANT":
        return places
    n = ops.as_value(size, np.float32)
    if mode == "REFLECT":
        past = abs(places) - ops.floor(abs(places) / (n * 2)) * (n * 2)
        before = ops.where(past > n, n * 2 - past, past - 1)
        places = ops.where(places < 0, before, ops.where(past >= n, n * 2 - past - 1, past))
    elif mode == "WRAP":  # TensorFlow counts the turns in steps of one pixel less than it moves
        turns = ops.floor(abs(places) / ops.maximum(n - 1, 1))
        after = ops.where(places > n - 1, places - n * turns, places)
        places = ops.where(places < 0, places + n * (turns + 1), after)
    else:
        ops.expect(mode == "NEAREST", f"the fill mode {mode!r} is not supported")
    return ops.clip(places, 0, n - 1)

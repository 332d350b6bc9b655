"""Resizing images. Coordinates are float32, as in LiteRT, since their last bit picks the pixel."""

from typing import NamedTuple

import numpy as np

from ferrule import ops
from ferrule.formats.tflite.table import on_stored
from ferrule.formats.tflite.tensors import expect_rank
from ferrule.graph import Dim, Value


Sizes = list[tuple[int, Dim]]


class Grid(NamedTuple):
    align_corners: bool
    half_pixel_centers: bool

    def spans(self, old: Dim, new: Dim) -> tuple[Dim, Dim]:
        """The two lengths that are laid over each other."""
        return (old - 1, new - 1) if self.align_corners and new > 1 else (old, new)

    def places(self, old: Dim, new: Dim) -> Value:
        """Where each new pixel lies, in old pixels."""
        top, bottom = (ops.as_value(span, np.float32) for span in self.spans(old, new))
        return (ops.cast(ops.iota(new), np.float32) + self.half_pixel_centers / 2) * (top / bottom)

    def centers(self, old: Dim, new: Dim) -> Value:
        """The same, measured from the center of the first old pixel."""
        return self.places(old, new) - self.half_pixel_centers / 2


def _sizes(x: Value, size: Value) -> Sizes:
    """Each axis with its new size, the width first."""
    expect_rank(x, 4)
    sizes = ops.dims(size)
    ops.expect(len(sizes) == 2 and all(n > 0 for n in sizes), f"cannot resize to {sizes}")
    return [(2, sizes[1]), (1, sizes[0])]


@on_stored("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(
    x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    for axis, new in _sizes(x, size):
        places = Grid(align_corners, half_pixel_centers).places(x.shape[axis], new)
        indices = ops.cast(ops.round_away(places) if align_corners else places, np.int64)
        x = ops.gather(x, ops.minimum(indices, x.shape[axis] - 1), axis, negative=False)
    return x


@on_stored("RESIZE_BILINEAR")
def resize_bilinear(
    x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    blend = {"f": _blend_floats, "u": _blend_unsigned, "i": _blend_signed}[x.dtype.kind]
    return blend(x, _sizes(x, size), Grid(align_corners, half_pixel_centers))


def _blend_floats(x: Value, sizes: Sizes, grid: Grid) -> Value:
    for axis, new in sizes:
        places = grid.centers(x.shape[axis], new)
        below = ops.floor(places)
        indices = ops.cast(ops.stack([below, ops.ceil(places)], 1), np.int64)
        weights = ops.stack([1 - (places - below), places - below], 1)
        x = ops.resample(x, axis, indices, ops.cast(weights, x.dtype))
    return x


def _blend_signed(x: Value, sizes: Sizes, grid: Grid) -> Value:
    """Places and weights have ten fraction bits, and the sum is rounded once."""
    y = ops.cast(x, np.int32 if x.dtype.itemsize == 1 else np.int64)
    for axis, new in sizes:
        old, new_span = grid.spans(x.shape[axis], new)
        scale = (1024 * old + new_span // 2) // new_span
        places = ops.iota(new) * scale + (scale // 2 - 512 if grid.half_pixel_centers else 0)
        weights = ops.cast(ops.stack([1024 - (places & 1023), places & 1023], 1), y.dtype)
        y = ops.resample(y, axis, ops.stack([places >> 10, (places >> 10) + 1], 1), weights)
    return ops.cast(ops.round_shift(y, 20), x.dtype)


def _blend_unsigned(x: Value, sizes: Sizes, grid: Grid) -> Value:
    """A float sum over the four corners. Its order decides ties, so the axes cannot take turns."""

    def neighbors(axis: int, new: Dim) -> list[tuple[Value, Value]]:
        places = grid.centers(x.shape[axis], new)
        below = ops.maximum(ops.floor(places), 0)
        past = ops.unsqueeze(places - below, range(1, 4 - axis))
        indices = (ops.cast(place, np.int64) for place in (below, ops.ceil(places)))
        inside = (ops.clip(index, 0, x.shape[axis] - 1) for index in indices)
        return list(zip(inside, (1 - past, past), strict=True))

    def corner(rows: Value, columns: Value) -> Value:
        picked = ops.gather(ops.gather(x, columns, 2, negative=False), rows, 1, negative=False)
        return ops.cast(picked, np.float32)

    across, down = (neighbors(*size) for size in sizes)
    a, b, c, d = (corner(i, j) * u * v for j, v in across for i, u in down)
    return ops.cast(a + b + c + d + 0.5, x.dtype)

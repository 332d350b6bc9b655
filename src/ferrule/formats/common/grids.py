"""Resizing images as TensorFlow and TFLite do. Coordinates are float32: the last bit matters."""

from typing import NamedTuple

import numpy as np

from ferrule import ops
from ferrule.formats.common.checks import expect_rank
from ferrule.formats.common.sizes import at_most
from ferrule.graph import Dim, Value

Sizes = list[tuple[int, Dim]]


class Grid(NamedTuple):
    align_corners: bool
    half_pixel_centers: bool

    def spans(self, old: Dim, new: Dim) -> tuple[Dim, Dim]:
        """The two lengths that are laid over each other."""
        inset = at_most(1, new - 1) if self.align_corners else 0  # one pixel has no span
        return old - inset, new - inset

    def places(self, old: Dim, new: Dim) -> Value:
        """Where each new pixel lies, in old pixels."""
        top, bottom = (ops.as_value(span, np.float32) for span in self.spans(old, new))
        return (ops.cast(ops.iota(new), np.float32) + self.half_pixel_centers / 2) * (top / bottom)

    def centers(self, old: Dim, new: Dim) -> Value:
        """The same, measured from the center of the first old pixel."""
        return self.places(old, new) - self.half_pixel_centers / 2


def new_sizes(x: Value, size: Value) -> Sizes:
    """Each axis with its new size, the width first."""
    expect_rank(x, 4)
    sizes = ops.dims(size)
    ops.expect(len(sizes) == 2 and all(n > 0 for n in sizes), f"cannot resize to {sizes}")
    return [(2, sizes[1]), (1, sizes[0])]


def resize_nearest(
    x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    for axis, new in new_sizes(x, size):
        places = Grid(align_corners, half_pixel_centers).places(x.shape[axis], new)
        indices = ops.cast(ops.round_away(places) if align_corners else places, np.int64)
        x = ops.gather(x, ops.minimum(indices, x.shape[axis] - 1), axis, negative=False)
    return x


def weighted(x: Value, axis: int, indices: Value, weights: Value) -> Value:
    """As `ops.resample`, but the number of taps may vary between calls."""
    if isinstance(indices.shape[1], int):
        return ops.resample(x, axis, indices, weights)
    taps = ops.gather(x, ops.clip(indices, 0, x.shape[axis] - 1), axis, negative=False)
    return ops.reduce("add", taps * ops.unsqueeze(weights, range(2, x.rank + 1 - axis)), axis + 1)


def blend_floats(x: Value, sizes: Sizes, grid: Grid) -> Value:
    for axis, new in sizes:
        places = grid.centers(x.shape[axis], new)
        below = ops.floor(places)
        indices = ops.cast(ops.stack([below, ops.ceil(places)], 1), np.int64)
        weights = ops.stack([1 - (places - below), places - below], 1)
        x = ops.resample(x, axis, indices, ops.as_type(weights, x.dtype))
    return x

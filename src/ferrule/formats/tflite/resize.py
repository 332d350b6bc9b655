"""Resizing images. Coordinates are float32, as in LiteRT, since their last bit picks the pixel."""

import numpy as np

from ferrule import ops
from ferrule.formats.tflite.table import on_stored
from ferrule.formats.tflite.tensors import expect_rank
from ferrule.graph import Dim, Value


def _sizes(x: Value, size: Value) -> list[tuple[int, Dim]]:
    """Each axis with its new size, the width first."""
    expect_rank(x, 4)
    sizes = ops.dims(size)
    ops.expect(len(sizes) == 2 and all(n > 0 for n in sizes), f"cannot resize to {sizes}")
    return [(2, sizes[1]), (1, sizes[0])]


def _places(old: Dim, new: Dim, align_corners: bool, half_pixel_centers: bool) -> Value:
    """Where each new pixel lies, measured in old pixels from the image's edge."""
    ends = int(align_corners and new > 1)
    scale = ops.as_value(old - ends, np.float32) / ops.as_value(new - ends, np.float32)
    return (ops.cast(ops.iota(new), np.float32) + half_pixel_centers / 2) * scale


@on_stored("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(
    x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    for axis, new in _sizes(x, size):
        places = _places(x.shape[axis], new, align_corners, half_pixel_centers)
        indices = ops.cast(ops.round_away(places) if align_corners else places, np.int64)
        x = ops.gather(x, ops.minimum(indices, x.shape[axis] - 1), axis, negative=False)
    return x


@on_stored("RESIZE_BILINEAR")
def resize_bilinear(
    x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    for axis, new in _sizes(x, size):
        places = _places(x.shape[axis], new, align_corners, half_pixel_centers)
        places = places - half_pixel_centers / 2
        below = ops.floor(places)
        indices = ops.cast(ops.stack([below, ops.ceil(places)], 1), np.int64)
        weights = ops.stack([1 - (places - below), places - below], 1)
        x = ops.resample(x, axis, indices, ops.cast(weights, x.dtype))
    return x

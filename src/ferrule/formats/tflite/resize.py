"""Resizing images. Coordinates are float32, as in LiteRT, since their last bit picks the pixel."""

import numpy as np

from ferrule import ops
from ferrule.formats.common import grids
from ferrule.formats.tflite.table import on_stored
from ferrule.graph import Dim, Value

on_stored("RESIZE_NEAREST_NEIGHBOR")(grids.resize_nearest)


@on_stored("RESIZE_BILINEAR")
def resize_bilinear(
    x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    ops.expect_kind("a bilinear resize", x, "fiu")
    blend = {"f": grids.blend_floats, "u": _blend_unsigned, "i": _blend_signed}[x.dtype.kind]
    return blend(x, grids.new_sizes(x, size), grids.Grid(align_corners, half_pixel_centers))


def _blend_signed(x: Value, sizes: grids.Sizes, grid: grids.Grid) -> Value:
    """Places and weights have ten fraction bits, and the sum is rounded once."""
    y = ops.cast(x, np.int32 if x.dtype.itemsize == 1 else np.int64)
    for axis, new in sizes:
        old, new_span = grid.spans(x.shape[axis], new)
        scale = (1024 * old + new_span // 2) // new_span
        places = ops.iota(new) * scale + (scale // 2 - 512 if grid.half_pixel_centers else 0)
        weights = ops.as_type(ops.stack([1024 - (places & 1023), places & 1023], 1), y.dtype)
        y = ops.resample(y, axis, ops.stack([places >> 10, (places >> 10) + 1], 1), weights)
    return ops.as_type(ops.round_shift(y, 20), x.dtype)


def _blend_unsigned(x: Value, sizes: grids.Sizes, grid: grids.Grid) -> Value:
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
    return ops.as_type(a + b + c + d + 0.5, x.dtype)

"""Tables of pixel addresses, with which a kernel reads a padded image and has no border cases."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Vec, select
from ferrule.graph import Value, ceil_div
from ferrule.kernels.kernel import Kernel


class PixelTable:
    """Rows of pixels at fixed offsets. Those outside the image point at a pixel of `fill`."""

    def __init__(self, k: Kernel, x: Value, fill: Any, rows: int, offsets: Sequence[int]) -> None:
        self.k, self.image, self.offsets = k, k.tensor(x), offsets
        self.lanes = k.lanes(np.dtype(np.int64))
        self.width = ceil_div(len(offsets), self.lanes) * self.lanes
        self.table = k.scratch(np.int64, rows * self.width)
        self.fill = k.weights(np.full(int(x.shape[-1]), fill, x.dtype))

    def set_row(self, row: Index, batch: Index, places: Sequence[Index], valid: Vec | bool) -> None:
        """Fill a table row with the pixels at `offsets` from `places`, along the image's width."""
        k, image = self.k, self.image
        *sizes, width = (k.dim(size) for size in image.layout.shape[1:-1])
        for place, size in zip(places, sizes, strict=False):
            valid = valid & (place >= 0) & (place < size)
        step = image.stride(-2) * image.pointer.dtype.itemsize
        first = image.at(batch, *places[:-1]).address + places[-1] * step
        end = k.index(select(valid, k.index(width), 0)).view(np.uint64)
        padded = np.resize(np.array(self.offsets, np.int64), self.width)
        for start in range(0, self.width, self.lanes):
            offsets = k.vector(padded[start : start + self.lanes])
            columns = offsets + places[-1]
            inside = columns.view(np.uint64) < end
            addresses = select(inside, offsets * step + first, self.fill.address)
            self.table[row * self.width + start] = addresses

    def load(self, row: Index, column: Index, channel: Index, span: Span) -> Vec:
        pixel = Pointer.at(self.table[row * self.width + column], self.image.pointer.dtype)
        return (pixel + channel).load(span)

"""Depthwise convolution and pooling: windows that slide over each channel by itself.

A tile is a few neighbouring output pixels, one vector of channels deep. Each input vector is
loaded once per window row and added to every pixel of the tile that sees it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ferrule.codegen import Index, Span, Target, Variable, Vec, maximum, minimum
from ferrule.codegen.dot import choose_dot
from ferrule.codegen.memory import CACHE_LINE
from ferrule.graph import Array, Node, Value, ceil_div, same, size_of, typical
from ferrule.graph.constants import Folded
from ferrule.kernels.algorithms import Algorithm, selector
from ferrule.kernels.blocked import MOST_TERMS, blocks, needs_blocks
from ferrule.kernels.kernel import FEWEST_TASKS, Kernel
from ferrule.kernels.packed import Storage
from ferrule.kernels.pixels import PixelTable
from ferrule.kernels.pointwise import EMITTERS, Epilogue
from ferrule.kernels.tiles import even_part
from ferrule.ops.packing import Packing
from ferrule.ops.products import Conv
from ferrule.ops.reductions import identity
from ferrule.ops.windows import Pool, Window

WIDEST_UNROLLED = 9  # a wider window's taps are looped over, as if each were a row
POOLED_ROWS = 5  # in a band
FEWEST_TILES, MOST_TILES = 4, 32  # in a task
FEWEST_VECTORS = 16  # of channels in a task, which repay its tables of addresses

# Adds one tap to a pixel's accumulator: (accumulator, input, tap in the row) -> accumulator.
Update = Callable[[Vec, Vec, int], Vec]


def _bands(window: Window, group: int) -> tuple[int, int, int, int]:
    """(taps per row, rows, bands, rows per band). A band is the rows that one dot product sums."""
    across = window.size[-1] if window.size[-1] <= WIDEST_UNROLLED else 1
    bands = ceil_div(rows := int(size_of(window.size)) // across, group)
    return across, rows, bands, ceil_div(rows, bands)


class Slider:
    """The loops of a depthwise convolution or a pooling.

    The window is `bands` groups of `members` rows of `across` taps. An integer dot instruction sums
    a band's rows within one lane, and a pool combines them first. Otherwise a band is one row.
    """

    def __init__(
        self, k: Kernel, out: Epilogue, window: Window, x: Value, fill: float, group: int = 1
    ) -> None:
        self.k, self.out, self.window = k, out, window
        self.across, self.rows, self.bands, self.members = _bands(window, group)
        self.pixels = even_part(out.shape[-2], min(k.target.registers // 2, 8))

        size, cache = x.size * x.dtype.itemsize, k.target.cache_bytes
        is_small = isinstance(size, int) and size <= 2 * cache
        self.is_large = not is_small and not k.target.is_microcontroller
        tile_bytes = (
            self.rows * self.pixels * window.strides[-1] * int(x.shape[-1]) * x.dtype.itemsize
        )
        self.length = self.pixels * min(max(cache // 2 // tile_bytes, FEWEST_TILES), MOST_TILES)

        self.seen_by: dict[int, list[tuple[int, int]]] = {}  # column: the (pixel, tap) there
        for pixel, tap in np.ndindex(self.pixels, self.across):
            column = pixel * window.strides[-1] + tap * window.dilations[-1]
            self.seen_by.setdefault(column, []).append((pixel, tap))
        self.table = PixelTable(k, x, fill, self.bands * self.members, sorted(self.seen_by))

    def emit(
        self,
        start: Vec,
        join: Callable[[Sequence[Vec]], Vec],
        updater: Callable[[Index, Index, int], Update],
        is_sum: bool = True,
    ) -> None:
        """`updater(channel, band, lanes)` loads a band's weights. `join` interleaves its rows."""
        k = self.k
        lanes = k.lanes(start.dtype)
        depth = self._depth(lanes)
        for place, first, lowest in self._tiles(lanes, depth):
            for offset, part in k.vectors(depth, lanes):
                channel, span = lowest + offset, part.tight
                if self.is_large:
                    self._prefetch(place, first, channel, span)
                totals = [Variable(start.splat(span.lanes)) for _ in range(self.pixels)]
                for band in self._bands(totals, is_sum):
                    update = updater(channel, band, span.lanes)
                    for i, column in enumerate(self.table.offsets):
                        rows = [band * self.members + m for m in range(self.members)]
                        rows = [row for row in rows if isinstance(row, Vec) or row < self.rows]
                        x = join([self.table.load(row, i, channel, span) for row in rows])
                        for pixel, tap in self.seen_by[column]:
                            totals[pixel].value = update(totals[pixel].value, x, tap)
                self._store([total.value for total in totals], place, first, channel, span)

    def _bands(self, totals: list[Variable], is_sum: bool) -> Iterator[Index]:
        k, each = self.k, MOST_TERMS // self.across
        if not (is_sum and needs_blocks(totals[0], self.bands * self.across)):
            is_uneven = self.bands == 2 and self.rows % 2  # unrolled, it skips the missing row
            yield from k.loop(self.bands, 2 if is_uneven else 1)
            return
        for block in blocks(k, totals, ceil_div(self.bands, each)):
            yield from k.range(block * each, minimum((block + 1) * each, self.bands))

    def _depth(self, lanes: int) -> int:
        """The channels of one task: all of them, unless the image has too few rows to share out."""
        rows, channels = map(typical, self.out.shape[:-2]), int(self.out.shape[-1])
        parts = range(1, ceil_div(FEWEST_TASKS, max(math.prod(rows), 1)) + 1)
        depths = [channels // n for n in parts if channels % (n * lanes) == 0]
        return min((n for n in depths if n >= FEWEST_VECTORS * lanes), default=channels)

    def _tiles(self, lanes: int, depth: int) -> Iterator[tuple[Sequence[Index], Index, Index]]:
        """Tasks go down a column of the image, which is narrow enough to keep its rows cached."""
        k, length, (batch, *outer, width, channels) = self.k, self.length, self.out.shape
        cost = self.bands * self.across + self.out.cost
        work = batch * size_of(outer) * width * ceil_div(channels, lanes) * cost
        grid = batch, ceil_div(width, length), *outer, int(channels) // depth
        for image, piece, *row, part in k.tasks(*grid, work=work):
            place = image, *row
            end = minimum((piece + 1) * length, k.dim(width))
            for first in k.range(piece * length, end, self.pixels):
                if not same(width % self.pixels, 0):  # move the last tile back, to stay in bounds
                    first = minimum(first, maximum(k.dim(width) - self.pixels, 0))
                self._point(place, first)
                yield place, first, part * depth

    def _prefetch(self, place: Sequence[Index], first: Index, channel: Index, span: Span) -> None:
        """Prefetch the next tile: the hardware prefetcher misses strides from pixel to pixel.

        Each vector of channels prefetches its share of that tile's output, and of its window's last
        row, which no earlier tile has read.
        """
        k, window, ahead = self.k, self.window, first + self.pixels
        axes = zip((*place[1:], ahead), window.strides, window.extents, window.pads, strict=True)
        corner = [at * stride + extent - 1 - k.dim(pads[0]) for at, stride, extent, pads in axes]
        streams = [
            (self.table.image.at(place[0], *corner), self.pixels * window.strides[-1]),
            (self.out.result.at(*place, ahead), self.pixels),
        ]
        for start, pixels in streams:
            for offset in range(0, pixels * span.reach, CACHE_LINE // start.dtype.itemsize):
                (start + (channel * pixels + offset)).prefetch()

    def _point(self, place: Sequence[Index], first: Index) -> None:
        k, window, count = self.k, self.window, self.bands * self.members
        size = (*window.size[:-1], window.size[-1] // self.across)
        for row in k.loop(count, unroll=count if count <= 6 else 1):
            axes = zip((*place[1:], first), k.unravel(row, size), range(len(size)), strict=True)
            places = [
                at * window.strides[i] + tap * window.dilations[i] - k.dim(window.pads[i][0])
                for at, tap, i in axes
            ]
            self.table.set_row(row, place[0], places, row < self.rows)

    def _store(
        self, totals: list[Vec], place: Sequence[Index], first: Index, channel: Index, span: Span
    ) -> None:
        k, width = self.k, self.k.dim(self.out.shape[-2])
        for is_whole in k.branches(width >= self.pixels):
            if is_whole:
                # Narrowing two vectors costs little more than narrowing one.
                each = 2 if self.out.result.dtype.itemsize < 4 and span.count is None else 1
                places = [(*place, first + pixel, channel) for pixel in range(len(totals))]
                for n in range(0, len(totals), each):
                    self.out.store_together(places[n : n + each], span, totals[n : n + each])
                continue
            spilled = k.stack(totals[0].dtype, len(totals) * span.lanes)
            for pixel, total in enumerate(totals):
                spilled[pixel * span.lanes] = total
            for i in k.loop(width):
                total = (spilled + i * span.lanes).load(Span(span.lanes))
                self.out.store((*place, i, channel), span, total)


@selector(Pool)
def select_pool(node: Node, target: Target) -> Algorithm:
    return Algorithm(emit_pool, contiguous=node.inputs)


def emit_pool(k: Kernel, out: Epilogue, op: Pool, x: Value) -> None:
    """A column's rows are combined once, for all the pixels that see it."""
    empty, combine = identity(op.function, x.dtype), EMITTERS[op.function]
    Slider(k, out, op.window, x, empty, POOLED_ROWS).emit(
        k.constant(empty, x.dtype),
        partial(reduce, combine),
        lambda channel, band, lanes: lambda total, seen, tap: combine(total, seen),
        is_sum=op.function == "add",
    )


@dataclass(frozen=True)
class Taps(Packing):
    """Depthwise filters as [vectors of channels, bands, taps, lanes] words."""

    storage: Storage
    lanes: int

    def evaluate(self, filters: Array) -> Array:
        dot, lanes = self.storage.dot, self.lanes
        across, rows, bands, members = _bands(Window.of(filters.shape[:-2]), dot.group)
        taps = filters.reshape(rows, across, -1)
        taps = np.pad(taps, [(0, bands * members - rows), (0, 0), (0, -taps.shape[2] % lanes)])
        words = dot.words(dot.panels(taps.reshape(bands, members, -1), taps[0].size))
        return self.storage.encode(words.reshape(bands * across, -1, lanes).swapaxes(0, 1))


def select_depthwise(x: Value, filters: Value, target: Target) -> Algorithm:
    storage = Storage.choose(target, choose_dot(target, x.dtype, filters.dtype), filters)
    packed = Folded(Taps(storage, target.lanes_of(storage.dot.word)), (filters,), storage.dtype)
    return Algorithm(emit_depthwise, (storage,), {"taps": packed})


def emit_depthwise(
    k: Kernel, out: Epilogue, op: Conv, x: Value, filters: Value, storage: Storage
) -> None:
    dot, packed = storage.dot, k.packed("taps", storage.dtype)
    slider, lanes = Slider(k, out, op.window, x, op.fill, dot.group), k.lanes(dot.word)
    bands, across = slider.bands, slider.across

    def updater(channel: Index, band: Index, width: int) -> Update:
        start = packed + (channel * (bands * across) + band * (across * lanes)) * dot.group
        factors = [storage.load(start, tap * lanes, width) for tap in range(across)]
        return lambda total, seen, tap: dot.add(total, seen, factors[tap])

    slider.emit(k.constant(0, dot.word), dot.join, updater)

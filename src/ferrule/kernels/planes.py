"""Windows that slide over a channels-first image, with vectors along its width.

A task copies the rows that it needs into scratch memory, with their padding, so that the window
meets no borders there. A pool combines its window's rows in that copy.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import product
from operator import itemgetter

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Target, Variable, Vec, maximum, minimum
from ferrule.graph import Node, Value, ceil_div, size_of
from ferrule.kernels.algorithms import Algorithm, selector
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.pointwise import EMITTERS, Epilogue
from ferrule.ops.planes import Planar
from ferrule.ops.reductions import identity
from ferrule.ops.windows import Pool, Window

DEPTH, HEIGHT, WIDTH = range(3)
MOST_COLUMNS, TASK_OUTPUTS = 256, 4096
MOST_UNROLLED = 25  # taps

Plane = tuple[Index, Index, Index]  # batch, channel, depth


class Planes:
    """A task is a band of rows by a piece of the width, in one plane. Missing axes have size 1."""

    def __init__(self, k: Kernel, out: Epilogue, window: Window, x: Value, fill: float) -> None:
        self.k, self.out, self.fill, self.lanes = k, out, fill, k.lanes(x.dtype)
        ones = (1,) * (5 - x.rank)
        groups = [0], [1], *([] for _ in ones), *([axis] for axis in range(2, x.rank))
        out.group(*groups)
        self.image = k.tensor(x).grouped(*groups)
        size, strides, apart = (ones + n for n in (window.size, window.strides, window.dilations))
        self.window = Window(size, strides, apart, ((0, 0),) * len(ones) + window.pads)
        self.extent, self.shape = (ones + shape[2:] for shape in (x.shape, out.shape))
        _, height, width = self.shape
        self.piece = min(width, MOST_COLUMNS) if isinstance(width, int) else MOST_COLUMNS
        self.band = TASK_OUTPUTS // self.piece
        if isinstance(height, int):
            self.band = ceil_div(height, ceil_div(height, self.band))
        spare = window.strides[-1] + 1  # the vectors that a row's last loads and stores overrun by
        self.pitch = int(ceil_div(self.reach(WIDTH, self.piece), self.lanes) + spare) * self.lanes
        self.blank = k.weights(np.full(self.pitch, fill, x.dtype))

    def reach(self, axis: int, outputs: Index) -> Index:
        """The inputs that so many neighbouring outputs span."""
        return (outputs - 1) * self.window.strides[axis] + self.window.extents[axis]

    def taps(self, axis: int) -> range:
        return range(0, self.window.extents[axis], self.window.dilations[axis])

    def tasks(self, cost: int) -> Iterator[tuple[Plane, Index, Index, Index, Index]]:
        """Each task's plane, its first row and column, and its counts of those."""
        k, (depth, height, width) = self.k, self.shape
        planes = *self.out.shape[:2], depth
        work = size_of(planes) * height * ceil_div(width, self.lanes) * (cost + self.out.cost)
        grid = ceil_div(height, self.band), ceil_div(width, self.piece)
        for batch, channel, layer, band, piece in k.tasks(*planes, *grid, work=work):
            top, left = band * self.band, piece * self.piece
            rows = minimum(k.dim(height) - top, self.band)
            yield (batch, channel, layer), top, left, rows, minimum(k.dim(width) - left, self.piece)

    def copy(
        self,
        to: Pointer,
        place: Sequence[Index],
        offsets: Sequence[Index],
        columns: Index,
        combine: Callable[[list[Vec]], Vec],
    ) -> None:
        """One padded row, from those at `offsets` below the top of the window at `place`."""
        k, window, (batch, channel, *output) = self.k, self.window, place
        front, top, left = (
            at * window.strides[i] - k.dim(window.pads[i][0]) for i, at in enumerate(output)
        )
        (depth, height, width), reach = map(k.dim, self.extent), self.reach(WIDTH, columns)
        before = minimum(maximum(0 - left, 0), reach)
        count = maximum(minimum(width - left, reach) - before, 0)
        rows = [
            self.image.at(batch, channel, z, y, left + before).unless(
                (z < 0) | (z >= depth) | (y < 0) | (y >= height), self.blank
            )
            for z, y in product([front + i for i in self.taps(DEPTH)], [top + i for i in offsets])
        ]
        self._pad(to, 0, before)
        for start, span in k.vectors(count, self.lanes):
            x = combine([(row + start).load(span) for row in rows])
            to[before + start] = x.splat(self.lanes)
        self._pad(to, before + count, reach)

    def _pad(self, to: Pointer, start: Index, end: Index) -> None:
        for at in self.k.range(start, end, self.lanes):
            to[at] = self.k.constant(self.fill, to.dtype, self.lanes)

    def load(self, row: Pointer, column: Index) -> list[Vec]:
        """What each tap sees for a vector of outputs, and between them, which `store` drops."""
        stride = self.window.strides[WIDTH]
        return [
            (row + column * stride + i).load(Span(self.lanes * stride)) for i in self.taps(WIDTH)
        ]

    def store(self, place: Sequence[Index], span: Span, x: Vec) -> None:
        self.out.store(place, span, x.shuffle(range(0, x.lanes, self.window.strides[WIDTH])))


@selector(Planar)
def select_planar(node: Node, target: Target) -> Algorithm:
    assert isinstance(node.op, Planar)
    emit = emit_planar_pool if isinstance(node.op.op, Pool) else emit_planar_convolution
    return Algorithm(emit, contiguous=node.inputs[:1])


def emit_planar_pool(k: Kernel, out: Epilogue, op: Planar, x: Value) -> None:
    assert isinstance(op.op, Pool)
    planes = Planes(k, out, op.op.window, x, identity(op.op.function, x.dtype))
    combine, pitch = partial(reduce, EMITTERS[op.op.function]), planes.pitch
    copies, offsets = k.scratch(x.dtype, planes.band * pitch), planes.taps(HEIGHT)
    for plane, top, left, rows, columns in planes.tasks(2 * sum(op.op.window.size)):
        for i in k.loop(rows):
            planes.copy(copies + i * pitch, (*plane, top + i, left), offsets, columns, combine)
        for i in k.loop(rows):
            for start, span in k.vectors(columns, planes.lanes):
                y = combine(planes.load(copies + i * pitch, start))
                y = y + 0.0 if op.op.function == "add" else y  # a sum is never -0
                planes.store((*plane, top + i, left + start), span, y)


def emit_planar_convolution(k: Kernel, out: Epilogue, op: Planar, x: Value, filters: Value) -> None:
    """On lines and images, not on volumes."""
    planes = Planes(k, out, op.op.window, x, 0)
    (_, down, across), pitch = planes.window.size, planes.pitch
    (_, stride, sideways), apart = planes.window.strides, planes.window.dilations[HEIGHT]
    weights = k.tensor(filters).grouped(range(x.rank - 2), [-1])
    copies = k.scratch(x.dtype, (planes.band * stride + down * apart) * pitch)
    is_unrolled = down == 1 or down * across <= MOST_UNROLLED
    for plane, top, left, rows, columns in planes.tasks(down * across):
        for i in k.loop(planes.reach(HEIGHT, rows)):
            planes.copy(copies + i * pitch, (*plane, top, left), [i], columns, itemgetter(0))
        held = [weights.at(tap, plane[1])[0] for tap in range(down * across) if is_unrolled]
        for i in k.loop(rows):
            for start, span in k.vectors(columns, planes.lanes):
                total = Variable(k.constant(0, x.dtype, planes.lanes * sideways))
                for line in k.loop(down, down if is_unrolled else 1):
                    row = copies + (i * stride + line * apart) * pitch
                    for n, seen in enumerate(planes.load(row, start)):
                        tap = line * across + n
                        factor = held[tap] if isinstance(tap, int) else weights.at(tap, plane[1])[0]
                        total.value = seen.fma(factor, total.value)
                planes.store((*plane, top + i, left + start), span, total.value)

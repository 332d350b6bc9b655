"""Windows that slide over a channels-first image, with vectors along its width.

A task copies the rows that it needs into scratch memory, with their padding, so that the window
meets no borders there. A pool combines its window's rows in that copy.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from operator import itemgetter

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Target, Variable, Vec, maximum, minimum
from ferrule.graph import Dim, Node, Value, ceil_div
from ferrule.kernels.algorithms import Algorithm, selector
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.pointwise import EMITTERS, Epilogue
from ferrule.ops.planes import Planar
from ferrule.ops.reductions import identity
from ferrule.ops.windows import Pool, Window

MOST_COLUMNS, TASK_OUTPUTS = 256, 4096
MOST_UNROLLED = 25  # taps

Place = tuple[Index, Index, Index, Index]  # batch, channel, row, column


class Planes:
    """A task is a band of rows by a piece of the width, in one plane. A line has one row."""

    def __init__(self, k: Kernel, out: Epilogue, window: Window, x: Value, fill: float) -> None:
        self.k, self.out, self.fill, self.lanes = k, out, fill, k.lanes(x.dtype)
        groups = [0], [1], range(2, x.rank - 1), [x.rank - 1]
        out.group(*groups)
        self.image = k.tensor(x).grouped(*groups)
        self.window = window if x.rank == 4 else _with_one_row(window)
        self.extent, self.shape = (_plane(shape) for shape in (x.shape, out.shape))
        height, width = self.shape
        self.piece = min(width, MOST_COLUMNS) if isinstance(width, int) else MOST_COLUMNS
        self.band = TASK_OUTPUTS // self.piece
        if isinstance(height, int):
            self.band = ceil_div(height, ceil_div(height, self.band))
        spare = window.strides[-1] + 1  # the vectors that a row's last loads and stores overrun by
        self.pitch = int(ceil_div(self.reach(1, self.piece), self.lanes) + spare) * self.lanes
        self.blank = k.weights(np.full(self.pitch, fill, x.dtype))

    def reach(self, axis: int, outputs: Index) -> Index:
        return (outputs - 1) * self.window.strides[axis] + self.window.extents[axis]

    def tasks(self, taps: int) -> Iterator[tuple[Place, Index, Index]]:
        """Each task's first output, and its rows and columns."""
        k, (height, width), planes = self.k, self.shape, self.out.shape[:2]
        work = planes[0] * planes[1] * height * ceil_div(width, self.lanes) * (taps + self.out.cost)
        grid = ceil_div(height, self.band), ceil_div(width, self.piece)
        for batch, channel, band, piece in k.tasks(*planes, *grid, work=work):
            top, left = band * self.band, piece * self.piece
            rows = minimum(k.dim(height) - top, self.band)
            yield (batch, channel, top, left), rows, minimum(k.dim(width) - left, self.piece)

    def copy(
        self,
        to: Pointer,
        place: Place,
        offsets: Sequence[Index],
        columns: Index,
        combine: Callable[[list[Vec]], Vec],
    ) -> None:
        """One padded row, from those at `offsets` below the top of the window at `place`."""
        k, window, (batch, channel, top, left) = self.k, self.window, place
        height, width = map(k.dim, self.extent)
        top, left = (
            at * window.strides[i] - k.dim(window.pads[i][0]) for i, at in enumerate((top, left))
        )
        reach = self.reach(1, columns)
        before = minimum(maximum(0 - left, 0), reach)
        count = maximum(minimum(width - left, reach) - before, 0)
        rows = [
            self.image.at(batch, channel, row, left + before).unless(
                (row < 0) | (row >= height), self.blank
            )
            for row in (top + offset for offset in offsets)
        ]
        self._pad(to, 0, before)
        for start, span in k.vectors(count, self.lanes):
            x = combine([(row + start).load(span) for row in rows])
            to[before + start] = x.splat(self.lanes)
        self._pad(to, before + count, reach)

    def _pad(self, to: Pointer, start: Index, end: Index) -> None:
        for at in self.k.range(start, end, self.lanes):
            to[at] = self.k.constant(self.fill, to.dtype, self.lanes)

    def load(self, row: Pointer, column: Index) -> Vec:
        """What a tap sees for a vector of outputs, and between them. `store` drops the latter."""
        stride = self.window.strides[1]
        return (row + column * stride).load(Span(self.lanes * stride))

    def store(self, place: Place, span: Span, x: Vec) -> None:
        self.out.store(place, span, x.shuffle(range(0, x.lanes, self.window.strides[1])))

    def taps(self, axis: int) -> range:
        return range(0, self.window.extents[axis], self.window.dilations[axis])


def _plane(shape: Sequence[Dim]) -> tuple[Dim, Dim]:
    return shape[2] if len(shape) == 4 else 1, shape[-1]


def _with_one_row(line: Window) -> Window:
    return Window((1, *line.size), (1, *line.strides), (1, *line.dilations), ((0, 0), *line.pads))


@selector(Planar)
def select_planar(node: Node, target: Target) -> Algorithm:
    assert isinstance(node.op, Planar)
    emit = emit_planar_pool if isinstance(node.op.op, Pool) else emit_planar_convolution
    return Algorithm(emit, contiguous=node.inputs[:1])


def emit_planar_pool(k: Kernel, out: Epilogue, op: Planar, x: Value) -> None:
    assert isinstance(op.op, Pool)
    planes = Planes(k, out, op.op.window, x, identity(op.op.function, x.dtype))
    combine = partial(reduce, EMITTERS[op.op.function])
    copies = k.scratch(x.dtype, planes.band * planes.pitch)
    for (batch, channel, top, left), rows, columns in planes.tasks(2 * sum(planes.window.size)):
        for i in k.loop(rows):
            place = batch, channel, top + i, left
            planes.copy(copies + i * planes.pitch, place, planes.taps(0), columns, combine)
        for i in k.loop(rows):
            for start, span in k.vectors(columns, planes.lanes):
                seen = [planes.load(copies + i * planes.pitch + j, start) for j in planes.taps(1)]
                y = combine(seen) + 0.0 if op.op.function == "add" else combine(seen)  # never -0
                planes.store((batch, channel, top + i, left + start), span, y)


def emit_planar_convolution(k: Kernel, out: Epilogue, op: Planar, x: Value, filters: Value) -> None:
    planes = Planes(k, out, op.op.window, x, 0)
    window, pitch = planes.window, planes.pitch
    (down, across), weights = window.size, k.tensor(filters).grouped(range(x.rank - 2), [-1])
    copies = k.scratch(x.dtype, (planes.band * window.strides[0] + window.extents[0]) * pitch)
    is_unrolled = down == 1 or down * across <= MOST_UNROLLED
    for place, rows, columns in planes.tasks(down * across):
        batch, channel, top, left = place
        for i in k.loop(planes.reach(0, rows)):
            planes.copy(copies + i * pitch, place, [i], columns, itemgetter(0))
        held = [weights.at(tap, channel).load() for tap in range(down * across) if is_unrolled]
        for i in k.loop(rows):
            for start, span in k.vectors(columns, planes.lanes):
                total = Variable(k.constant(0, x.dtype, planes.lanes * window.strides[1]))
                for line in k.loop(down, down if is_unrolled else 1):
                    row = copies + (i * window.strides[0] + line * window.dilations[0]) * pitch
                    for n, j in enumerate(planes.taps(1)):
                        tap = line * across + n
                        factor = held[tap] if isinstance(tap, int) else weights.at(tap, channel)[0]
                        total.value = planes.load(row + j, start).fma(factor, total.value)
                planes.store((batch, channel, top + i, left + start), span, total.value)

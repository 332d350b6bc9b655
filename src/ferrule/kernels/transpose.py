"""Pointwise kernels whose operands run along one axis and whose result runs along another.

Vectors are computed along the operands' axis, for several entries of the result's axis. That block
is then transposed in registers, so that every load and store is a whole vector.
"""

from __future__ import annotations

from dataclasses import dataclass

from ferrule.codegen import Pointer, Span, Vec, minimum
from ferrule.codegen.vec import interleave, transposed
from ferrule.graph import Dim, ceil_div, same, size_of, typical
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.layout import last_run
from ferrule.kernels.pointwise import FusedBody, cost_of

MOST_SIDE = 16  # a block must fit in the registers
BLOCK_LENGTH, BLOCK_WIDTH = 128, 64  # of a task, which fits the level 1 cache
MOST_COST = 12  # limits code size: the body is emitted once for each row of a block


@dataclass
class Transposing:
    k: Kernel
    body: FusedBody
    side: int
    along: tuple[int, ...]  # the axes that are contiguous in the operands
    across: tuple[int, ...]  # the axes that are contiguous in the result

    @staticmethod
    def of(k: Kernel, body: FusedBody, lanes: int) -> Transposing | None:
        axes = [axis for axis, dim in enumerate(body.shape) if not same(dim, 1)]
        strides = [[x.layout.strides[axis] for axis in axes] for x in body.operands.values()]
        whole = [steps for steps in strides if not any(same(step, 0) for step in steps)]
        dense = [i for i in range(len(axes)) if whole and all(same(s[i], 1) for s in whole)]
        across = last_run(body.layouts, axes)
        if (
            not dense
            or axes[dense[0]] in across
            or not same(body.result.layout.strides[axes[-1]], 1)
        ):
            return None
        along = last_run(body.layouts, axes[: dense[0] + 1])
        found = Transposing(k, body, min(lanes, MOST_SIDE), along, across)
        return found if found._pays() else None

    def _pays(self) -> bool:
        length, width = (typical(self._size(axes)) for axes in (self.along, self.across))
        is_large = 2 * length >= self.side >= 4 and (2 * width >= self.side or self._is_packed())
        return is_large and cost_of(self.body.graph.nodes) <= MOST_COST

    def _size(self, axes: tuple[int, ...]) -> Dim:
        return size_of(self.body.shape[axis] for axis in axes)

    def _is_packed(self) -> bool:
        """Whether the result's last axis is short and interleaved, like an image's RGB channels."""
        width, step = self._size(self.across), self.body.result.layout.strides[self.along[-1]]
        return isinstance(width, int) and width <= 4 and width < self.side and same(step, width)

    def emit(self) -> None:
        k, body, width = self.k, self.body, self._size(self.across)
        rest = tuple(a for a in range(len(body.shape)) if a not in self.along + self.across)
        body.group(rest, self.across, self.along)
        length, others = self._size(self.along), self._size(rest)
        grid = others, ceil_div(length, BLOCK_LENGTH), ceil_div(width, BLOCK_WIDTH)
        for place, i, j in k.tasks(*grid, work=others * ceil_div(length, self.side) * width * 8):
            for first, part in k.vectors_of_piece(width, self.side, j, BLOCK_WIDTH):
                last = self.side - 1 if part.count is None else part.count - 1
                for start, span in k.vectors_of_piece(length, self.side, i, BLOCK_LENGTH):
                    places = [(place, first + minimum(last, n), start) for n in range(part.reach)]
                    rows = [body.compute(body.graph.outputs[0], at, span, {}) for at in places]
                    corner = body.result.at(place, first, start)
                    if self._is_packed():
                        self._store_packed(corner, rows, span)
                    else:
                        self._store_transposed(corner, rows, span, part)

    def _store_packed(self, corner: Pointer, rows: list[Vec], span: Span) -> None:
        side, mixed = self.side, interleave(rows, len(rows))
        count = len(rows) * (side if span.count is None else span.count)
        for start in range(0, mixed.lanes, side):
            for needed in self.k.branches(start < count):
                if needed:
                    x = mixed.shuffle(range(start, start + side))
                    (corner + start).store(x, Span.of(side, minimum(count - start, side)))

    def _store_transposed(self, corner: Pointer, rows: list[Vec], span: Span, part: Span) -> None:
        step = self.body.result.stride(self.along[-1])
        for i, column in enumerate(transposed(rows)):
            for needed in self.k.branches(span.count is None or i < span.count):
                if needed:
                    (corner + step * i).store(column, part)

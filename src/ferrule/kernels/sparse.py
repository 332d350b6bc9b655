"""Products that skip the zeros of their left side, such as a ReLU leaves. See docs/matmul.md.

A tile is one row, so a weight is loaded for every multiply-add. That is as fast as the dense tile
only from the level 1 cache. So the depth is cut into blocks, and all rows pass over each in turn.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Target, Variable, Vec, integer, minimum
from ferrule.codegen.memory import CACHE_LINE
from ferrule.codegen.vec import concatenate
from ferrule.graph import Dim, ceil_div, typical
from ferrule.kernels.kernel import Kernel, Tensor
from ferrule.kernels.packed import Packed
from ferrule.kernels.panels import Right
from ferrule.kernels.pointwise import Epilogue
from ferrule.kernels.tiles import LONG_EPILOGUE, Depth, Tile, even_part

MASK_BITS = 64
BLOCK_BYTES = 24 << 10  # of weights
STRIP_ROWS, TASK_ROWS = 112, 25
FEW_ROWS = 8  # with fewer, many weights are never read

Weights = Callable[[Index], list[Vec]]  # for each word of a block


def sparse_tile(target: Target, columns: int) -> Tile:
    """Eight vectors hide the multiply-add's latency. Many more would leave blocks too shallow."""
    vectors = even_part(ceil_div(columns, target.lanes), 8 if target.lanes > 8 else 12)
    return Tile(1, vectors, target.lanes, vectors)


@dataclass
class SparseProduct:
    """[rows, depth] by a constant [depth, columns]."""

    k: Kernel
    out: Epilogue
    rows: Dim
    depth: Depth
    columns: int
    locate: Callable[[Index, Index, Index], Sequence[Index]]

    def __post_init__(self) -> None:
        k, self.words = self.k, int(self.depth.words)
        self.tile = tile = sparse_tile(k.target, self.columns)
        most = min(MASK_BITS, BLOCK_BYTES // (4 * tile.width) // tile.lanes * tile.lanes)
        self.pieces = int(ceil_div(self.words, most))  # how many blocks each run of the depth has
        self.length = int(ceil_div(self.words, self.pieces * tile.lanes) * tile.lanes)  # a block's
        self.blocks = self.depth.runs * self.pieces
        self.strip = _even_size(self.rows, STRIP_ROWS)
        self.starts = k.scratch(np.int64, self.strip)
        self.masks = k.scratch(np.int64, self.blocks * self.strip)
        self.sums = k.scratch(self.depth.dot.word, self.strip * tile.width)

    def emit(self, left: Tensor, right: Right) -> None:
        k, tile, strip, height = self.k, self.tile, self.strip, _even_size(self.strip, TASK_ROWS)
        panels, vectors = (ceil_div(self.columns, n) for n in (tile.width, tile.lanes))
        work = self.rows * vectors * (self.depth.steps + self.out.cost)
        grid = ceil_div(self.rows, strip), panels, ceil_div(strip, height)
        for (number, panel, part), parts in k.merged_tasks(*grid, work=work):
            top = number * strip + part * height
            end = minimum((number + 1) * strip, k.dim(self.rows))
            count = minimum(end - top, parts * height)
            with k.once(top * strip + parts - 1):  # a key for these very rows
                for i in map(k.opaque, k.loop(count)):
                    self._find_nonzeros(left.at(0, top + i), i)
            for column, spans in tile.panels(k, panel, self.columns):
                for block in map(k.opaque, k.loop(self.blocks)):
                    self._multiply(right, block, top, count, column, spans)

    def _find_nonzeros(self, row: Pointer, i: Index) -> None:
        self.starts[i] = row.address
        whole, rest = divmod(self.words, self.length)
        for run in self.k.loop(self.depth.runs):
            start = (row + self.depth.offset(run)).view(np.int32)
            masks = self.masks + (run * self.pieces * self.strip + i)
            for piece in self.k.loop(whole):
                masks[piece * self.strip] = self._mask(start + piece * self.length, self.length)
            if rest:
                masks[whole * self.strip] = self._mask(start + whole * self.length, rest)

    def _mask(self, start: Pointer, count: int) -> Vec:
        """A bit for each of these words, which is set unless all of the word's are clear."""
        lanes = self.tile.lanes
        spans = {at: Span.of(lanes, count - at) for at in range(0, count, lanes)}
        parts = [span.blend((start + at).load(span), 0) for at, span in spans.items()]
        parts += [parts[0].like(0)] * (MASK_BITS // lanes - len(parts))
        return ~integer.bit_mask(concatenate(parts).equals(0))

    def _multiply(
        self, right: Right, block: Index, top: Index, count: Index, column: Index, spans: list[Span]
    ) -> None:
        """Add one block's products to each row's sums. After the last block, store those."""
        k, dot = self.k, self.depth.dot
        run, piece = k.unravel(block, (self.depth.runs, self.pieces))
        first = piece * self.length
        offset = self.depth.offset(run) + first * dot.group
        weights = self._weights(right, run, first, column, spans)
        for i in map(k.opaque, k.loop(count)):
            self._prefetch(right, column, run * self.words + first + self.length, i, count)
            row = (Pointer.at(self.starts[i], dot.left) + offset).view(dot.word)
            totals = [Variable(k.constant(0, dot.word, span.lanes)) for span in spans]
            mask = Variable(self.masks[block * self.strip + i])
            with k.when(mask.value.to(bool)), k.repeat() as again:
                x = row[word := integer.trailing_zeros(bits := mask.value)]
                for total, w in zip(totals, weights(word), strict=True):
                    total.value = dot.add(total.value, x, w)
                mask.value = bits & (bits - 1)
                again.value = mask.value.to(bool)
            self._store(totals, spans, block, i, top + i, column)

    def _weights(
        self, right: Right, run: Index, first: Index, column: Index, spans: list[Span]
    ) -> Weights:
        """A block in a weight format is decoded once, if several rows will read it."""
        k, tile, panel = self.k, self.tile, right.uses(0, column, spans, 1)(0)
        if isinstance(right, Packed) or typical(self.rows) == 1:
            return lambda word: panel.vectors(run, first + word)
        copy = k.scratch(self.depth.dot.word, self.length * tile.width)
        for word in k.loop(minimum(self.words - first, self.length)):
            for j, x in enumerate(panel.vectors(run, first + word)):
                copy[word * tile.width + j * tile.lanes] = x
        return lambda word: self._load(copy + word * tile.width, spans)

    def _prefetch(self, right: Right, column: Index, step: Index, i: Index, count: Index) -> None:
        """The `count` rows share out fetching the next block, whose loads follow no pattern."""
        if not isinstance(right, Packed) or not right.is_large or typical(self.rows) < FEW_ROWS:
            return
        line, size = CACHE_LINE // 4, self.length * self.tile.width
        share = ceil_div(size, self.strip * line) * line
        start = Variable(self.k.index(i * share))
        with self.k.repeat() as again:
            for offset in range(0, share, line):
                (right.step(column, step) + start.value + offset).prefetch()
            start.value += count * share
            again.value = start.value < size

    def _store(
        self,
        totals: list[Variable],
        spans: list[Span],
        block: Index,
        i: Index,
        row: Index,
        column: Index,
    ) -> None:
        k, lanes, sums = self.k, self.tile.lanes, self.sums + i * self.tile.width
        with k.when(block > 0):
            for total, earlier in zip(totals, self._load(sums, spans), strict=True):
                total.value += earlier
        for is_last in k.branches(block >= self.blocks - 1):
            is_inline = is_last and self.out.cost < LONG_EPILOGUE
            for j, (total, span) in enumerate(zip(totals, spans, strict=True)):
                if is_inline:
                    self.out.store(self.locate(0, row, column + j * lanes), span, total.value)
                else:
                    sums[j * lanes] = total.value
            if is_last and not is_inline:
                for start, span in k.vectors(sum(span.reach for span in spans), lanes):
                    x = (sums + start).load(Span(span.lanes))
                    self.out.store(self.locate(0, row, column + start), span, x)

    def _load(self, start: Pointer, spans: list[Span]) -> list[Vec]:
        return [(start + j * self.tile.lanes).load(Span(s.lanes)) for j, s in enumerate(spans)]


def _even_size(count: Dim, most: int) -> int:
    """The size of equal parts that are no larger than `most`."""
    return int(ceil_div(count, ceil_div(count, most))) if isinstance(count, int) and count else most

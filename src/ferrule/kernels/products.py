"""GEMM: the loops around the micro-kernel, and the epilogue. See docs/matmul.md."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ferrule.codegen import Index, Pointer, Span, Target, Variable, Vec, minimum
from ferrule.codegen.dot import Dot, byte_dots, choose_dot
from ferrule.codegen.fitting import best_byte_dot
from ferrule.codegen.vec import concatenate
from ferrule.graph import Constant, Dim, Node, Value, ceil_div, same, size_of
from ferrule.kernels.algorithms import Algorithm, selector
from ferrule.kernels.decoded import EncodedLayout
from ferrule.kernels.kernel import FEWEST_TASKS, Kernel, Tensor
from ferrule.kernels.packed import PanelLayout
from ferrule.kernels.panels import InPlace, Right
from ferrule.kernels.pointwise import Epilogue
from ferrule.kernels.sparse import SparseProduct, sparse_tile
from ferrule.kernels.tiles import LONG_EPILOGUE, Depth, Tile, are_few, multiply
from ferrule.ops.products import NARROW, Conv, MatMul
from ferrule.ops.weight_formats import encoded

LONG_DEPTH = 192  # micro-kernel steps. From there on, an unrolled epilogue gains nothing.
MANY_COLUMNS = 128
MOST_TILES, TASK_TILES = 34, 8  # in a strip, and in a part of one that threads can share


class Task(NamedTuple):
    """The rows from `first` to `end` of one matrix, by one panel."""

    matrix: Index
    first: Index
    end: Index
    panel: Index


@dataclass
class Product:
    """`count` GEMMs of [rows, depth] by [depth, columns]."""

    k: Kernel
    out: Epilogue
    count: Dim
    rows: Dim
    depth: Depth
    columns: Dim
    locate: Callable[[Index, Index, Index], Sequence[Index]]  # matrix, row, column in the result
    are_interleaved: bool = False  # whether the matrices' rows share lines of memory, as groups do

    def __post_init__(self) -> None:
        self.tile = Tile.choose(self.k.target, self.depth.dot, self.rows, self.columns)
        self.strip, self.task_rows = self._strip_rows()

    def _strip_rows(self) -> tuple[int, int]:
        """The rows of a strip and of a task. Fewer fit the cache better, but reread weights."""
        cache, tile = self.k.target.cache_bytes, self.tile.rows
        if self.k.in_task:  # the enclosing kernel has already split the rows among tasks
            rows = tile * int(ceil_div(self.rows, tile) if isinstance(self.rows, int) else 32)
            return rows, rows
        steps, columns = (
            n if isinstance(n, int) else 256 for n in (self.depth.steps, self.columns)
        )
        row_bytes = steps * self.depth.dot.word.itemsize
        budget = cache // 64 if row_bytes * columns <= cache // 4 else cache // 2
        is_huge = row_bytes * columns > 4 * cache  # its weights come from main memory
        tiles = MOST_TILES if is_huge else min(max(budget // (row_bytes * tile), 4), MOST_TILES)
        if isinstance(self.rows, int):
            needed, panels = ceil_div(self.rows, tile), ceil_div(columns, self.tile.width)
            strips = ceil_div(needed, tiles)
            if same(self.count, 1) and row_bytes * columns <= cache:
                strips = max(strips, min(ceil_div(FEWEST_TASKS, panels), ceil_div(needed, 2)))
            tiles = ceil_div(needed, strips)
        parts = ceil_div(tiles, TASK_TILES) if is_huge and not are_few(self.rows) else 1
        return tiles * tile, ceil_div(tiles, parts) * tile

    def emit(self, left: Tensor, right: Right) -> None:
        """`left.at(matrix, row)` is where a row starts."""
        for task in self._tasks(self.tile.width):
            self._multiply(left, right, task)

    def emit_for_few_rows(self, left: Tensor, weights: PanelLayout | EncodedLayout) -> None:
        """If there turns out to be one row, it gets the wide tile that one row needs."""
        k, single = self.k, replace(self, rows=1)
        panels, each = ceil_div(self.columns, self.tile.width), single.tile.width // self.tile.width
        wide, narrow = (weights.open(k, self.depth, p.tile) for p in (single, self))
        for task in self._tasks(single.tile.width):
            for is_single in k.branches(k.dim(self.rows) <= 1):
                if is_single:
                    single._multiply(left, wide, task._replace(first=0, end=1))
                    continue
                first = task.panel * each
                for panel in k.range(first, minimum(first + each, k.dim(panels))):
                    self._multiply(left, narrow, task._replace(panel=panel), least=2)

    def _tasks(self, width: int) -> Iterator[Task]:
        k, strips, panels = self.k, ceil_div(self.rows, self.strip), ceil_div(self.columns, width)
        vectors = self.count * self.rows * ceil_div(self.columns, self.tile.lanes)
        work, end = vectors * (self.depth.steps + self.out.cost), k.dim(self.rows)
        outer = (strips, self.count) if self.are_interleaved else (self.count, strips)
        parts = ceil_div(self.strip, self.task_rows)
        for (i, j, panel, part), count in k.merged_tasks(*outer, panels, parts, work=work):
            matrix, strip = (j, i) if self.are_interleaved else (i, j)
            top, rows = strip * self.strip, minimum((part + count) * self.task_rows, self.strip)
            task = Task(matrix, top + part * self.task_rows, minimum(top + rows, end), panel)
            for has_rows in k.branches(parts == 1 or task.first < end):
                if has_rows:
                    yield task

    def _multiply(self, left: Tensor, right: Right, task: Task, least: int = 1) -> None:
        """`least` is the lowest tile that gets code of its own."""
        assert left.dtype == self.depth.dot.left
        k, tile, (matrix, first, end, number) = self.k, self.tile, task
        for column, spans in tile.panels(k, number, self.columns):
            panel = right.uses(matrix, column, spans, self.strip // tile.rows)
            for use in map(k.opaque, k.loop(ceil_div(end - first, tile.rows))):
                top = self._top(first + use * tile.rows)
                for height in self._heights(end - top, least):
                    rows = self._starts(left, matrix, top, height)
                    self._prefetch(left, rows)
                    accumulators = multiply(k, self.depth, rows, panel(use), spans)
                    self._store(accumulators, spans, matrix, top, column)

    def _prefetch(self, left: Tensor, rows: list[Pointer]) -> None:
        """A group reads a piece of each pixel, a pattern that the CPU does not follow."""
        k, is_grouped = self.k, self.are_interleaved and not same(self.count, 1)
        if not is_grouped or k.target.is_microcontroller:
            return
        for _, stride in left.layout.runs((left.groups or ())[1])[-1:]:
            ahead = self.depth.offset(self.depth.runs - 1) + self.strip * k.dim(stride)
            for row in rows:
                (row + ahead).prefetch()

    def _heights(self, remaining: Index, height: int) -> Iterator[int]:
        """Branch on a tile's height: if rows tend to be few, each power of two gets its code."""
        if not are_few(self.rows) or height >= self.tile.rows:
            yield self.tile.rows
            return
        for fits in self.k.branches(remaining <= height):
            yield from [height] if fits else self._heights(remaining, 2 * height)

    def _starts(self, left: Tensor, matrix: Index, top: Index, count: int) -> list[Pointer]:
        """The address of each row of a tile. Patches on one image line share one division."""
        k, runs = self.k, left.layout.runs((left.groups or ())[1])
        if len(runs) < 2 or isinstance(runs[-1][0], int):
            return [left.at(matrix, self._row(top, i)) for i in range(count)]
        first, (length, stride) = left.at(matrix, top), runs[-1]
        starts = [Variable((first + i * k.dim(stride)).address) for i in range(count)]
        with k.when(k.unravel(top, [size for size, _ in runs])[-1] + count > k.dim(length)):
            for i, start in enumerate(starts[1:], 1):
                start.value = left.at(matrix, self._row(top, i)).address
        return [Pointer.at(start.value, first.dtype, first.frozen) for start in starts]

    def _top(self, top: Index) -> Index:
        """A tile's first row. With a fixed row count, the last tile moves up to stay in bounds."""
        if isinstance(self.rows, int) and self.rows % self.tile.rows:
            top = minimum(top, self.rows - self.tile.rows)
        return top

    def _row(self, top: Index, i: Index) -> Index:
        """Row i of a tile, clamped to the last row, so that edge tiles need no extra code."""
        if same(self.rows % self.tile.rows, 0):
            return self.k.within(top, self.tile.rows, i)
        is_inside = isinstance(self.rows, int) or (isinstance(i, int) and i == 0)
        return top + i if is_inside else minimum(top + i, self.k.dim(self.rows) - 1)

    def _store(
        self,
        accumulators: list[list[Vec]],
        spans: list[Span],
        matrix: Index,
        top: Index,
        column: Index,
    ) -> None:
        lanes = self.tile.lanes
        # Join vectors in pairs: packing two to a narrower type costs the same as one, and in a long
        # epilogue they hide each other's latency.
        gains = self.out.result.dtype.itemsize < 4 or self.out.cost >= LONG_EPILOGUE
        if gains and len(spans) % 2 == 0 and spans[-1].reach == lanes:
            pairs = range(0, len(spans), 2)
            accumulators = [[concatenate(row[j : j + 2]) for j in pairs] for row in accumulators]
            lanes *= 2
            spans = [Span(lanes)] * len(accumulators[0])

        def place(i: Index, j: int) -> Sequence[Index]:
            return self.locate(matrix, self._row(top, i), column + j * lanes)

        is_deep = not isinstance(self.depth.steps, int) or self.depth.steps >= LONG_DEPTH
        if self.out.cost < LONG_EPILOGUE and not is_deep:
            for j in range(len(spans)):  # by column, so that a bias is loaded once
                for i, row in enumerate(accumulators):
                    self.out.store(place(i, j), spans[j], row[j])
            return
        self._store_in_a_loop(accumulators, spans, lanes, place)

    def _store_in_a_loop(
        self,
        accumulators: list[list[Vec]],
        spans: list[Span],
        lanes: int,
        place: Callable[[Index, int], Sequence[Index]],
    ) -> None:
        k, height = self.k, len(accumulators)
        spilled = k.stack(accumulators[0][0].dtype, height * len(spans) * lanes)
        for i, x in enumerate(x for row in accumulators for x in row):
            spilled[i * lanes] = x
        is_long = (
            self.out.cost >= LONG_EPILOGUE and spans[-1].count is None and spans[-1].lanes == lanes
        )
        each = 2 if is_long and height % 2 == 0 and 1 < k.target.lanes < 16 else 1
        for first in k.range(0, height, each):
            rows = [first + i for i in range(each)]
            for j, span in enumerate(spans):
                xs = [(spilled + (n * len(spans) + j) * lanes).load(Span(span.lanes)) for n in rows]
                self.out.store_together([place(n, j) for n in rows], span, xs)


Weights = PanelLayout | EncodedLayout | None  # how a constant right-hand side is packed


def choose_product(
    target: Target, node: Node, matrices: Value, count: int = 1, runs: int = 1
) -> tuple[Dot, Weights, dict[str, Constant]]:
    """The dot instruction, the weights' layout and the packed weights, for a constant right side.

    `matrices` is `count` matrices stacked vertically. Each left row is `runs` contiguous pieces.
    """
    assert matrices.constant and isinstance(node.op, MatMul | Conv)
    x, rows, columns = node.inputs[0], size_of(node.output.shape[:-1]), int(matrices.shape[1])
    dot = choose_dot(target, x.dtype, matrices.dtype)
    if x.dtype.itemsize == 1:
        dot, *others = byte_dots(target)
        dot = matrices.constant.fact(best_byte_dot, count * runs, target) if others else dot
    skips_zeros = node.op.skips_zeros
    tile = sparse_tile(target, columns) if skips_zeros else Tile.choose(target, dot, rows, columns)
    if (parts := encoded(matrices)) and (
        found := EncodedLayout.choose(parts, tile, not are_few(rows))
    ):
        return dot, found, found.pack(parts)
    layout = PanelLayout.choose(target, dot, tile, matrices, count, runs)
    return dot, layout, {"panels": layout.pack(matrices)}


def overread(x: Value, weights: Value) -> tuple[Value, ...]:
    """`x`, if loading its 8-bit or 16-bit rows 32 bits at a time reads past their end."""
    is_whole = x.dtype not in NARROW or same(weights.shape[-2] * x.dtype.itemsize % 4, 0)
    return () if is_whole else (x,)


@selector(MatMul)
def select_matmul(node: Node, target: Target) -> Algorithm:
    assert isinstance(node.op, MatMul)
    (a, b), columns = node.inputs, node.output.shape[-1]
    if b.constant and b.rank == 2:
        dot, weights, packed = choose_product(target, node, b)
    else:
        dot, weights, packed = choose_dot(target, a.dtype, b.dtype), None, {}
    # Rows of `a` must be contiguous if they are 8-bit or 16-bit, since the dot instruction loads 32
    # bits at once; or if there are many columns, since each panel would repeat the strided loads.
    is_reread = a.dtype in NARROW or (isinstance(columns, int) and columns >= MANY_COLUMNS)
    contiguous = (a, b) if is_reread or node.op.skips_zeros else (b,)
    return Algorithm(emit_matmul, (dot, weights), packed, contiguous, overread=overread(a, b))


def emit_matmul(
    k: Kernel,
    out: Epilogue,
    op: MatMul,
    a: Value,
    b: Value,
    dot: Dot,
    weights: Weights,
    is_new: Vec | None = None,
) -> None:
    last, (length, columns) = a.rank - 1, b.shape[-2:]
    batch = range(b.rank - 2)  # under a single right matrix, the left batch is just more rows
    groups = batch, range(len(batch), last), [last]
    out.group(*groups)
    count, rows = (size_of(out.shape[axis] for axis in group) for group in groups[:2])
    left = k.tensor(a).broadcast((*out.shape[:-1], length)).grouped(*groups)
    depth = Depth(dot, length, left.stride(last))
    if op.skips_zeros and weights:
        sparse = SparseProduct(k, out, rows, depth, int(columns), lambda *at: at)
        return sparse.emit(left, weights.open(k, depth, sparse.tile))

    product = Product(k, out, count, rows, depth, columns, lambda *at: at)
    if weights and are_few(rows) and columns >= MANY_COLUMNS:
        product.emit_for_few_rows(left, weights)
    elif weights:
        product.emit(left, weights.open(k, depth, product.tile))
    else:
        matrices = k.tensor(b).broadcast((*out.shape[: len(batch)], length, columns))
        matrices = matrices.grouped(batch, [-2], [-1])
        product.emit(left, InPlace(depth, lambda *at: at, matrices, is_new))

"""Matrix products, and convolutions as matrix products.

There are three stages: pack a strip of left rows into scratch memory where they need it, multiply
it by each panel one tile at a time, and hand each tile to the epilogue. A convolution's left rows
are its patches, so padding, strides and dilation end at the first stage.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Vec, minimum
from ferrule.codegen.dot import Dot, choose_dot
from ferrule.graph import Dim, Value, ceil_div, same, size_of
from ferrule.kernels.kernel import Kernel, Tensor
from ferrule.kernels.pointwise import Epilogue
from ferrule.kernels.tiles import InPlace, Packed, Tile, multiply
from ferrule.ops.products import Conv, MatMul, flipped

LONG_EPILOGUE = 24  # from this cost on, a tile's rows share one copy of the epilogue


@dataclass
class Product:
    """`count` products of [rows, depth] by [depth, columns]."""

    k: Kernel
    out: Epilogue
    dot: Dot
    count: Dim
    rows: Dim
    depth: Dim
    columns: Dim
    locate: Callable[[Index, Index, Index], Sequence[Index]]  # matrix, row, column in the result

    def __post_init__(self) -> None:
        self.tile = Tile.choose(self.k, self.dot, self.rows, self.columns)
        self.steps: Dim = ceil_div(self.depth, self.dot.group)
        self.strip = self._strip_rows()

    def _strip_rows(self) -> int:
        """Short strips stay near the core; but every strip reads all the weights again."""
        cache, tile = self.k.target.cache_bytes, self.tile.rows
        steps, columns = (n if isinstance(n, int) else 256 for n in (self.steps, self.columns))
        row_bytes = steps * self.dot.word.itemsize
        budget = cache // 64 if row_bytes * columns <= cache // 4 else cache // 2
        tiles = min(max(budget // (row_bytes * tile), 4), 32)
        if isinstance(self.rows, int):
            needed = ceil_div(self.rows, tile)
            tiles = ceil_div(needed, ceil_div(needed, tiles))
        return tiles * tile

    def emit_packed(
        self, pack: Callable[[Index, Index, Pointer], None], right: Packed | InPlace
    ) -> None:
        """`pack(matrix, row, pointer)` writes one left row."""
        k, length = self.k, self.steps * self.dot.group
        strip = k.scratch(self.dot.left, self.strip * length)

        def prepare(matrix: Index, first: Index, count: Index) -> None:
            with k.once(matrix * k.dim(self.rows) + first):
                for i in k.loop(count):
                    pack(matrix, first + i, strip + i * k.dim(length))

        self.emit(lambda matrix, first, i: strip + i * k.dim(length), 1, right, prepare)

    def emit(
        self,
        left: Callable[[Index, Index, Index], Pointer],
        stride: Index,
        right: Packed | InPlace,
        prepare: Callable[[Index, Index, Index], None] = lambda matrix, first, count: None,
    ) -> None:
        """`left(matrix, first, i)` is row i of the strip that starts at row `first`."""
        k, tile, end = self.k, self.tile, self.k.dim(self.rows)
        grid = self.count, ceil_div(self.rows, self.strip), ceil_div(self.columns, tile.width)
        vectors = self.count * self.rows * ceil_div(self.columns, tile.lanes)
        for matrix, strip, number in k.tasks(*grid, work=vectors * (self.steps + self.out.cost)):
            first = strip * self.strip
            count = minimum(end - first, self.strip)
            prepare(matrix, first, count)
            for column, spans in tile.panels(k, number, self.columns):
                for turn in k.loop(ceil_div(count, tile.rows)):
                    top = turn * tile.rows
                    rows = [left(matrix, first, self._row(top, i, count)) for i in range(tile.rows)]
                    panel = right.panel(matrix, column, spans, turn, self.strip // tile.rows)
                    sums = multiply(k, self.dot, rows, stride, panel, len(spans), self.steps)
                    self._store(sums, spans, matrix, first, top, count, column)

    def _row(self, top: Index, i: Index, count: Index) -> Index:
        """A tile that overhangs the end repeats the last row, and so needs no code of its own."""
        fits = same(self.rows % self.tile.rows, 0) or (isinstance(i, int) and i == 0)
        return top + i if fits else minimum(top + i, count - 1)

    def _store(
        self,
        sums: list[list[Vec]],
        spans: list[Span],
        matrix: Index,
        first: Index,
        top: Index,
        count: Index,
        column: Index,
    ) -> None:
        k, lanes = self.k, self.tile.lanes

        def store(i: Index, j: int, x: Vec) -> None:
            at = self.locate(matrix, first + self._row(top, i, count), column + j * lanes)
            self.out.store(at, spans[j], x)

        if self.out.cost < LONG_EPILOGUE:
            for j in range(len(spans)):  # by column, so that a bias is loaded once
                for i, row in enumerate(sums):
                    store(i, j, row[j])
            return
        spilled = k.stack(self.dot.word, len(sums) * len(spans) * lanes)
        for place, x in enumerate(x for row in sums for x in row):
            spilled[place * lanes] = x
        for n in k.loop(len(sums)):
            for j in range(len(spans)):
                store(n, j, (spilled + (n * len(spans) + j) * lanes).load(Span(lanes)))


def dot_for(k: Kernel, op: MatMul | Conv, left: Value, right: Value) -> Dot:
    return choose_dot(k.target, flipped(left.dtype) if op.flip else left.dtype, right.dtype)


def copy_row(
    k: Kernel, to: Pointer, source: Pointer, count: Dim, flip: bool, stride: Index = 1
) -> None:
    for start, span in k.vectors(k.dim(count), k.lanes(to.dtype)):
        x = (source + start * stride).load(span, stride)
        (to + start).store((((x ^ 0x80).view(flipped(x.dtype))) if flip else x).to(to.dtype), span)


def emit_matmul(k: Kernel, out: Epilogue, op: MatMul, a: Value, b: Value) -> None:
    last, dot, (depth, columns) = a.rank - 1, dot_for(k, op, a, b), b.shape[-2:]
    batch = range(b.rank - 2)  # under a single right matrix, the left batch is just more rows
    groups = batch, range(len(batch), last), [last]
    out.group(*groups)
    count, rows = (size_of(out.shape[axis] for axis in group) for group in groups[:2])
    product = Product(k, out, dot, count, rows, depth, columns, lambda *at: at)

    right: Packed | InPlace
    if b.data is not None and b.rank == 2:
        right = Packed(k, dot, product.tile, b.data[None])
    else:
        matrices = k.tensor(b).broadcast((*out.shape[: len(batch)], depth, columns))
        right = InPlace(dot, depth, lambda *at: at, matrices.grouped(batch, [-2], [-1]))

    left = k.tensor(a).broadcast((*out.shape[:-1], depth)).grouped(*groups)
    has_words = same(depth % dot.group, 0) and left.layout.has_dense_rows
    if dot.group == 1 or (has_words and a.dtype == dot.left and not op.flip):
        product.emit(lambda matrix, first, i: left.at(matrix, first + i), left.stride(last), right)
        return

    def pack(matrix: Index, row: Index, to: Pointer) -> None:
        copy_row(k, to, left.at(matrix, row), depth, op.flip, left.stride(last))

    product.emit_packed(pack, right)


def emit_patches(k: Kernel, out: Epilogue, op: Conv, x: Value, weights: Value) -> None:
    last, dot = x.rank - 1, dot_for(k, op, x, weights)
    channels, width = int(weights.shape[-2]), int(weights.shape[-1]) // op.groups
    depth = int(size_of(op.window.size)) * channels

    def locate(group: Index, row: Index, column: Index) -> Sequence[Index]:
        return row, group * width + column

    out.group(range(last), [last])
    product = Product(k, out, dot, op.groups, size_of(out.shape[:-1]), depth, width, locate)
    right: Packed | InPlace
    if weights.data is not None:
        matrices = weights.data.reshape(depth, op.groups, width).swapaxes(0, 1)
        right = Packed(k, dot, product.tile, matrices)
    else:
        right = InPlace(dot, depth, locate, k.tensor(weights).grouped(range(last), [last]))

    image, fill = k.tensor(x), k.weights(np.full(channels, op.fill, x.dtype))

    def pack(group: Index, row: Index, to: Pointer) -> None:
        _pack_patch(k, op, image, fill, k.unravel(row, out.shape[:-1]), group, channels, to)

    product.emit_packed(pack, right)


def _pack_patch(
    k: Kernel,
    op: Conv,
    image: Tensor,
    fill: Pointer,
    pixel: Sequence[Index],
    group: Index,
    channels: int,
    to: Pointer,
) -> None:
    window, spatial = op.window, image.layout.shape[1:-1]
    axes = zip(pixel[1:], window.strides, window.pads, strict=True)
    corner = [place * stride - k.dim(before) for place, stride, (before, _) in axes]

    def inside(places: Sequence[Index], extents: Sequence[int]) -> Vec:
        result = k.constant(True, bool)
        for place, extent, size in zip(places, extents, spatial, strict=True):
            result = result & (place >= 0) & (place + extent <= k.dim(size))
        return result

    # Away from the border, the taps along the last axis are usually one run of memory.
    joined = window.dilations[-1] == 1 and same(image.layout.strides[-2], channels)
    for interior in k.branches(inside(corner, window.extents) if window.is_padded else True):
        run = window.size[-1] if interior and joined else 1
        size = (*window.size[:-1], window.size[-1] // run)
        taps = int(size_of(size))
        for tap in k.loop(taps, unroll=taps if interior and taps <= 7 else 1):
            steps = zip(corner, k.unravel(tap, size), window.dilations, strict=True)
            places = [start + step * dilation for start, step, dilation in steps]
            source = image.at(pixel[0], *places, group * channels)
            if not interior:
                source = source.unless(~inside(places, [1] * len(size)), fill)
            copy_row(k, to + tap * (run * channels), source, run * channels, op.flip)

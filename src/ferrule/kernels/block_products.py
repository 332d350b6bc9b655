"""Products of block-quantized weights by 8-bit rows. docs/matmul.md describes them."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product

import numpy as np

from ferrule import ops
from ferrule.codegen import Index, Pointer, Span, Target, Vec, maximum, minimum, select
from ferrule.codegen.convert import cast
from ferrule.codegen.memory import CACHE_LINE
from ferrule.codegen.nibbles import MOST_STEPS, nibble_dot
from ferrule.codegen.vec import concatenate
from ferrule.graph import Array, Node, Value, ceil_div, same, size_of
from ferrule.kernels.algorithms import Algorithm, selector
from ferrule.kernels.decoded import EncodedLayout, EncodedPanels
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.pointwise import Epilogue
from ferrule.kernels.tiles import Tile
from ferrule.ops.block_products import LEAST_REACH, TRAILER, BlockMatMul, QuantizeRows
from ferrule.ops.weight_formats import encoded

STRIP_TILES = 16
PREFETCH_BYTES = 2048  # ahead of the codes that one row is multiplied by


@selector(QuantizeRows)
def select_quantize_rows(node: Node, target: Target) -> Algorithm:
    return Algorithm(emit_quantize_rows, contiguous=node.inputs)


def emit_quantize_rows(k: Kernel, out: Epilogue, op: QuantizeRows, x: Value) -> None:
    groups, lanes = (range(x.rank - 1), [x.rank - 1]), k.target.lanes
    source = k.tensor(x).grouped(*groups)
    out.group(*groups)
    for (row,) in k.tasks(size_of(x.shape[:-1]), work=x.size // lanes * 8):
        for block in k.loop(int(x.shape[-1]) // op.block):
            starts = range(0, op.block, lanes)
            parts = [source.load((row, block * op.block + at), Span(lanes)) for at in starts]
            # As integers, sizes keep their order, and NaN is above infinity.
            reach = reduce(maximum, (abs(part).view(np.int32) for part in parts)).fold(maximum)
            reach = reach.view(np.float32)
            factor, is_finite = 127 / maximum(reach, LEAST_REACH), reach < np.inf
            codes = [
                select(is_finite, part * factor, 0).intrinsic("rint").to(np.int32) for part in parts
            ]
            total = -reduce(Vec.__add__, codes).fold(Vec.__add__)
            trailer = concatenate([select(is_finite, reach / 127, np.nan), total.to(np.float32)])
            start = block * (op.block + TRAILER)
            bytes_ = minimum(maximum(concatenate(codes), -128), 127).to(np.int8)  # x86 packs so
            out.store((row, start), Span(op.block), bytes_)
            out.store((row, start + op.block), Span(TRAILER), trailer.view(np.int8))


@selector(BlockMatMul)
def select_block_matmul(node: Node, target: Target) -> Algorithm:
    (rows, weights), vectors = node.inputs, target.panel_width // target.lanes
    parts = encoded(weights)
    assert parts
    scale, zero = parts.parameters
    parts = parts._replace(parameters=(_narrowest(scale), zero))
    spare = 2 * vectors + 4  # codes as loaded and as masked, the mask, a row's bytes, and a product
    spare += target.architecture == "aarch64"  # whose arithmetic takes no operand from memory
    height = (target.registers - spare) // (vectors * nibble_dot(target).registers)
    tile = Tile(
        1 if same(size_of(rows.shape[:-1]), 1) else max(height, 1), vectors, target.lanes, vectors
    )
    layout = EncodedLayout.choose(parts, tile, False)
    assert layout
    return Algorithm(emit_block_matmul, (layout, tile), layout.pack(parts), contiguous=(rows,))


def _narrowest(scale: Value) -> Value:
    """Scales made from 16-bit weights often fit in 16 bits, and decoding is bound by memory."""
    assert scale.constant
    if scale.dtype != np.float32 or not scale.constant.fact(_fits_bfloat16):
        return scale
    return ops.cast(ops.bitcast(scale, np.uint32) >> 16, np.uint16)


def _fits_bfloat16(scale: Array) -> bool:
    return not (scale.view(np.uint32) & 0xFFFF).any()


def emit_block_matmul(
    k: Kernel,
    out: Epilogue,
    op: BlockMatMul,
    x: Value,
    weights: Value,
    layout: EncodedLayout,
    tile: Tile,
) -> None:
    groups, strip = (range(x.rank - 1), [x.rank - 1]), STRIP_TILES * tile.rows
    left, rows, columns = k.tensor(x).grouped(*groups), size_of(x.shape[:-1]), weights.shape[1]
    out.group(*groups)
    micro = BlockProduct(k, layout, tile)
    grid = ceil_div(rows, strip), ceil_div(columns, tile.width)
    for number, panel in k.tasks(*grid, work=rows * weights.size // (2 * tile.lanes)):
        column, first = panel * tile.width, number * strip
        count = minimum(k.dim(rows) - first, strip)
        whole = count // tile.rows * tile.rows if tile.rows > 1 else 0
        for height, start, end in ((tile.rows, 0, whole), (1, whole, count)):
            for top in map(k.opaque, k.range(start, end, height)):
                starts = [left.at(first + top + i) for i in range(height)]
                micro.multiply(starts, column, micro.sums + top * tile.width)
        width = (
            tile.width
            if same(columns % tile.width, 0)
            else minimum(k.dim(columns) - column, tile.width)
        )
        for i in k.loop(count):
            for at, span in k.vectors(width, tile.lanes):
                sums = (micro.sums + (i * tile.width + at)).load(Span(tile.lanes))
                out.store((first + i, column + at), span, sums)


class BlockProduct:
    """Each block's integer sums fill the registers, so the float sums stay in scratch memory."""

    def __init__(self, k: Kernel, layout: EncodedLayout, tile: Tile) -> None:
        self.k, self.tile, self.dot = k, tile, nibble_dot(k.target)
        self.weights = EncodedPanels(k, layout, tile)
        self.bits, self.block = layout.format.bits, layout.format.block
        self.blocks = int(layout.codes.shape[0]) // self.block
        self.sums = k.scratch(np.float32, STRIP_TILES * tile.rows * tile.width)
        self.span = Span(tile.lanes)

    def multiply(self, rows: Sequence[Pointer], column: Index, sums: Pointer) -> None:
        k, tile, span = self.k, self.tile, self.span
        for at in range(0, len(rows) * tile.width, tile.lanes):
            sums[at] = k.constant(0, np.float32, tile.lanes)
        for block in k.loop(self.blocks):
            lefts = [row + block * (self.block + TRAILER) for row in rows]
            totals = self._block_sums(lefts, block * self.block, column)
            for j in range(tile.vectors):
                scale, zero = self.weights.parameters(block * self.block, column, j, span)
                scale, zero = _real(scale), cast(zero, np.float32)
                for i, left in enumerate(lefts):
                    trailer, place = (
                        (left + self.block).view(np.float32),
                        sums + (i * tile.width + j * tile.lanes),
                    )
                    centered = zero.fma(trailer[1], totals[i][j].to(np.float32))
                    place[0] = centered.fma(scale * trailer[0], place.load(span))

    def _block_sums(self, lefts: Sequence[Pointer], row: Index, column: Index) -> list[list[Vec]]:
        """Codes that are too wide for the instruction are taken as two halves."""
        width, totals = min(self.bits, self.dot.bits), dict[tuple[int, int], Vec]()
        for shift, start in product(
            range(0, self.bits, width), range(0, self.block, 4 * MOST_STEPS)
        ):
            partial: dict[tuple[int, int], Vec] = {}
            for at in range(start, min(start + 4 * MOST_STEPS, self.block), 4):
                codes = list(self._codes(row, at, column, shift, width, len(lefts) == 1))
                for i, left in enumerate(lefts):
                    x = (left + at).view(np.int32)[0].splat(self.tile.lanes)
                    for j, four in enumerate(codes):
                        partial[i, j] = self.dot.add(partial.get((i, j)), four, x).pinned()
            for place, sums in partial.items():
                sums = self.dot.finish(sums) << shift
                totals[place] = totals[place] + sums if place in totals else sums
        return [[totals[i, j] for j in range(self.tile.vectors)] for i in range(len(lefts))]

    def _codes(
        self, row: Index, at: int, column: Index, shift: int, width: int, is_alone: bool
    ) -> Iterator[Vec]:
        """For each vector of the panel, the four codes from row `row + at` on."""
        word, place = divmod(at, self.weights.in_word)
        for j in range(self.tile.vectors):
            words = self.weights.words(row // self.weights.in_word + word, column, j)
            if is_alone and not place + shift and not j * self.tile.lanes * 4 % CACHE_LINE:
                (words + PREFETCH_BYTES // 4).prefetch()
            codes = words.load(self.span) >> (place // 4 * self.bits + shift)
            yield codes & 0x01010101 * (2**width - 1) if width < 8 else codes


def _real(scale: Vec) -> Vec:
    is_bfloat16 = scale.dtype == np.uint16
    return (scale.to(np.uint32) << 16).view(np.float32) if is_bfloat16 else cast(scale, np.float32)

"""3x3 convolution by Winograd's minimal filtering.

F(m, 3) makes an m x m patch of outputs from (m + 2)^2 multiplications per channel pair, not 9 m^2:
transform a patch of inputs, multiply it pointwise by the transformed filter, and transform back.
Over many channels, each of those points is a matrix product. The price is larger weights and a
few more roundings, so a cost model decides layer by layer.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Vec, minimum
from ferrule.codegen.dot import byte_dot, choose_dot
from ferrule.codegen.fitting import byte_speed
from ferrule.codegen.memory import CACHE_LINE
from ferrule.graph import Value, ceil_div, hint, size_of
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.panels import Packed
from ferrule.kernels.pixels import PixelTable
from ferrule.kernels.pointwise import Epilogue
from ferrule.kernels.schemes import SCHEMES, Scheme, Transform
from ferrule.kernels.tiles import Depth, Tile, multiply
from ferrule.ops.products import Conv

# In the time of one 64-byte multiply-add, about this many bytes of weights arrive from memory.
WEIGHT_BYTES_PER_STEP = 6
TRANSFORM_STEPS = 5  # per vector of transformed input or output


def choose_scheme(k: Kernel, out: Epilogue, op: Conv, x: Value, weights: Value) -> Scheme | None:
    """The scheme that should be fastest, or None where the plain product should."""
    if not op.suits_winograd or weights.data is None or k.target.is_microcontroller:
        return None
    schemes = [s for s in SCHEMES if op.window.strides == (s.stride, s.stride)]
    plain_speed, weight_bytes = 1.0, 4
    if x.dtype == np.uint8 and not byte_dot(k.target):  # that would make the plain one quicker
        schemes, weight_bytes = [s for s in schemes if s.is_exact_for(weights.data)], 2
        plain_speed = byte_speed(k.target, weights.data.reshape(3, -1, weights.data.shape[-1]))
    elif x.dtype != np.float32:
        return None
    batch, height, width, outputs = map(hint, out.shape)
    lanes, channels = k.target.lanes, int(weights.shape[-2])
    in_vectors, out_vectors = ceil_div(channels, lanes), ceil_div(outputs, lanes)

    def cost(scheme: Scheme | None) -> float:
        size, points = (scheme.size, len(scheme.filter) ** 2) if scheme else (1, 9)
        moves = TRANSFORM_STEPS * (in_vectors + out_vectors) if scheme else in_vectors
        patches = batch * ceil_div(height, size) * ceil_div(width, size)
        steps = patches * points * (channels * out_vectors + moves) * lanes / 16
        fetch = points * channels * outputs * weight_bytes / WEIGHT_BYTES_PER_STEP
        return float(max(steps, fetch) + min(steps, fetch) / 4) / (1 if scheme else plain_speed)

    return min([None, *schemes], key=cost)


class Winograd:
    def __init__(self, k: Kernel, out: Epilogue, x: Value, weights: Value, scheme: Scheme) -> None:
        assert weights.data is not None
        self.k, self.out, self.scheme = k, out, scheme
        self.side = side = len(scheme.filter)
        self.channels, self.outputs = weights.data.shape[-2:]
        self.grid = (out.shape[0], *(ceil_div(n, scheme.size) for n in out.shape[1:3]))
        self.patches = size_of(self.grid)
        dot = choose_dot(k.target, x.dtype, x.dtype)
        self.summed, self.lanes = Depth(dot, self.channels), k.lanes(dot.left)
        self.tile = tile = Tile.choose(k, dot, self.patches, self.outputs)

        self.factors = None if x.dtype.kind == "f" else k.weights(scheme.factors())
        rows = np.divide(scheme.filter, 1 if self.factors else np.c_[scheme.divisors])
        filters = np.kron(rows, rows).astype(np.float32) @ weights.data.reshape(9, -1)
        self.weights = Packed(k, self.summed, tile, filters.reshape(side**2, self.channels, -1))
        self.table = PixelTable(k, x, 0, side, range(side))

        self.depth = ceil_div(self.channels, self.lanes) * self.lanes
        self.block = self._block_patches()
        # One line more between planes keeps a patch's points out of each other's cache sets.
        self.input_plane = self.block * self.depth + CACHE_LINE // dot.left.itemsize
        self.output_plane = self.block * tile.width + CACHE_LINE // dot.word.itemsize
        self.inputs = k.scratch(dot.left, side**2 * self.input_plane)
        self.sums = k.scratch(dot.word, side**2 * self.output_plane)

    def _block_patches(self) -> int:
        """Enough patches to repay reading the weights, and few enough to stay in the cache."""
        cache, rows, points = self.k.target.cache_bytes, self.tile.rows, self.side**2
        size = self.summed.dot.left.itemsize
        small = size * points * self.channels * self.outputs <= cache // 4
        patch_bytes = points * (size * self.depth + 4 * self.tile.width)
        tiles = 1 if small else max(cache // 2 // (patch_bytes * rows), ceil_div(24, rows))
        if isinstance(self.patches, int):
            needed = ceil_div(self.patches, rows)
            tiles = ceil_div(needed, ceil_div(needed, tiles))
        return int(tiles * rows)

    def emit(self) -> None:
        k, tile = self.k, self.tile
        grid = ceil_div(self.patches, self.block), ceil_div(self.outputs, tile.width)
        work = self.patches * (self.side**2 * self.channels * ceil_div(self.outputs, tile.lanes))
        for block, number in k.tasks(*grid, work=work):
            first = block * self.block
            count = minimum(k.dim(self.patches) - first, self.block)
            with k.once(block):
                # Whole tiles, by repeating the last patch: stale memory could hold slow numbers.
                for i in k.loop(ceil_div(count, tile.rows) * tile.rows):
                    self._transform_input(
                        first + minimum(i, count - 1), self.inputs + i * self.depth
                    )
            for column, spans in tile.panels(k, number, self.outputs):
                self._multiply(count, column, spans)
                for i in k.loop(count):
                    self._transform_output(first + i, self.sums + i * tile.width, column, spans)

    def _corner(self, patch: Index) -> tuple[Index, Index, Index]:
        batch, row, column = self.k.unravel(patch, self.grid)
        return batch, row * self.scheme.size, column * self.scheme.size

    def _transform_input(self, patch: Index, to: Pointer) -> None:
        k, side, (batch, top, left) = self.k, self.side, self._corner(patch)
        stride = self.scheme.stride
        for row in range(side):
            self.table.set_row(row, batch, (top * stride + row, left * stride), True)
        for channel, span in k.vectors(self.channels, self.lanes):

            def load(row: int, column: int, channel: Index = channel, span: Span = span) -> Vec:
                return self.table.load(row, column, channel, span).to(to.dtype)

            for row, column, x in _both_ways(self.scheme.forward, side, load):
                (to + channel)[(row * side + column) * self.input_plane] = x

    def _multiply(self, count: Index, column: Index, spans: list[Span]) -> None:
        k, tile = self.k, self.tile
        for point in k.loop(self.side**2):
            for turn in k.loop(ceil_div(count, tile.rows)):
                left = self.inputs + point * self.input_plane + turn * (tile.rows * self.depth)
                rows = [left + i * self.depth for i in range(tile.rows)]
                panel = self.weights.panel(point, column, spans, turn, self.block // tile.rows)
                sums = multiply(k, self.summed, rows, panel, spans)
                to = self.sums + point * self.output_plane + turn * (tile.rows * tile.width)
                for i, j in np.ndindex(tile.rows, len(spans)):
                    x = sums[i][j] * self.factors[point] if self.factors else sums[i][j]
                    to[i * tile.width + j * tile.lanes] = x

    def _transform_output(
        self, patch: Index, sums: Pointer, column: Index, spans: list[Span]
    ) -> None:
        k, lanes, (batch, top, left) = self.k, self.tile.lanes, self._corner(patch)
        for start, part in k.vectors(sum(span.reach for span in spans), lanes):
            span = part.tight

            def load(row: int, column: int, start: Index = start, span: Span = span) -> Vec:
                point = row * self.side + column
                return (sums + start + point * self.output_plane).load(Span(span.lanes))

            for down, right, x in _both_ways(self.scheme.backward, self.side, load):
                x = x >> self.scheme.shift if self.factors else x
                valid = self._inside(1, top, down) & self._inside(2, left, right)
                for inside in k.branches(valid):
                    if inside:
                        self.out.store((batch, top + down, left + right, column + start), span, x)

    def _inside(self, axis: int, corner: Index, offset: int) -> Vec | bool:
        size = self.k.dim(self.out.shape[axis])
        surely = offset <= (size - 1) % self.scheme.size if isinstance(size, int) else offset == 0
        return surely or corner + offset < size


def _both_ways(
    transform: Transform, side: int, load: Callable[[int, int], Vec]
) -> Iterator[tuple[int, int, Vec]]:
    """Transform a square's columns and then its rows: (row, column, result)."""
    columns = [transform([load(row, column) for row in range(side)]) for column in range(side)]
    for row, items in enumerate(zip(*columns, strict=True)):
        for column, x in enumerate(transform(items)):
            yield row, column, x

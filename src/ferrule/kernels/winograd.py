"""3x3 float convolution by Winograd's minimal filtering.

F(m, 3) makes an m x m patch of outputs from (m + 2)^2 multiplications per channel pair, not 9 m^2:
transform a patch of inputs, multiply it pointwise by the transformed filter, and transform back.
Over many channels, each of those points is a matrix product. The price is larger weights and a
few more roundings, so a cost model decides layer by layer.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Vec, minimum
from ferrule.codegen.dot import choose_dot
from ferrule.graph import Value, ceil_div, hint, size_of
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.pixels import PixelTable
from ferrule.kernels.pointwise import Epilogue
from ferrule.kernels.tiles import Depth, Packed, Tile, multiply
from ferrule.ops.products import Conv

Transform = Callable[[Sequence[Vec]], list[Vec]]

# In the time of one 64-byte multiply-add, about this many bytes of weights arrive from memory.
WEIGHT_BYTES_PER_STEP = 6
TRANSFORM_STEPS = 5  # per vector of transformed input or output


@dataclass(frozen=True)
class Scheme:
    size: int
    filter: list[list[float]]
    forward: Transform
    backward: Transform


def _forward4(d: Sequence[Vec]) -> list[Vec]:
    a, b, c, e = d[2].fma(-4, d[4]), d[1].fma(-4, d[3]), d[4] - d[2], d[3] - d[1]
    first, last = (d[0] - d[2]).fma(4, c), e.fma(-4, d[5] - d[3])
    return [first, a + b, a - b, e.fma(2, c), e.fma(-2, c), last]


def _backward4(m: Sequence[Vec]) -> list[Vec]:
    near, near_odd, far, far_odd = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    last = far_odd.fma(8, near_odd) + m[5]
    return [m[0] + near + far, far_odd.fma(2, near_odd), far.fma(4, near), last]


SCHEMES = [
    Scheme(  # interpolates at 0, 1, -1 and infinity
        2,
        [[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]],
        lambda d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]],
        lambda m: [m[0] + m[1] + m[2], m[1] - m[2] - m[3]],
    ),
    Scheme(  # and at 2 and -2
        4,
        [
            [1 / 4, 0, 0],
            [-1 / 6, -1 / 6, -1 / 6],
            [-1 / 6, 1 / 6, -1 / 6],
            [1 / 24, 1 / 12, 1 / 6],
            [1 / 24, -1 / 12, 1 / 6],
            [0, 0, 1],
        ],
        _forward4,
        _backward4,
    ),
]


def choose_scheme(k: Kernel, out: Epilogue, op: Conv, weights: Value) -> Scheme | None:
    """The scheme that should be fastest, or None where the plain product should."""
    window = op.window
    plain = window.strides == window.dilations == (1, 1) and op.groups == 1
    if not plain or window.size != (3, 3) or weights.dtype != np.float32 or weights.data is None:
        return None
    if k.target.is_microcontroller:
        return None
    batch, height, width, outputs = map(hint, out.shape)
    lanes, channels = k.target.lanes, int(weights.shape[-2])
    in_vectors, out_vectors = ceil_div(channels, lanes), ceil_div(outputs, lanes)

    def cost(scheme: Scheme | None) -> float:
        size, points = (scheme.size, (scheme.size + 2) ** 2) if scheme else (1, 9)
        moves = TRANSFORM_STEPS * (in_vectors + out_vectors) if scheme else in_vectors
        patches = batch * ceil_div(height, size) * ceil_div(width, size)
        steps = patches * points * (channels * out_vectors + moves) * lanes / 16
        fetch = points * channels * outputs * 4 / WEIGHT_BYTES_PER_STEP
        return float(max(steps, fetch) + min(steps, fetch) / 4)

    return min([None, *SCHEMES], key=cost)


class Winograd:
    def __init__(self, k: Kernel, out: Epilogue, x: Value, weights: Value, scheme: Scheme) -> None:
        assert weights.data is not None
        self.k, self.out, self.scheme = k, out, scheme
        self.side = side = scheme.size + 2
        self.channels, self.outputs = weights.data.shape[-2:]
        self.grid = (out.shape[0], *(ceil_div(n, scheme.size) for n in out.shape[1:3]))
        self.patches = size_of(self.grid)
        self.summed = Depth(choose_dot(k.target, x.dtype, x.dtype), self.channels)
        self.tile = tile = Tile.choose(k, self.summed.dot, self.patches, self.outputs)

        both_sides = np.kron(scheme.filter, scheme.filter).astype(np.float32)
        filters = both_sides @ weights.data.reshape(9, -1)
        self.weights = Packed(k, self.summed, tile, filters.reshape(side**2, self.channels, -1))
        self.table = PixelTable(k, x, 0, side, range(side))

        self.depth = ceil_div(self.channels, tile.lanes) * tile.lanes
        self.block = self._block_patches()
        # One line more between planes keeps a patch's points out of each other's cache sets.
        self.input_plane = self.block * self.depth + 16
        self.output_plane = self.block * tile.width + 16
        self.inputs = k.scratch(x.dtype, side**2 * self.input_plane)
        self.sums = k.scratch(x.dtype, side**2 * self.output_plane)

    def _block_patches(self) -> int:
        """Enough patches to repay reading the weights, and few enough to stay in the cache."""
        cache, rows, points = self.k.target.cache_bytes, self.tile.rows, self.side**2
        small = 4 * points * self.channels * self.outputs <= cache // 4
        patch_bytes = 4 * points * (self.depth + self.tile.width)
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
        for row in range(side):
            self.table.set_row(row, batch, (top + row, left), True)
        for channel, span in k.vectors(self.channels, self.tile.lanes):

            def load(row: int, column: int, channel: Index = channel, span: Span = span) -> Vec:
                return self.table.load(row, column, channel, span)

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
                    to[i * tile.width + j * tile.lanes] = sums[i][j]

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

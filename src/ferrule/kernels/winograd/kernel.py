"""Winograd's kernel. A task is a block of patches by a panel of output channels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Target, Vec, minimum
from ferrule.codegen.dot import choose_dot
from ferrule.codegen.memory import CACHE_LINE
from ferrule.graph import Array, Node, Shape, Type, Value, apply, ceil_div, size_of
from ferrule.kernels.algorithms import Algorithm
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.packed import PanelLayout
from ferrule.kernels.pixels import PixelTable
from ferrule.kernels.pointwise import Epilogue
from ferrule.kernels.tiles import Depth, Tile, multiply
from ferrule.kernels.winograd.guard import Corner, PatchGuard, pack_for_guard
from ferrule.kernels.winograd.schemes import Scheme, Transform
from ferrule.ops.packing import Packing
from ferrule.ops.products import Conv


@dataclass(frozen=True)
class TransformFilters(Packing):
    """A [channels, outputs] matrix for each point of a transformed patch, stacked vertically."""

    rows: tuple[tuple[float, ...], ...]  # the transform along one axis

    def infer(self, filters: Value) -> Type:
        return Type(
            np.dtype(np.float32), (len(self.rows) ** 2 * filters.shape[2], filters.shape[3])
        )

    def evaluate(self, filters: Array) -> Array:
        """A product for each channel: one large product would leave NumPy's threads spinning."""
        taps = np.ascontiguousarray(filters, np.float32).reshape(9, *filters.shape[2:])
        points = np.empty((len(self.rows) ** 2, *taps.shape[1:]), np.float32)
        transform = np.kron(self.rows, self.rows).astype(np.float32)
        np.matmul(transform, taps.swapaxes(0, 1), out=points.swapaxes(0, 1))
        return points.reshape(-1, taps.shape[2])


def _grid(shape: Shape, scheme: Scheme) -> Shape:
    return (shape[0], *(ceil_div(n, scheme.size) for n in shape[1:3]))


def select_winograd(node: Node, scheme: Scheme, target: Target) -> Algorithm:
    """Only floats need a `PatchGuard`: integer transforms postpone division, and are exact."""
    (x, filters), shape, is_float = node.inputs, node.output.shape, node.output.dtype.kind == "f"
    dot = choose_dot(target, x.dtype, x.dtype)
    tile = Tile.choose(target, dot, size_of(_grid(shape, scheme)), shape[-1])
    rows = np.divide(scheme.filter, np.c_[scheme.divisors] if is_float else 1)
    points = apply(TransformFilters(tuple(map(tuple, rows.tolist()))), filters)
    layout = PanelLayout.choose(target, dot, tile, points, len(rows) ** 2, 1)
    direct, packed = pack_for_guard(target, dot, tile, filters) if is_float else (None, {})
    return Algorithm(
        emit_winograd, (scheme, layout, direct), packed | {"panels": layout.pack(points)}
    )


def emit_winograd(
    k: Kernel,
    out: Epilogue,
    op: Conv,
    x: Value,
    filters: Value,
    scheme: Scheme,
    layout: PanelLayout,
    direct: PanelLayout | None,
) -> None:
    Winograd(k, out, x, scheme, layout, direct).emit()


class Winograd:
    def __init__(
        self,
        k: Kernel,
        out: Epilogue,
        x: Value,
        scheme: Scheme,
        layout: PanelLayout,
        direct: PanelLayout | None,
    ) -> None:
        self.k, self.out, self.scheme = k, out, scheme
        self.side = side = len(scheme.filter)
        self.channels, self.outputs = int(x.shape[-1]), int(out.shape[-1])
        self.grid, dot = _grid(out.shape, scheme), layout.storage.dot
        self.patches = size_of(self.grid)
        self.summed, self.lanes = Depth(dot, self.channels), k.lanes(dot.left)
        self.tile = tile = Tile.choose(k.target, dot, self.patches, self.outputs)

        self.factors = None if direct else k.weights(scheme.factors())
        self.weights = layout.open(k, self.summed, tile)
        self.table = PixelTable(k, x, 0, side, range(side))

        self.depth = ceil_div(self.channels, self.lanes) * self.lanes
        self.block = self._block_patches()
        # Pad each plane by a cache line, or a patch's points would all map to one cache set.
        self.input_plane = self.block * self.depth + CACHE_LINE // dot.left.itemsize
        self.output_plane = self.block * tile.width + CACHE_LINE // dot.word.itemsize
        self.inputs = k.scratch(dot.left, side**2 * self.input_plane)
        self.products = k.scratch(dot.word, side**2 * self.output_plane)
        self.guard = direct and PatchGuard(k, out, x, direct, scheme, tile)
        self.passed = k.scratch(bool, self.block)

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
                # Pad tiles with the last patch: leftover denormals would slow the multiplies.
                for i in map(k.opaque, k.loop(ceil_div(count, tile.rows) * tile.rows)):
                    self._transform_input(self._corner(first + minimum(i, count - 1)), i)
            for column, spans in tile.panels(k, number, self.outputs):
                self._multiply(count, column, spans)
                for i in map(k.opaque, k.loop(count)):
                    corner = self._corner(first + i)
                    for passed in k.branches(self.passed[i] if self.guard else True):
                        if passed:
                            self._transform_output(
                                corner, self.products + i * tile.width, column, spans
                            )
                        elif self.guard:
                            self.guard.convolve(corner, column, spans)

    def _corner(self, patch: Index) -> Corner:
        batch, row, column = self.k.unravel(patch, self.grid)
        return batch, row * self.scheme.size, column * self.scheme.size

    def _transform_input(self, corner: Corner, slot: Index) -> None:
        k, side, stride, (batch, top, left) = self.k, self.side, self.scheme.stride, corner
        to, energies = self.inputs + slot * self.depth, self.guard and self.guard.energies()
        for row in range(side):
            self.table.set_row(row, batch, (top * stride + row, left * stride), True)
        for counter, span in k.vectors(self.channels, self.lanes):
            channel = k.opaque(counter)

            def load(row: int, column: int, channel: Index = channel, span: Span = span) -> Vec:
                x = self.table.load(row, column, channel, span).to(to.dtype)
                if energies:
                    energies.add(row, column, x, channel, span)
                return x

            for row, column, x in _transform_2d(self.scheme.forward, side, load):
                (to + channel)[(row * side + column) * self.input_plane] = x
        if self.guard and energies:
            self.passed[slot] = self.guard.passes(energies, corner, self.table)

    def _multiply(self, count: Index, column: Index, spans: list[Span]) -> None:
        k, tile = self.k, self.tile
        for point in map(k.opaque, k.loop(self.side**2)):
            for use in map(k.opaque, k.loop(ceil_div(count, tile.rows))):
                left = self.inputs + point * self.input_plane + use * (tile.rows * self.depth)
                rows = [left + i * self.depth for i in range(tile.rows)]
                panel = self.weights.panel(point, column, spans, use, self.block // tile.rows)
                accumulators = multiply(k, self.summed, rows, panel, spans)
                to = self.products + point * self.output_plane + use * (tile.rows * tile.width)
                for i, j in np.ndindex(tile.rows, len(spans)):
                    x = accumulators[i][j]
                    x = x * self.factors[point] if self.factors else x
                    to[i * tile.width + j * tile.lanes] = x

    def _transform_output(
        self, corner: Corner, products: Pointer, column: Index, spans: list[Span]
    ) -> None:
        k, lanes, (batch, top, left) = self.k, self.tile.lanes, corner
        for counter, part in k.vectors(sum(span.reach for span in spans), lanes):
            start, span = k.opaque(counter), part.tight

            def load(row: int, column: int, start: Index = start, span: Span = span) -> Vec:
                point = row * self.side + column
                return (products + start + point * self.output_plane).load(Span(span.lanes))

            for down, right, x in _transform_2d(self.scheme.backward, self.side, load):
                x = x >> self.scheme.shift if self.factors else x
                valid = self._inside(1, top, down) & self._inside(2, left, right)
                for inside in k.branches(valid):
                    if inside:
                        self.out.store((batch, top + down, left + right, column + start), span, x)

    def _inside(self, axis: int, corner: Index, offset: int) -> Vec | bool:
        size = self.k.dim(self.out.shape[axis])
        surely = offset <= (size - 1) % self.scheme.size if isinstance(size, int) else offset == 0
        return surely or corner + offset < size


def _transform_2d(
    transform: Transform, side: int, load: Callable[[int, int], Vec]
) -> Iterator[tuple[int, int, Vec]]:
    """Transform a square's columns and then its rows: (row, column, result)."""
    columns = [transform([load(row, column) for row in range(side)]) for column in range(side)]
    for row, items in enumerate(zip(*columns, strict=True)):
        for column, x in enumerate(transform(items)):
            yield row, column, x

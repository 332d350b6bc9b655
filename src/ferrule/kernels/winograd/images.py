"""Winograd's 3x3 convolution, on square patches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ferrule.codegen import Index, Span, Target, Vec
from ferrule.codegen.dot import choose_dot
from ferrule.graph import Array, Node, Shape, Type, Value, apply, ceil_div, size_of
from ferrule.kernels.algorithms import Algorithm
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.packed import PanelLayout
from ferrule.kernels.pixels import PixelTable
from ferrule.kernels.pointwise import Epilogue
from ferrule.kernels.tiles import Tile
from ferrule.kernels.winograd.blocks import Winograd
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
    Squares(k, out, x, scheme, layout, direct).emit()


class Squares(Winograd):
    def __init__(
        self,
        k: Kernel,
        out: Epilogue,
        x: Value,
        scheme: Scheme,
        layout: PanelLayout,
        direct: PanelLayout | None,
    ) -> None:
        self.scheme, self.side, self.grid = scheme, len(scheme.filter), _grid(out.shape, scheme)
        super().__init__(k, out, layout, size_of(self.grid))
        self.factors = None if direct else k.weights(scheme.factors())
        self.table = PixelTable(k, x, 0, self.side, range(self.side))
        self.guard = direct and PatchGuard(k, out, x, direct, scheme, self.tile)
        self.passed = k.scratch(bool, self.block)

    def _corner(self, patch: Index) -> Corner:
        batch, row, column = self.k.unravel(patch, self.grid)
        return batch, row * self.scheme.size, column * self.scheme.size

    def transform_input(self, patch: Index, slot: Index) -> None:
        corner = self._corner(patch)
        k, side, stride, (batch, top, left) = self.k, self.side, self.scheme.stride, corner
        to, energies = self.inputs + slot * self.depth, self.guard and self.guard.energies()
        for row in range(side):
            self.table.set_row(row, batch, (top * stride + row, left * stride), True)
        for counter, span in k.vectors(int(self.summed.length), self.lanes):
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

    def finish(self, patch: Index, slot: Index, column: Index, spans: list[Span]) -> None:
        corner = self._corner(patch)
        for passed in self.k.branches(self.passed[slot] if self.guard else True):
            if passed:
                self._transform_output(corner, slot, column, spans)
            elif self.guard:
                self.guard.convolve(corner, column, spans)

    def _transform_output(
        self, corner: Corner, slot: Index, column: Index, spans: list[Span]
    ) -> None:
        k, side, (batch, top, left) = self.k, self.side, corner
        for start, span, point in self.product_vectors(slot, spans):

            def load(row: int, column: int, point: Callable[[int], Vec] = point) -> Vec:
                return point(row * side + column)

            for down, right, x in _transform_2d(self.scheme.backward, side, load):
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

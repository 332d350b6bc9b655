"""Falling back to direct convolution for the patches on which Winograd's would lose accuracy.

The transforms mix a patch's pixels, which cancel again only up to rounding. So every output takes
on an error relative to the whole patch. That is harmless unless the patch is far larger than the
output's own window: beside a no-data pixel, a NaN, or a hole of zeros. The guard finds such patches
while they are transformed, and computes them again directly.

Size is measured as energy: the sum of squares, with each channel weighted as the filters weigh it.
The windows of a 2x2 block of outputs share a *core* of pixels, so testing cores covers them all.
"""

from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.codegen import Index, Pointer, Span, Target, Variable, Vec, minimum
from ferrule.codegen.dot import Dot
from ferrule.graph import Array, Constant, Value, size_of
from ferrule.graph.constants import Folded
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.packed import PanelLayout
from ferrule.kernels.pixels import PixelTable
from ferrule.kernels.pointwise import Epilogue
from ferrule.kernels.tiles import Depth, Tile, multiply
from ferrule.kernels.winograd.schemes import Scheme
from ferrule.ops.packing import Packing

MOST_CONTRAST = 8  # the limit on a patch's root mean square divided by a core's
LEAST_ENERGY = 2.0**-100  # below this, squares may have underflowed
LEAST_IMPORTANCE = 2.0**-40  # keeps denormals, which are slow, out of the sums

Corner = tuple[Index, Index, Index]  # a patch's first output: batch, row, column


class Energies:
    """The weighted sums of squares of one input patch and of each of its cores."""

    def __init__(self, k: Kernel, scheme: Scheme, importance: Pointer) -> None:
        self.k, self.scheme, self.importance = k, scheme, importance
        zero, pairs = k.constant(0, np.float32, k.target.lanes), range(0, scheme.size, 2)
        self.cores = {(down, right): Variable(zero) for down in pairs for right in pairs}
        self.rest = Variable(zero)
        self.squares: dict[Variable, Vec] = {}  # of the channels at hand, not yet weighted

    def add(self, row: int, column: int, x: Vec, channel: Index, span: Span) -> None:
        """Count a vector of one pixel's channels. The patch's last pixel must come last."""
        holders = (
            total
            for (down, right), total in self.cores.items()
            if row in self._core(down) and column in self._core(right)
        )
        total = next(holders, self.rest)
        self.squares[total] = x.fma(x, self.squares[total]) if total in self.squares else x * x
        if row == column == len(self.scheme.filter) - 1:
            weight = (self.importance + channel).load(Span(span.lanes))
            for total, squares in self.squares.items():
                total.value = span.blend(squares, 0).fma(weight, total.value)
            self.squares.clear()

    def _core(self, output: int) -> range:
        """Along one axis, the inputs that both this output and the next one read."""
        return range((output + 1) * self.scheme.stride, output * self.scheme.stride + 3)

    def is_even(self, counts: dict[tuple[int, int], Vec | bool]) -> Vec:
        """Whether no core is much weaker than the patch. NaN fails every test.

        `counts` is false for the cores whose outputs lie outside the image, which are ignored.
        """
        whole = sum((core.value for core in self.cores.values()), self.rest.value).fold(Vec.__add__)
        share = (len(self._core(0)) / len(self.scheme.filter) / MOST_CONTRAST) ** 2
        passes = (whole >= LEAST_ENERGY) & (whole < np.inf)
        for place, core in self.cores.items():
            is_weak = core.value.fold(Vec.__add__) < whole * share
            passes &= ~(is_weak & counts[place])
        return passes


@dataclass(frozen=True)
class Importance(Packing):
    """Each input channel's sum of squared weights, scaled so that the largest is 1."""

    padding: int

    def evaluate(self, filters: Array) -> Array:
        squares = np.einsum("tco,tco->c", *[filters.reshape(-1, *filters.shape[-2:])] * 2)
        return np.pad(
            np.maximum(squares / (squares.max() or 1), LEAST_IMPORTANCE), (0, self.padding)
        )


def pack_for_guard(
    target: Target, dot: Dot, tile: Tile, filters: Value
) -> tuple[PanelLayout, dict[str, Constant]]:
    matrix = ops.reshape(filters, [-1, filters.shape[-1]])
    layout = PanelLayout.choose(target, dot, tile, matrix, 1, int(size_of(filters.shape[:-2])))
    importance = Folded(Importance(target.lanes), (filters,), filters.dtype)
    return layout, {"direct": layout.pack(matrix), "importance": importance}


class PatchGuard:
    def __init__(
        self, k: Kernel, out: Epilogue, x: Value, layout: PanelLayout, scheme: Scheme, tile: Tile
    ) -> None:
        self.k, self.out, self.scheme, self.image = k, out, scheme, k.tensor(x)
        self.channels, self.importance = int(x.shape[-1]), k.packed("importance", np.float32)
        taps, dot = self.image, layout.storage.dot
        self.depth = Depth(
            dot, self.channels, 1, 9, lambda i: i // 3 * taps.stride(1) + i % 3 * taps.stride(2)
        )
        self.weights = layout.open(k, self.depth, tile, "direct")

    def energies(self) -> Energies:
        return Energies(self.k, self.scheme, self.importance)

    def passes(self, energies: Energies, corner: Corner, table: PixelTable) -> Vec:
        """Whether Winograd is accurate on this patch: its energy is even, or it is all zeros."""
        k, (_, top, left) = self.k, corner
        height, width = map(k.dim, self.out.shape[1:3])
        counts = {(i, j): (top + i < height) & (left + j < width) for i, j in energies.cores}
        passes = Variable(energies.is_even(counts))
        with k.when(~passes.value):
            passes.value = self._is_blank(table)
        return passes.value

    def _is_blank(self, table: PixelTable) -> Vec:
        k, side = self.k, len(self.scheme.filter)
        found = Variable(k.constant(False, bool))
        for pixel in k.loop(side * side):
            for channel, span in k.vectors(self.channels, k.target.lanes):
                x = table.load(pixel // side, pixel % side, channel, span)
                found.value |= span.blend(x, 0).to(bool).any()
        return ~found.value

    def convolve(self, corner: Corner, column: Index, spans: list[Span]) -> None:
        """Compute one panel of a patch's outputs directly, a row of pixels at a time."""
        k, size, stride, (batch, top, left) = self.k, self.scheme.size, self.scheme.stride, corner
        height, width = map(k.dim, self.out.shape[1:3])
        lanes, panel = k.target.lanes, self.weights.panel(0, column, spans, 0, 1)
        results = k.stack(np.float32, size * len(spans) * lanes)
        for row in map(k.opaque, k.range(top, minimum(top + size, height))):
            places = (minimum(left + i, width - 1) for i in range(size))
            pixels = [self.image.at(batch, row * stride, place * stride) for place in places]
            accumulators = multiply(k, self.depth, pixels, panel, spans)
            for i, total in enumerate(total for totals in accumulators for total in totals):
                results[i * lanes] = total
            for pixel in k.loop(minimum(width - left, size)):
                for start, span in k.vectors(sum(span.reach for span in spans), lanes):
                    x = (results + pixel * (len(spans) * lanes) + start).load(span)
                    self.out.store((batch, row, left + pixel, column + start), span, x)

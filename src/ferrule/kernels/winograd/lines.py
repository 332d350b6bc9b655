"""Winograd's convolution along one axis, as in models of sound.

A patch is four outputs, a dilation apart. A long filter is cut into parts of up to five taps, whose
products are summed before they are transformed back. As in `guard.py`, a patch that is much larger
than one of its windows is computed directly.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.codegen import Index, Span, Target, Variable, Vec, minimum
from ferrule.codegen.dot import choose_dot
from ferrule.graph import Array, Node, Type, Value, apply, ceil_div, size_of, typical
from ferrule.kernels.algorithms import Algorithm
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.packed import PanelLayout
from ferrule.kernels.pixels import PixelTable
from ferrule.kernels.pointwise import Epilogue
from ferrule.kernels.tiles import Depth, Tile, multiply
from ferrule.kernels.winograd.blocks import Winograd
from ferrule.kernels.winograd.guard import LEAST_ENERGY, MOST_CONTRAST, pack_for_guard
from ferrule.ops.packing import Packing
from ferrule.ops.products import Conv

OUTPUTS = 4
POINTS = (0, 1, -1, 2, -0.5, 0.5, -2)  # of interpolation, besides infinity
SHORTEST = 32  # outputs. Fewer do not repay reading the larger weights.
FEWEST_TERMS = 128  # channels times taps. Fewer do not repay the transforms.
MOST_BYTES = 4 << 20  # of a layer's transformed weights, which it holds besides the plain ones
OUTSIDE = 1 << 40  # an offset that no input has


@dataclass(frozen=True)
class Parts(Packing):
    """A filter as `count` parts of `taps`, packed as [points * count * channels, outputs]."""

    count: int
    taps: int

    @staticmethod
    def of(length: int) -> "Parts":
        cuts = (Parts(ceil_div(length, taps), taps) for taps in range(2, 6))
        return min(cuts, key=lambda parts: parts.count * parts.points)

    @property
    def points(self) -> int:
        return self.taps + OUTPUTS - 1

    def powers(self, count: int) -> Array:
        """A row for each point, which evaluates a polynomial there."""
        return np.vstack([np.vander(POINTS[: self.points - 1], count, True), np.eye(count)[-1]])

    @property
    def forward(self) -> Array:
        """The inputs' transform: for each point, the polynomial whose roots are the others."""
        finite = POINTS[: self.points - 1]
        others = (np.poly([q for q in finite if q != p])[::-1] for p in (*finite, np.inf))
        return np.stack([np.pad(row, (0, self.points - len(row))) for row in others])

    def infer(self, filters: Value) -> Type:
        _, channels, outputs = filters.shape
        return Type(filters.dtype, (self.points * self.count * channels, outputs))

    def evaluate(self, filters: Array) -> Array:
        divisors = (self.forward * self.powers(self.points)).sum(1, keepdims=True)
        padded = np.pad(filters, [(0, self.count * self.taps - len(filters)), (0, 0), (0, 0)])
        parts = padded.reshape(self.count, self.taps, -1)
        points = np.einsum("pt,gtw->pgw", self.powers(self.taps) / divisors, parts)
        return np.asarray(points, np.float32).reshape(-1, filters.shape[2])


def pays(node: Node) -> bool:
    taps, channels, outputs = map(int, node.inputs[1].shape)
    parts, length = Parts.of(taps), typical(node.output.shape[1])
    size = 4 * parts.points * parts.count * channels * outputs
    is_wide = min(channels, outputs) * taps >= FEWEST_TERMS
    return is_wide and length >= 2 * SHORTEST and size <= MOST_BYTES


def select_lines(node: Node, target: Target) -> Algorithm:
    x, filters = node.inputs
    dot, parts = choose_dot(target, x.dtype, x.dtype), Parts.of(int(filters.shape[0]))
    tile = Tile.choose(target, dot, OUTPUTS, filters.shape[-1])
    layout = PanelLayout.choose(target, dot, tile, points := apply(parts, filters), parts.points, 1)
    direct, packed = pack_for_guard(target, dot, tile, filters)
    return Algorithm(emit_lines, (parts, layout, direct), packed | {"panels": layout.pack(points)})


def emit_lines(
    k: Kernel,
    out: Epilogue,
    op: Conv,
    x: Value,
    filters: Value,
    parts: Parts,
    layout: PanelLayout,
    direct: PanelLayout,
) -> None:
    lines = Lines(k, out, op, x, parts, layout, direct)
    lines.emit(lines.is_long)


class Lines(Winograd):
    def __init__(
        self,
        k: Kernel,
        out: Epilogue,
        op: Conv,
        x: Value,
        parts: Parts,
        layout: PanelLayout,
        direct: PanelLayout,
    ) -> None:
        (self.taps,), (self.step,), self.parts = op.window.size, op.window.dilations, parts
        self.grid = out.shape[0], ceil_div(out.shape[1], OUTPUTS * self.step), self.step
        super().__init__(k, out, layout, size_of(self.grid))
        self.channels, self.length = int(x.shape[-1]), k.dim(out.shape[1])
        self.is_long = self.length >= SHORTEST
        self.pixels = self.taps + OUTPUTS - 1
        places = range(parts.count * parts.taps + OUTPUTS - 1)
        offsets = [i * self.step if i < self.pixels else OUTSIDE for i in places]
        self.table, self.passed = PixelTable(k, x, 0, 1, offsets), k.scratch(bool, self.block)
        apart = self.table.image.stride(1) * self.step
        self.window = Depth(layout.storage.dot, self.channels, 1, self.taps, lambda i: i * apart)
        self.direct = direct.open(k, self.window, self.tile, "direct")

    def _first(self, patch: Index) -> tuple[Index, Index]:
        """The batch and place of a patch's first output."""
        batch, stretch, phase = self.k.unravel(patch, self.grid)
        return batch, stretch * (OUTPUTS * self.step) + phase

    def transform_input(self, patch: Index, slot: Index) -> None:
        k, (batch, first) = self.k, self._first(patch)
        self.table.set_row(0, batch, [first], True)
        for part in map(k.opaque, k.loop(self.parts.count)):
            to = self.inputs + slot * self.depth + part * self.channels
            for channel, span in k.vectors(self.channels, self.lanes):
                places = (part * self.parts.taps + i for i in range(self.points))
                xs = [self.table.load(0, place, k.opaque(channel), span) for place in places]
                for point, row in enumerate(self.parts.forward):
                    (to + channel + point * self.input_plane).store(_combined(row, xs), span)
        self.passed[slot] = self._is_even(first)

    def _is_even(self, first: Index) -> Vec:
        """Whether no window is much weaker than the patch, or all are zeros. NaN fails."""
        k, importance = self.k, self.k.packed("importance", np.float32)
        zero = k.constant(0, np.float32, self.lanes)
        energies, bits = [Variable(zero) for _ in range(OUTPUTS + 1)], Variable(zero.view("i4"))
        for channel, span in k.vectors(self.channels, self.lanes):
            xs = [span.blend(self.table.load(0, i, channel, span), 0) for i in range(self.pixels)]
            weight, squares = (importance + channel).load(Span(self.lanes)), [x * x for x in xs]
            core = sum(squares[OUTPUTS : self.taps], squares[OUTPUTS - 1])  # shared, if it is long
            for i, energy in enumerate(energies):
                own = range(i, i + self.taps) if i < OUTPUTS else range(self.pixels)
                shared = range(OUTPUTS - 1, self.taps)
                terms = [squares[j] for j in own if j not in shared] + [core] * bool(shared)
                energy.value = sum(terms[1:], terms[0]).fma(weight, energy.value)
            for x in xs:
                bits.value |= x.view("i4")
        *windows, whole = (energy.value.fold(Vec.__add__) for energy in energies)
        passes = (whole >= LEAST_ENERGY) & (whole < np.inf)
        for i, window in enumerate(windows):
            is_weak = window < whole * (self.taps / self.pixels / MOST_CONTRAST**2)
            passes &= ~(is_weak & (first + i * self.step < self.length))
        return passes | ~(bits.value << 1).to(bool).any()

    def finish(self, patch: Index, slot: Index, column: Index, spans: list[Span]) -> None:
        """Both ways leave the outputs in one buffer, so that the epilogue is written once."""
        k, (batch, first), width = self.k, self._first(patch), self.tile.width
        results = k.stack(np.float32, OUTPUTS * width)
        for passed in k.branches(self.passed[slot] & self.is_long):
            if passed:
                for start, _, load in self.product_vectors(slot, spans):
                    products = [load(point) for point in range(self.points)]
                    for i, row in enumerate(self.parts.powers(OUTPUTS).T):
                        results[start + i * width] = _combined(row, products)
                continue
            places = (minimum(first + i * self.step, self.length - 1) for i in range(OUTPUTS))
            rows = [self.table.image.at(batch, place) for place in places]
            sums = multiply(k, self.window, rows, self.direct.panel(0, column, spans, 0, 1), spans)
            for i, j in np.ndindex(OUTPUTS, len(spans)):
                results[i * width + j * self.lanes] = sums[i][j]
        for n in k.loop(OUTPUTS):
            with k.when((place := first + n * self.step) < self.length):
                for j, span in enumerate(spans):
                    x = (results + (n * width + j * self.lanes)).load(Span(span.lanes))
                    self.out.store((batch, place, column + j * self.lanes), span, x)


def _combined(factors: Array, xs: Sequence[Vec]) -> Vec:
    terms = sorted(zip(factors.tolist(), xs, strict=True), key=lambda term: term[0] != 1)
    (factor, total), *rest = (term for term in terms if term[0])
    total = total if factor == 1 else total * factor
    for factor, x in rest:
        total = x.fma(factor, total)
    return total

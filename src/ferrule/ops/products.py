"""Matrix products and convolutions.

Both operands have one type, except that 8-bit and 16-bit integers may mix; those sum in int32.
Only the optimiser makes such nodes, since it knows which types the target multiplies.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.graph import (
    Array,
    Dim,
    DType,
    Node,
    Op,
    Type,
    Value,
    apply,
    ceil_div,
    same,
    size_of,
)
from ferrule.ops.checks import broadcast_shapes, common_dtype, expect, expect_kind
from ferrule.ops.elementwise import cast
from ferrule.ops.movement import full, pad
from ferrule.ops.rounding import magnitudes, sum_error
from ferrule.ops.views import narrow, reshape, slice_axis, squeeze, transpose, unsqueeze, with_rank
from ferrule.ops.windows import Pool, Window

NARROW = (np.dtype(np.int8), np.dtype(np.uint8), np.dtype(np.int16))
# The error that Winograd's convolution may add, in epsilons. The smaller bound holds.
WINOGRAD = 64  # times the magnitudes near a window
WINOGRAD_IN_WINDOW = 1024  # times `Conv.window_norms`
WINOGRAD_ON_A_LINE = 256  # likewise, in one dimension
LONGEST_LINE_FILTER = 20


def _sum_dtype(a: DType, b: DType) -> DType:
    return np.dtype(np.int32) if a in NARROW and b in NARROW else a


def _product_dtype(name: str, a: Value, b: Value) -> DType:
    expect_kind(name, a, "iuf")
    if a.dtype not in NARROW or b.dtype not in NARROW:
        common_dtype(name, [a, b])
    return _sum_dtype(a.dtype, b.dtype)


def _wide_matmul(a: Array, b: Array) -> Array:
    """The product in 64 bits. Integers borrow the much faster float product where it is exact."""
    if a.dtype.kind == "f":
        return np.asarray(a.astype(np.float64) @ b.astype(np.float64))
    x, y = a.astype(np.float64), b.astype(np.float64)
    if abs(x).max(initial=0) * abs(y).max(initial=0) * a.shape[-1] < 2**53:
        return np.asarray(x @ y).astype(np.int64)
    return np.asarray(a.astype(np.int64) @ b.astype(np.int64))


@dataclass(frozen=True)
class MatMul(Op):
    """[..., M, K] by [..., K, N]. The right side is one matrix, or has the left side's rank."""

    # A hint that the left side has many zeros. With int16, also a promise that it holds 0 to 255.
    skips_zeros: bool = False

    def infer(self, a: Value, b: Value) -> Type:
        fits = a.rank >= 2 and b.rank in (2, a.rank) and a.shape[-1] == b.shape[-2]
        expect(fits, f"cannot multiply matrices {list(a.shape)} and {list(b.shape)}")
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return Type(_product_dtype("matmul", a, b), (*batch, a.shape[-2], b.shape[-1]))

    def evaluate(self, a: Array, b: Array) -> Array:
        return _wide_matmul(a, b).astype(_sum_dtype(a.dtype, b.dtype))

    def simplify(self, a: Value, b: Value) -> Value | None:
        dtype, shape = self.infer(a, b)
        return full(shape, 0, dtype) if same(a.shape[-1], 0) else None

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        return sum_error(self, inputs[0].shape[-1], size, *map(magnitudes, inputs))

    def operations(self, node: Node) -> Dim:
        return 2 * node.output.size * node.inputs[0].shape[-1]

    def for_entry(self, node: Node, axis: int) -> tuple[Op, Sequence[int | None]] | None:
        return (
            (self, [axis, None])
            if node.inputs[1].rank == 2 and axis < node.output.rank - 1
            else None
        )


@dataclass(frozen=True)
class Conv(Op):
    """[batch, *spatial, C] by weights [*window, C / groups, outputs], padded with `fill`."""

    window: Window
    groups: int = 1
    fill: int = 0
    skips_zeros: bool = False  # as for `MatMul`

    def infer(self, x: Value, weights: Value) -> Type:
        fits = x.rank == weights.rank >= 3 and weights.shape[:-2] == self.window.size
        expect(fits, f"a filter of {list(weights.shape[:-2])} does not match its input or window")
        depth, outputs = weights.shape[-2:]
        expect(
            self.groups > 0 and x.shape[-1] == depth * self.groups and outputs % self.groups == 0,
            f"{outputs} filters of depth {depth} in {self.groups} groups "
            f"do not match {x.shape[-1]} input channels",
        )
        spatial = self.window.output(x.shape[1:-1])
        return Type(_product_dtype("convolution", x, weights), (x.shape[0], *spatial, outputs))

    def evaluate(self, x: Array, weights: Array) -> Array:
        shape = (len(x), *map(int, self.window.output(x.shape[1:-1])), weights.shape[-1])
        pixels, depth, width = math.prod(shape[:-1]), weights.shape[-2], shape[-1] // self.groups
        total = sum(
            _wide_matmul(
                seen.reshape(pixels, self.groups, depth).swapaxes(0, 1),
                weights[tap].reshape(depth, self.groups, width).swapaxes(0, 1),
            )
            for tap, seen in self.window.taps(x, self.fill)
        )
        return np.swapaxes(total, 0, 1).reshape(shape).astype(_sum_dtype(x.dtype, weights.dtype))

    def simplify(self, x: Value, weights: Value) -> Value | None:
        dtype, shape = self.infer(x, weights)
        return full(shape, 0, dtype) if same(x.size, 0) and not self.fill else None

    def expand(self, x: Value, weights: Value) -> Value:
        """A matrix product for each tap."""
        depth, outputs = weights.shape[-2:]
        filters = reshape(weights, [-1, depth, self.groups, outputs // self.groups])

        def product(i: int, seen: Value) -> Value:
            rows = reshape(seen, [*seen.shape[:-1], self.groups, 1, depth])
            y = matmul(rows, transpose(narrow(filters, 0, i, 1), [0, 2, 1, 3]))
            return reshape(y, [*seen.shape[:-1], outputs])

        first, *rest = (product(*tap) for tap in enumerate(self.window.slices(x, self.fill)))
        return sum(rest, first)

    def operations(self, node: Node) -> Dim:
        return 2 * node.output.size * size_of(node.inputs[1].shape[:-1])

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        x, weights = map(magnitudes, inputs)
        direct = sum_error(self, math.prod(weights.shape[:-1]), size, x, weights)
        if self.is_along_a_line:
            return np.asarray(direct + WINOGRAD_ON_A_LINE * self.window_norms(x, weights))
        return direct + self._winograd_error(x, weights) if self.suits_winograd else direct

    def _winograd_error(self, x: Array, weights: Array) -> Array:
        """Winograd's extra error, from pixels up to two strides outside the window."""
        own, step = WINOGRAD_IN_WINDOW * self.window_norms(x, weights), self.window.strides[0]
        rows, columns = ((a + 2 * step, b + 2 * step) for a, b in self.window.pads)
        down = Window.of([3 + 4 * step, 1], [step, 1], pads=[rows, (0, 0)])
        across = Window.of([1, 3 + 4 * step], [1, step], pads=[(0, 0), columns])
        for window in (down, across):
            x = np.maximum(Pool("max", window).evaluate(x), 0)
        return np.asarray(np.fmin(own, WINOGRAD * (x @ weights.max((0, 1)))))

    def window_norms(self, x: Array, weights: Array) -> Array:
        """For each output, its window's L2 norm times its filter's, with channels scaled alike."""
        squares = np.square(weights, dtype=np.float64).reshape(-1, *weights.shape[-2:])
        scales = np.maximum(squares.sum((0, 2)), np.finfo(np.float32).tiny)[:, None]
        energies = Pool("add", self.window).evaluate(np.square(x, dtype=np.float64) @ scales)
        return np.asarray(np.sqrt(energies * (squares / scales).sum((0, 1))))

    @property
    def suits_winograd(self) -> bool:
        window = self.window
        return (
            window.size == (3, 3)
            and window.strides in ((1, 1), (2, 2))
            and window.dilations == (1, 1)
            and self.groups == 1
        )

    @property
    def is_along_a_line(self) -> bool:
        """Whether Winograd's convolution in one dimension applies."""
        is_short = 2 <= self.window.size[0] <= LONGEST_LINE_FILTER
        return self.window.strides == (1,) and self.groups == 1 and is_short

    def is_depthwise(self, weights: Value) -> bool:
        """Whether each channel has one constant filter of its own."""
        return bool(weights.constant) and weights.shape[-2:] == (1, self.groups)


def matmul(a: Value, b: Value) -> Value:
    """NumPy's `matmul`."""
    expect(a.rank and b.rank, "cannot multiply a scalar as a matrix")
    if b.rank == 1:
        return squeeze(matmul(a, unsqueeze(b, 1)), -1)
    if a.rank == 1:
        return squeeze(matmul(unsqueeze(a, 0), b), -2)
    a, b = _widened(a), _widened(b)
    return apply(MatMul(), with_rank(a, b.rank), b if b.rank == 2 else with_rank(b, a.rank))


def conv(x: Value, weights: Value, window: Window, groups: int = 1) -> Value:
    return apply(Conv(window, int(groups)), _widened(x), _widened(weights))


def _widened(x: Value) -> Value:
    return cast(x, np.int32) if x.dtype in NARROW else x


def conv_transpose(x: Value, weights: Value, window: Window, groups: int = 1) -> Value:
    """Input pixel i adds `x[i] @ weights[t]` to output pixel `i * stride + t * dilation`.

    Weights are laid out as for `conv`. The window's pads are cropped from the result.

    The outputs whose place modulo the stride is p see only the taps whose place is p too. So one
    ordinary convolution computes every such phase as extra channels, which are then interleaved.
    """
    rank, strides = len(window.size), window.strides
    fits = x.rank == weights.rank == rank + 2 and weights.shape[:-2] == window.size
    expect(fits, f"a filter of {list(weights.shape[:-2])} does not match its input or window")
    depth, outputs = weights.shape[-2:]
    expect(groups > 0 and outputs % groups == 0, f"{outputs} filters in {groups} groups")
    size = [ceil_div(extent, s) for extent, s in zip(window.extents, strides, strict=True)]
    for axis in range(rank):
        weights = _spread(weights, axis, window.dilations[axis], size[axis] * strides[axis])

    taps, phases = range(0, 2 * rank, 2), range(1, 2 * rank, 2)
    weights = reshape(weights, [*_pairs(size, strides), depth, groups, outputs // groups])
    weights = transpose(weights, [*taps, -3, -2, *phases, -1])
    weights = reshape(weights, [*size, depth, outputs * math.prod(strides)])
    for axis in range(rank):
        weights = slice_axis(weights, axis, None, None, -1)
    y = conv(x, weights, Window.of(size, pads=[(n - 1, n - 1) for n in size]), groups)

    batch, *spatial, _ = y.shape
    y = reshape(y, [batch, *spatial, groups, *strides, outputs // groups])
    places, phases = range(1, rank + 1), range(rank + 2, 2 * rank + 2)
    y = transpose(y, [0, *_pairs(places, phases), rank + 1, -1])
    y = reshape(y, [batch, *(n * s for n, s in zip(spatial, strides, strict=True)), outputs])
    axes = zip(window.pads, size, strides, window.extents, strict=True)
    crops = [(-before, extent - n * s - after) for (before, after), n, s, extent in axes]
    return pad(y, [(0, 0), *crops, (0, 0)])


def _spread(x: Value, axis: int, step: int, length: int) -> Value:
    """Put an axis's entries `step` apart, in `length` entries that are otherwise zero."""

    def grow(x: Value, axis: int, count: int) -> Value:
        return pad(x, [(0, count if i == axis else 0) for i in range(x.rank)])

    spaced = grow(unsqueeze(x, axis + 1), axis + 1, step - 1)
    x = reshape(spaced, [dim * step if i == axis else dim for i, dim in enumerate(x.shape)])
    return grow(x, axis, length - int(x.shape[axis]))


def _pairs(firsts: Sequence[int], seconds: Sequence[int]) -> list[int]:
    return [item for pair in zip(firsts, seconds, strict=True) for item in pair]

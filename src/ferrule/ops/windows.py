"""Sliding windows over channels-last tensors, [batch, *spatial, channels], and pooling."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ferrule.graph import (
    Array,
    Dim,
    Node,
    Op,
    Operand,
    Shape,
    Type,
    Value,
    apply,
    ceil_div,
    same,
    size_of,
)
from ferrule.ops.checks import expect, expect_kind
from ferrule.ops.elementwise import FUNCTIONS, as_value, elementwise
from ferrule.ops.movement import Pad, full, pad
from ferrule.ops.reductions import identity, reduce
from ferrule.ops.rounding import magnitudes, sum_error
from ferrule.ops.views import slice_axis

Pads = tuple[tuple[Dim, Dim], ...]
MOST_TAPS = 1 << 16


@dataclass(frozen=True)
class Window:
    """Each field has one entry per spatial axis."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Pads

    def __post_init__(self) -> None:
        ranks = {len(part) for part in (self.size, self.strides, self.dilations, self.pads)}
        expect(len(ranks) == 1, "the window's size, strides, dilations and pads differ in rank")
        expect(self.size, "the window has no axes")
        positive = all(n > 0 for n in self.size + self.strides + self.dilations)
        expect(positive, "the window's size, strides and dilations must be positive")
        expect(all(n >= 0 for pair in self.pads for n in pair), "pads must not be negative")

    @staticmethod
    def of(
        size: Sequence[Dim],
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        pads: Sequence[tuple[Dim, Dim]] | None = None,
    ) -> Window:
        ones = (1,) * len(size)
        return Window(
            tuple(map(int, size)),
            tuple(map(int, strides or ones)),
            tuple(map(int, dilations or ones)),
            tuple((before, after) for before, after in pads or [(0, 0)] * len(size)),
        )

    @property
    def extents(self) -> tuple[int, ...]:
        """How far the window reaches, dilation included."""
        return tuple((n - 1) * d + 1 for n, d in zip(self.size, self.dilations, strict=True))

    @property
    def is_padded(self) -> bool:
        return not all(same(pair, (0, 0)) for pair in self.pads)

    def padded_same(self, spatial: Shape, extra_first: bool = False) -> Window:
        """SAME padding, for ceil(size / stride) outputs. An odd pad goes last, or else first."""
        self._expect_rank(spatial)
        pads = []
        for dim, extent, stride in zip(spatial, self.extents, self.strides, strict=True):
            total = max((ceil_div(dim, stride) - 1) * stride + extent - dim, 0)
            less, more = total // 2, total - total // 2
            pads.append((more, less) if extra_first else (less, more))
        return replace(self, pads=tuple(pads))

    def output(self, spatial: Shape) -> Shape:
        self._expect_rank(spatial)
        axes = zip(spatial, self.pads, self.extents, self.strides, strict=True)
        dims = tuple((dim + sum(pads) - extent) // stride + 1 for dim, pads, extent, stride in axes)
        fits = all(dim >= 0 for dim in dims)
        expect(fits, f"a window of {list(self.extents)} does not fit in {list(spatial)}")
        modest = size_of(self.size) <= MOST_TAPS or size_of(self.size) <= size_of(spatial)
        expect(modest, f"a window of {list(self.size)} is past both its input and {MOST_TAPS} taps")
        return dims

    def taps(self, x: Array, fill: Any) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Each position in the window, with what every output pixel sees there."""
        counts = list(map(int, self.output(x.shape[1:-1])))
        pads = [(0, 0), *((int(a), int(b)) for a, b in self.pads), (0, 0)]
        padded = np.pad(x, pads, constant_values=np.array(fill, x.dtype))
        for tap in itertools.product(*map(range, self.size)):
            axes = zip(tap, self.dilations, self.strides, counts, strict=True)
            yield tap, padded[:, *(slice(t * d, t * d + n * s, s) for t, d, s, n in axes)]

    def padded(self, x: Value, fill: Operand) -> Value:
        """`x` with the window's padding. Unlike `pad`, it records no guard on symbolic pads."""
        return apply(Pad(((0, 0), *self.pads, (0, 0))), x, as_value(fill, x.dtype))

    def slices(self, x: Value, fill: Operand) -> Iterator[Value]:
        """As `taps`, in a graph."""
        counts, image = self.output(x.shape[1:-1]), self.padded(x, fill)
        for tap in itertools.product(*map(range, self.size)):
            seen = image
            for axis, t in enumerate(tap):
                start, stride = t * self.dilations[axis], self.strides[axis]
                seen = slice_axis(seen, axis + 1, start, start + counts[axis] * stride, stride)
            yield seen

    def _expect_rank(self, spatial: Shape) -> None:
        rank = len(self.size)
        expect(len(spatial) == rank, f"a {rank}-D window over {len(spatial)} spatial axes")


@dataclass(frozen=True)
class Pool(Op):
    """The "max" or "add" of each window. Padding takes no part."""

    function: str = field(repr=False)
    window: Window

    @property
    def name(self) -> str:
        return f"pool_{self.function}"

    def infer(self, x: Value) -> Type:
        expect_kind("pooling", x, "iuf")
        spatial = self.window.output(x.shape[1:-1])
        return Type(x.dtype, (x.shape[0], *spatial, x.shape[-1]))

    def evaluate(self, x: Array) -> Array:
        wide = x.astype(np.float64) if x.dtype.kind == "f" else x
        total = fill = identity(self.function, x.dtype)
        for _, seen in self.window.taps(wide, fill):
            total = FUNCTIONS[self.function].reference(total, seen)
        return np.asarray(total).astype(x.dtype)

    def simplify(self, x: Value) -> Value | None:
        window = self.window
        if same(x.size, 0):
            return full(self.infer(x).shape, identity(self.function, x.dtype), x.dtype)
        if max(window.size + window.strides) == 1 and not window.is_padded:
            return x
        whole = same(window.size, x.shape[1:-1]) and window.size == window.extents
        if whole and not window.is_padded:
            return reduce(self.function, x, range(1, x.rank - 1), keepdims=True)
        return None

    def expand(self, x: Value) -> Value:
        taps = self.window.slices(x, identity(self.function, x.dtype))
        return functools.reduce(lambda a, b: elementwise(self.function, a, b), taps)

    @property
    def rounds(self) -> bool:
        return self.function == "add"

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        return sum_error(self, math.prod(self.window.size), size, magnitudes(inputs[0]))

    def operations(self, node: Node) -> Dim:
        return node.output.size * math.prod(self.window.size)


def pool(function: str, x: Value, window: Window) -> Value:
    return apply(Pool(function, window), x)


def window_counts(x: Value, window: Window, counted: Pads | None = None) -> Value:
    """How many elements each window covers, with the `counted` part of its padding."""
    if not window.is_padded or window.pads == counted:
        return full((1,) * x.rank, size_of(window.size), x.dtype)
    counted = counted or ((0, 0),) * len(window.size)
    ones = pad(full((1, *x.shape[1:-1], 1), 1, x.dtype), [(0, 0), *counted, (0, 0)], 1)
    rest = tuple((a - c, b - d) for (a, b), (c, d) in zip(window.pads, counted, strict=True))
    return pool("add", ones, replace(window, pads=rest))


def average_pool(x: Value, window: Window, counted: Pads | None = None) -> Value:
    """The mean of each window. The `counted` part of its padding takes part, as zeros."""
    return pool("add", x, window) / window_counts(x, window, counted)

"""Primitives in which one element's result depends on those before it, and what they can build."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ferrule.graph import Array, Dim, Halves, Op, Operand, Type, Value, apply, size_of
from ferrule.ops.checks import common_dtype, expect, expect_kind, wrap_axis
from ferrule.ops.elementwise import FUNCTIONS, as_value, cast, rem, where
from ferrule.ops.known import dims
from ferrule.ops.movement import OUT_OF_RANGE, flat_index, full, gather, iota, place_dtype, stack
from ferrule.ops.reductions import reduce
from ferrule.ops.rounding import reduction_error
from ferrule.ops.views import broadcast_to, move_axis, narrow, reshape


@dataclass(frozen=True)
class Accumulate(Op):
    """The running "add" or "mul" along an axis, the element itself included."""

    function: str = field(repr=False)
    axis: int

    @property
    def name(self) -> str:
        return f"accumulate_{self.function}"

    def infer(self, x: Value) -> Type:
        expect_kind(self.name, x, "iuf")
        return x.type

    def evaluate(self, x: Array) -> Array:
        combine: Any = FUNCTIONS[self.function].reference
        wide = np.float64 if x.dtype.kind == "f" else x.dtype
        return np.asarray(combine.accumulate(x, self.axis, wide)).astype(x.dtype)

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        return reduction_error(self, self.function, inputs[0].shape[self.axis], inputs[0], size)


@dataclass(frozen=True)
class Order(Op):
    """Where the first `count` elements of each sorted row are. Ties keep their order.

    NaN is larger than every number.
    """

    count: Dim
    descending: bool
    rounds = False

    def infer(self, x: Value) -> Type:
        expect_kind("sorting", x, "iuf")
        expect(
            0 <= self.count <= x.shape[-1], f"cannot take {self.count} of {x.shape[-1]} elements"
        )
        return Type(np.dtype(np.int64), (*x.shape[:-1], self.count))

    def evaluate(self, x: Array) -> Array:
        if self.descending:
            places = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        else:
            places = np.argsort(x, kind="stable")
        return np.asarray(places[..., : int(self.count)], np.int64)


@dataclass(frozen=True)
class Shortlist(Op):
    """Where each row's elements above a threshold are, largest first. The rest of `count` is 0."""

    count: Dim
    rounds = False

    def infer(self, x: Value, least: Value) -> Type:
        expect_kind("a score", x, "f")
        return Order(self.count, True).infer(x)

    def evaluate(self, x: Array, least: Array) -> Array:
        order = Order(self.count, True).evaluate(np.where(x > least, x, -np.inf))
        return np.where(np.take_along_axis(x, order, -1) > least, order, 0)

    def expand(self, x: Value, least: Value) -> Value:
        passes = x > least
        order = argsort(where(passes, x, -np.inf), descending=True, count=self.count)
        return where(iota(self.count) < count_true(passes, -1), order, 0)


@dataclass(frozen=True)
class Scatter(Op):
    """[N, C] with row `indices[i]` replaced by, or combined with, `updates[i]`, for i in order."""

    function: str | None
    can_fail, rounds = True, False
    takes_epilogue = False  # its kernel reads what it has written

    def infer(self, x: Value, indices: Value, updates: Value) -> Type:
        expect_kind("an index", indices, "iu")
        assert x.rank == 2 and updates.shape == (*indices.shape, x.shape[1])
        if self.function:
            expect_kind(f"a scatter by {self.function}", x, FUNCTIONS[self.function].kinds)
        return Type(common_dtype("scatter", [x, updates]), x.shape)

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        result = x.copy()
        if x.size:
            expect(((indices >= 0) & (indices < len(x))).all(), OUT_OF_RANGE)
            for row, update in zip(indices.tolist(), updates, strict=True):
                combine = FUNCTIONS[self.function].reference if self.function else None
                result[row] = combine(result[row], update) if combine else update
        return result

    @property
    def halves(self) -> Halves:
        return Halves.WIDENS if self.function else Halves.MOVES


@dataclass(frozen=True)
class Suppress(Op):
    """Greedy non-maximum suppression: which of each list's boxes are kept.

    Inputs are boxes [lists, N, 4], best first, as (low, low, high, high) corners; whether each may
    be kept at all; the intersection over union past which a kept box removes a later one; and the
    most that a list keeps. A box with no area overlaps nothing.
    """

    def infer(self, boxes: Value, allowed: Value, overlap: Value, most: Value) -> Type:
        expect(boxes.shape == (*allowed.shape, 4), f"boxes of {list(boxes.shape)} lack 4 corners")
        assert boxes.dtype == overlap.dtype == np.float32 and allowed.rank == 2
        return allowed.type

    def evaluate(self, boxes: Array, allowed: Array, overlap: Array, most: Array) -> Array:
        kept = np.zeros(allowed.shape, bool)
        areas = np.prod(boxes[..., 2:] - boxes[..., :2], axis=-1)
        for row, i in zip(*np.nonzero(allowed), strict=True):
            box, area = boxes[row, i], areas[row, i]
            others, their_areas = boxes[row, kept[row]], areas[row, kept[row]]
            sides = np.minimum(others[:, 2:], box[2:]) - np.maximum(others[:, :2], box[:2])
            shared = np.prod(np.maximum(sides, 0), axis=-1)
            ratios = shared / (area + their_areas - shared)
            removed = (ratios > overlap) & (their_areas > 0) & (area > 0)
            kept[row, i] = len(others) < most and not removed.any()
        return kept


def accumulate(function: str, x: Value, axis: int) -> Value:
    return apply(Accumulate(function, wrap_axis(axis, x.rank)), x)


def argsort(x: Value, axis: int = -1, descending: bool = False, count: Dim | None = None) -> Value:
    """The int64 places that would sort an axis, or only the first `count` of them."""
    rows = move_axis(cast(x, np.uint8) if x.dtype == bool else x, axis, -1)
    order = Order(rows.shape[-1] if count is None else count, descending)
    return move_axis(apply(order, rows), -1, axis)


def scatter(x: Value, indices: Value, updates: Value, function: str | None = None) -> Value:
    """`x[indices] = updates`, or combined by "add", "mul", "max" or "min". The last write wins."""
    expect(x.rank, "cannot scatter into a scalar")
    updates, width = broadcast_to(updates, indices.shape + x.shape[1:]), size_of(x.shape[1:])
    rows, flat = reshape(x, (x.shape[0], width)), reshape(indices, [indices.size])
    result = apply(Scatter(function), rows, flat, reshape(updates, (indices.size, width)))
    return reshape(result, x.shape)


def scatter_at(
    x: Value,
    coordinates: Sequence[Value],
    updates: Value,
    function: str | None = None,
    *,
    negative: bool = True,
) -> Value:
    """NumPy's `x[i, j, ...] = updates`: the counterpart of `gather_at`."""
    rows, flat = flat_index(x, coordinates, negative)
    return reshape(scatter(rows, flat, updates, function), x.shape)


def suppress(boxes: Value, allowed: Value, overlap: Operand, most: Operand) -> Value:
    """See `Suppress`."""
    limits = (
        cast(as_value(overlap, np.float32), np.float32),
        cast(as_value(most, np.int64), np.int64),
    )
    return apply(Suppress(), cast(boxes, np.float32), allowed, *(reshape(x, ()) for x in limits))


def count_true(mask: Value, axis: int) -> Value:
    """As int64, and the axis stays."""
    counts = reduce("add", cast(mask, place_dtype(mask.shape[axis])), axis, True)
    return cast(counts, np.int64)


def true_places(mask: Value) -> Value:
    """The flat int64 positions of the true elements. How many there are is measured."""
    size = mask.size
    flags = reshape(mask, [size])
    (count,) = dims(count_true(flags, 0), most=size)
    places = accumulate("add", cast(flags, np.int64), 0) - 1
    slots = where(flags, places, size)  # the false ones share a spare slot
    return narrow(scatter(full([size + 1], 0, np.int64), slots, iota(size)), 0, 0, count)


def nonzero(x: Value) -> Value:
    """The int64 coordinates of the nonzero elements, as [count, rank]."""
    flat = true_places(cast(x, bool))
    if not x.rank:
        return full((flat.shape[0], 0), 0, np.int64)
    return stack([rem(flat / size_of(x.shape[i + 1 :]), n) for i, n in enumerate(x.shape)], 1)


def compress(x: Value, mask: Value, axis: int = 0) -> Value:
    """The entries of an axis where a 1-D mask is true."""
    return gather(x, true_places(mask), axis, negative=False)

"""Primitives that copy elements to new places."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from ferrule.graph import (
    Array,
    Dim,
    DType,
    Fusion,
    Halves,
    Node,
    Op,
    Operand,
    Shape,
    Type,
    Value,
    apply,
    same,
    size_of,
    typical,
)
from ferrule.graph.dims import larger
from ferrule.ops.checks import (
    broadcast_shapes,
    common_dtype,
    expect,
    expect_kind,
    replace_dim,
    wrap_axis,
)
from ferrule.ops.elementwise import as_value, cast, check, clip, minimum, rem, where
from ferrule.ops.rounding import magnitudes, sum_error
from ferrule.ops.views import (
    broadcast_to,
    narrow,
    reshape,
    slice_axis,
    squeeze,
    unsqueeze,
    with_rank,
)

LONG_AXIS = 32  # from here on, copying an axis is quicker than gathering it with its borders
OUT_OF_RANGE = "an index is out of range"


@dataclass(frozen=True)
class Iota(Op):
    """0, 1, 2, ... as int64."""

    count: Dim
    halves = Halves.MOVES

    def infer(self) -> Type:
        expect(self.count >= 0, f"a range of {self.count} elements")
        return Type(np.dtype(np.int64), (self.count,))

    def evaluate(self) -> Array:
        return np.arange(int(self.count), dtype=np.int64)


@dataclass(frozen=True)
class Concat(Op):
    axis: int
    folds_sizes = True
    fusion, halves = Fusion.NONE, Halves.MOVES

    def infer(self, *xs: Value) -> Type:
        others = [replace_dim(x.shape, self.axis, 0) for x in xs]
        fits = all(x.rank == xs[0].rank for x in xs) and all(s == others[0] for s in others)
        expect(fits, f"cannot join {[list(x.shape) for x in xs]} along axis {self.axis}")
        total = sum(x.shape[self.axis] for x in xs)
        return Type(common_dtype("concat", xs), replace_dim(xs[0].shape, self.axis, total))

    def evaluate(self, *xs: Array) -> Array:
        return np.concatenate(xs, self.axis)

    def simplify(self, *xs: Value) -> Value | None:
        return xs[0] if len(xs) == 1 else None

    def transposed(self, perm: Sequence[int]) -> Self:
        return replace(self, axis=perm[self.axis])


@dataclass(frozen=True)
class Pad(Op):
    """Surrounds a tensor with copies of a scalar."""

    pads: tuple[tuple[Dim, Dim], ...]
    fusion, halves = Fusion.NONE, Halves.MOVES

    def infer(self, x: Value, fill: Value) -> Type:
        dims = (dim + sum(pair) for dim, pair in zip(x.shape, self.pads, strict=True))
        return Type(common_dtype("pad", [x, fill]), tuple(dims))

    def evaluate(self, x: Array, fill: Array) -> Array:
        return np.pad(x, [(int(a), int(b)) for a, b in self.pads], constant_values=fill)

    def simplify(self, x: Value, fill: Value) -> Value | None:
        return x if all(same(pair, (0, 0)) for pair in self.pads) else None

    def transposed(self, perm: Sequence[int]) -> Self:
        return replace(self, pads=tuple(self.pads[perm.index(i)] for i in range(len(perm))))


@dataclass(frozen=True)
class Reserve(Op):
    """Puts a tensor at index 0 of a larger one, whose other elements are never read."""

    shape: Shape
    fusion, halves, folds = Fusion.NONE, Halves.KEEPS, False

    def infer(self, x: Value) -> Type:
        fits = all(size <= room for size, room in zip(x.shape, self.shape, strict=True))
        expect(fits, f"a tensor of {list(x.shape)} does not fit in {list(self.shape)}")
        return Type(x.dtype, self.shape)

    def evaluate(self, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class Gather(Op):
    """Picks entries of one axis by a list of indices, which must lie inside the axis."""

    axis: int
    folds_sizes = True
    halves, can_fail = Halves.MOVES, True

    def infer(self, x: Value, indices: Value) -> Type:
        expect_kind("an index", indices, "iu")
        (count,) = indices.shape
        return Type(x.dtype, replace_dim(x.shape, self.axis, count))

    def evaluate(self, x: Array, indices: Array) -> Array:
        expect(indices.dtype != object, "folding would fix the sizes that its indices hold")
        indices, size = indices.astype(np.int64), x.shape[self.axis]
        if 0 in (shape := replace_dim(x.shape, self.axis, len(indices))):
            return np.empty(tuple(map(int, shape)), x.dtype)  # nothing is read
        expect(((indices >= 0) & (indices < size)).all(), OUT_OF_RANGE)
        return x.take(indices, self.axis)

    def transposed(self, perm: Sequence[int]) -> Self:
        return replace(self, axis=perm[self.axis])


@dataclass(frozen=True)
class Resample(Op):
    """Entry i of the axis becomes the sum over t of `weights[i, t] * x[indices[i, t]]`.

    Indices are clamped to the axis. Linear and cubic resizes are one of these per axis.
    """

    axis: int

    def infer(self, x: Value, indices: Value, weights: Value) -> Type:
        expect_kind("an index", indices, "i")
        expect_kind("resize", x, "if")
        assert indices.shape == weights.shape and isinstance(indices.shape[1], int)
        expect(x.shape[self.axis] > 0 or indices.shape[0] == 0, "cannot resize an empty axis")
        dtype = common_dtype("resize", [x, weights])
        return Type(dtype, replace_dim(x.shape, self.axis, indices.shape[0]))

    def evaluate(self, x: Array, indices: Array, weights: Array) -> Array:
        wide = np.float64 if x.dtype.kind == "f" else x.dtype
        taps = np.moveaxis(x, self.axis, -1).take(indices, -1, mode="clip").astype(wide)
        sums: Array = (taps * weights).sum(-1)
        return np.moveaxis(sums.astype(x.dtype), -1, self.axis)

    def expand(self, x: Value, indices: Value, weights: Value) -> Value:
        def tap(t: int) -> Value:
            places = clip(squeeze(narrow(indices, 1, t, 1), 1), 0, x.shape[self.axis] - 1)
            shape = [indices.shape[0], *[1] * (x.rank - 1 - self.axis)]
            factors = reshape(narrow(weights, 1, t, 1), shape)
            return gather(x, places, self.axis, negative=False) * factors

        return reduce(Value.__add__, map(tap, range(indices.shape[1])))

    def transposed(self, perm: Sequence[int]) -> Self:
        return replace(self, axis=perm[self.axis])

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        x, indices, weights = inputs
        return sum_error(self, indices.shape[1], size, magnitudes(x), indices, magnitudes(weights))

    def operations(self, node: Node) -> Dim:
        return 2 * node.output.size * node.inputs[1].shape[1]


def iota(count: Dim) -> Value:
    return apply(Iota(count))


def full(shape: Sequence[Dim], fill: Operand, dtype: DTypeLike) -> Value:
    return broadcast_to(as_value(fill, dtype), shape)


def concat(xs: Sequence[Value], axis: int) -> Value:
    expect(xs, "there is nothing to join")
    return apply(Concat(wrap_axis(axis, xs[0].rank)), *xs)


def stack(xs: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(x, axis) for x in xs], axis)


def pad(x: Value, pads: Sequence[tuple[Dim, Dim]], fill: Operand = 0) -> Value:
    """Add (before, after) entries on each axis. A negative count crops."""
    expect(len(pads) == x.rank, f"{len(pads)} pairs of pads for rank {x.rank}")
    grown = tuple((larger(before, 0), larger(after, 0)) for before, after in pads)
    return _crop(apply(Pad(grown), x, reshape(as_value(fill, x.dtype), ())), pads)


def pad_border(x: Value, pads: Sequence[tuple[Dim, Dim]], mode: str) -> Value:
    """Pad with the tensor's own entries, in NumPy's mode edge, reflect, symmetric or wrap."""
    expect(len(pads) == x.rank, f"{len(pads)} pairs of pads for rank {x.rank}")
    x = _crop(x, pads)
    for axis, (before, after) in enumerate(pads):
        before, after, size = larger(before, 0), larger(after, 0), x.shape[axis]
        if not same((before, after), (0, 0)):
            expect(size > 0 or before + after == 0, f"cannot pad an empty axis in mode {mode!r}")
            x = _bordered(x, axis, before, after, mode)
    return x


def _bordered(x: Value, axis: int, before: Dim, after: Dim, mode: str) -> Value:
    size, reach = x.shape[axis], larger(before, after)
    is_long = typical(size) >= LONG_AXIS and isinstance(before, int) and isinstance(after, int)
    if not is_long or not (mode == "edge" or reach < size):
        places = iota(before + size + after) - before
        return apply(Gather(axis), x, _fold_back(places, size, mode, reach))

    def border(count: Dim, is_first: bool) -> Value:
        length, skipped = 1 if mode == "edge" else count, int(mode == "reflect")
        is_from_start = is_first != (mode == "wrap")
        part = narrow(x, axis, skipped if is_from_start else size - skipped - length, length)
        part = part if mode == "wrap" else slice_axis(part, axis, None, None, -1)
        return broadcast_to(part, replace_dim(x.shape, axis, count))

    parts = border(before, True), x, border(after, False)
    return concat([part for part in parts if not same(part.shape[axis], 0)], axis)


def _crop(x: Value, pads: Sequence[tuple[Dim, Dim]]) -> Value:
    for axis, (before, after) in enumerate(pads):
        before, after = (n if n < 0 else 0 for n in (before, after))  # `min` would guard on n > 0
        x = narrow(x, axis, -before, x.shape[axis] + before + after)
    return x


def _fold_back(places: Value, size: Dim, mode: str, reach: Dim) -> Value:
    if mode == "edge" or same(size, 1):
        return clip(places, 0, size - 1)
    period = {"wrap": size, "reflect": 2 * size - 2, "symmetric": 2 * size}[mode]
    if reach < size:  # the usual case needs no division
        phase = where(places < 0, places + period, where(places < period, places, places - period))
    else:  # a period of zero, at a size of 1, leaves no remainder
        phase = rem(rem(places, period) + period, period)
    return phase if mode == "wrap" else minimum(phase, period - int(mode == "symmetric") - phase)


def gather(x: Value, indices: Value, axis: int = 0, *, negative: bool = True) -> Value:
    """NumPy's `take`. With `negative`, indices may count from the end."""
    axis = wrap_axis(axis, x.rank)
    flat = reshape(indices, [indices.size])
    if negative:
        flat = _from_start(flat, x.shape[axis])
    picked = apply(Gather(axis), x, flat)
    return reshape(picked, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def place_dtype(size: Dim) -> DType:
    """The type to count so many elements in. Vectors hold twice as many of the narrow one."""
    return np.dtype(np.int32 if isinstance(size, int) and size < 2**31 else np.int64)


def flat_index(x: Value, coordinates: Sequence[Value], negative: bool) -> tuple[Value, Value]:
    """`x` with the indexed axes merged, and the checked coordinates as an index into that."""
    count = len(coordinates)
    expect(0 < count <= x.rank, f"{count} coordinates for a tensor of rank {x.rank}")
    flat = as_value(0, dtype := place_dtype(size_of(x.shape[:count])))
    for index, size in zip(coordinates, x.shape, strict=False):
        expect_kind("an index", index, "iu")
        index = _from_start(index, size) if negative else cast(index, np.int64)
        flat = cast(check(index, (index >= 0) & (index < size), OUT_OF_RANGE), dtype) + flat * size
    return reshape(x, (size_of(x.shape[:count]), *x.shape[count:])), flat


def gather_at(x: Value, coordinates: Sequence[Value], *, negative: bool = True) -> Value:
    """NumPy's `x[i, j, ...]`: index the leading axes by tensors that broadcast together."""
    return gather(*flat_index(x, coordinates, negative), negative=False)


def gather_elements(x: Value, indices: Value, axis: int, *, negative: bool = True) -> Value:
    """NumPy's `take_along_axis`, without its broadcasting."""
    expect(indices.rank == x.rank, f"indices of rank {indices.rank} for a tensor of rank {x.rank}")
    coordinates = positions(indices.shape)
    coordinates[wrap_axis(axis, x.rank)] = indices
    return gather_at(x, coordinates, negative=negative)


def gather_nd(x: Value, indices: Value, batch_dims: int = 0, *, negative: bool = True) -> Value:
    """The last axis of `indices` holds coordinates, which follow `batch_dims` shared axes."""
    expect(0 <= batch_dims < indices.rank, f"{batch_dims} batch axes in rank {indices.rank}")
    broadcast_shapes(x.shape[:batch_dims], indices.shape[:batch_dims])
    expect(indices.shape[-1] <= x.rank, f"{indices.shape[-1]} coordinates for rank {x.rank}")
    if indices.shape[-1] == 0:  # each index picks everything, as the only entry of a new axis
        x, indices = unsqueeze(x, batch_dims), full((*indices.shape[:-1], 1), 0, indices.dtype)
    parts = [squeeze(narrow(indices, -1, i, 1), -1) for i in range(indices.shape[-1])]
    return gather_at(x, positions(indices.shape[:-1])[:batch_dims] + parts, negative=negative)


def positions(shape: Shape) -> list[Value]:
    """Each element's coordinate on each axis, in tensors that broadcast to `shape`."""
    rank = len(shape)
    lines = (reshape(iota(dim), (dim,) + (1,) * (rank - 1 - i)) for i, dim in enumerate(shape))
    return [with_rank(line, rank) for line in lines]


def resample(x: Value, axis: int, indices: Value, weights: Value) -> Value:
    return apply(Resample(wrap_axis(axis, x.rank)), x, indices, weights)


def _from_start(indices: Value, size: Dim) -> Value:
    expect_kind("an index", indices, "iu")
    indices = cast(indices, np.int64)
    if (known := indices.data) is not None and (known >= 0).all():
        return indices
    return where(indices < 0, indices + size, indices)

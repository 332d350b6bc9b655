"""Primitives that only change how a tensor is indexed. They usually cost no pass over memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import numpy as np

from ferrule.graph import (
    Array,
    Dim,
    Fusion,
    Halves,
    Node,
    Op,
    Shape,
    Type,
    Value,
    apply,
    ceil_div,
    same,
    size_of,
)
from ferrule.graph.dims import larger, smaller
from ferrule.ops.checks import broadcast_shapes, expect, replace_dim, wrap_axes, wrap_axis


class ViewOp(Op):
    fusion, halves, folds_sizes = Fusion.NONE, Halves.MOVES, True


@dataclass(frozen=True)
class Reshape(ViewOp):
    shape: Shape

    def infer(self, x: Value) -> Type:
        fits = all(dim >= 0 for dim in self.shape) and size_of(self.shape) == x.size
        expect(fits, f"cannot reshape {list(x.shape)} to {list(self.shape)}")
        return Type(x.dtype, self.shape)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def simplify(self, x: Value) -> Value | None:
        if x.recipe and isinstance(x.recipe.op, Reshape):
            return apply(self, *x.recipe.inputs)
        return x if same(x.shape, self.shape) else None

    def for_entry(self, node: Node, axis: int) -> tuple[Op, Sequence[int | None]] | None:
        old, wanted = node.inputs[0].shape, (size_of(self.shape[:axis]), self.shape[axis])
        kept = [i for i in range(len(old)) if same((size_of(old[:i]), old[i]), wanted)]
        return (Reshape(replace_dim(self.shape, axis, 1)), kept[:1]) if kept else None


@dataclass(frozen=True)
class Transpose(ViewOp):
    perm: tuple[int, ...]

    def infer(self, x: Value) -> Type:
        valid = sorted(self.perm) == list(range(x.rank))
        expect(valid, f"{list(self.perm)} is not a permutation of {x.rank} axes")
        return Type(x.dtype, tuple(x.shape[axis] for axis in self.perm))

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)

    def simplify(self, x: Value) -> Value | None:
        if x.recipe and isinstance(inner := x.recipe.op, Transpose):
            return transpose(x.recipe.inputs[0], [inner.perm[axis] for axis in self.perm])
        return x if self.perm == tuple(range(x.rank)) else None

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(self.perm.index(axis) for axis in range(len(self.perm)))

    def for_entry(self, node: Node, axis: int) -> tuple[Op, Sequence[int | None]] | None:
        return self, [self.perm[axis]]


@dataclass(frozen=True)
class Slice(ViewOp):
    """`count` entries of one axis: `start`, `start + step` and so on."""

    axis: int
    start: Dim
    count: Dim
    step: int = 1

    def infer(self, x: Value) -> Type:
        size, last = x.shape[self.axis], self.start + (self.count - 1) * self.step
        low, high = (self.start, last) if self.step > 0 else (last, self.start)
        inside = self.count >= 0 and ((low >= 0 and high < size) or self.count == 0)
        expect(inside, f"{self.count} entries from {self.start} do not fit in an axis of {size}")
        return Type(x.dtype, replace_dim(x.shape, self.axis, self.count))

    def evaluate(self, x: Array) -> Array:
        return x.take(int(self.start) + self.step * np.arange(int(self.count)), self.axis)

    def simplify(self, x: Value) -> Value | None:
        return x if self.step == 1 and same(self.count, x.shape[self.axis]) else None

    def transposed(self, perm: Sequence[int]) -> Self:
        return replace(self, axis=perm[self.axis])


@dataclass(frozen=True)
class Broadcast(ViewOp):
    shape: Shape

    def infer(self, x: Value) -> Type:
        fits = x.rank == len(self.shape) and broadcast_shapes(self.shape, x.shape) == self.shape
        fits = fits and all(dim >= 0 for dim in self.shape)
        expect(fits, f"cannot broadcast {list(x.shape)} to {list(self.shape)}")
        return Type(x.dtype, self.shape)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, tuple(map(int, self.shape)))

    def simplify(self, x: Value) -> Value | None:
        return x if same(x.shape, self.shape) else None


def reshape(x: Value, shape: Iterable[Dim]) -> Value:
    """As in NumPy: one dimension may be -1."""
    dims = _dims(shape)
    if sum(same(dim, -1) for dim in dims) == 1:
        rest = -size_of(dims)
        expect(rest > 0 and x.size % rest == 0, f"cannot reshape {list(x.shape)} to {list(dims)}")
        dims = tuple(x.size // rest if same(dim, -1) else dim for dim in dims)
    return apply(Reshape(dims), x)


def squeeze(x: Value, axes: int | Iterable[int] | None = None) -> Value:
    """Drop these axes of size 1, or all of size 1."""
    ones = (axis for axis, dim in enumerate(x.shape) if dim == 1)
    dropped = wrap_axes(ones if axes is None else axes, x.rank)
    valid = all(x.shape[axis] == 1 for axis in dropped)
    expect(valid, f"cannot squeeze axes {list(dropped)} of {list(x.shape)}")
    return reshape(x, (dim for axis, dim in enumerate(x.shape) if axis not in dropped))


def unsqueeze(x: Value, axes: int | Iterable[int]) -> Value:
    """Insert axes of size 1, at these positions of the result."""
    listed = list(axes) if isinstance(axes, Iterable) else [axes]
    added, dims = wrap_axes(listed, x.rank + len(listed)), iter(x.shape)
    expect(len(added) == len(listed), f"axes {listed} repeat")
    return reshape(x, [1 if axis in added else next(dims) for axis in range(x.rank + len(added))])


def with_rank(x: Value, rank: int) -> Value:
    """Prefix axes of size 1, as broadcasting does."""
    return x if x.rank >= rank else reshape(x, (1,) * (rank - x.rank) + x.shape)


def transpose(x: Value, perm: Iterable[int]) -> Value:
    return apply(Transpose(tuple(wrap_axis(axis, x.rank) for axis in perm)), x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    perm = list(range(x.rank))
    perm.insert(wrap_axis(destination, x.rank), perm.pop(wrap_axis(source, x.rank)))
    return transpose(x, perm)


def narrow(x: Value, axis: int, start: Dim, count: Dim) -> Value:
    """Exactly `count` entries from `start`; unlike a slice, it never clamps."""
    start, count = _dims([start, count])
    return apply(Slice(wrap_axis(axis, x.rank), start, count), x)


def slice_axis(x: Value, axis: int, start: Dim | None, stop: Dim | None, step: int = 1) -> Value:
    """`start:stop:step` on one axis, by Python's rules."""
    expect(step != 0, "a slice's step is zero")
    axis = wrap_axis(axis, x.rank)
    size = x.shape[axis]
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bound(index: Dim | None, default: Dim) -> Dim:
        if index is None:
            return default
        return larger(index + size, low) if index < 0 else smaller(index, high)

    is_entry = start is not None and stop is not None and same(stop - start, 1)
    if is_entry and start is not None and step == 1 and 0 <= start < size:
        return narrow(x, axis, start, 1)  # a static size of 1 is worth the guard
    first, end = bound(start, low if step > 0 else high), bound(stop, high if step > 0 else low)
    count = larger(ceil_div((end - first) * (1 if step > 0 else -1), abs(step)), 0)
    first, count = _dims([first, count])
    return apply(Slice(axis, first, count, 1 if same(count, 1) else int(step)), x)


def split(x: Value, axis: int, counts: Sequence[Dim]) -> list[Value]:
    size = x.shape[wrap_axis(axis, x.rank)]
    expect(sum(counts) == size, f"parts {list(counts)} do not add up to {size}")
    starts = accumulate(counts, initial=0)
    return [narrow(x, axis, start, count) for count, start in zip(counts, starts, strict=False)]


def broadcast_to(x: Value, shape: Iterable[Dim]) -> Value:
    dims = _dims(shape)
    return apply(Broadcast(dims), with_rank(x, len(dims)))


def tile(x: Value, repeats: Sequence[Dim]) -> Value:
    expect(len(repeats) == x.rank, f"{len(repeats)} repeat counts for rank {x.rank}")
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = broadcast_to(unsqueeze(x, range(0, 2 * x.rank, 2)), [d for p in pairs for d in p])
    return reshape(spread, (count * dim for count, dim in pairs))


def _dims(shape: Iterable[Dim | np.integer]) -> Shape:
    return tuple(int(dim) if isinstance(dim, np.integer) else dim for dim in shape)

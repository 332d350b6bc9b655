"""Primitives that combine the elements along axes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ferrule.graph import (
    Array,
    Dim,
    DType,
    Fusion,
    Node,
    Op,
    Type,
    Value,
    apply,
    same,
    size_of,
)
from ferrule.graph.primitive import APPROXIMATION
from ferrule.ops.checks import expect, expect_kind, wrap_axes, wrap_axis
from ferrule.ops.elementwise import FUNCTIONS, cast, equal, power, scalar_of, where
from ferrule.ops.movement import full, iota, pad, place_dtype
from ferrule.ops.rounding import reduction_error
from ferrule.ops.views import Broadcast, narrow, reshape, squeeze

Axes = int | Iterable[int] | None


def identity(function: str, dtype: DType) -> Any:
    """What a reduction by "add", "mul", "max" or "min" gives for no elements."""
    if function in ("add", "mul"):
        return int(function == "mul")
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if function == "min" else np.iinfo(dtype).min
    low, high = (False, True) if dtype.kind == "b" else (-np.inf, np.inf)
    return high if function == "min" else low


def reduce_array(function: str, x: Array, axes: tuple[int, ...]) -> Array:
    wide = np.float64 if x.dtype.kind == "f" else x.dtype
    combine: Any = FUNCTIONS[function].reference
    start = identity(function, x.dtype)
    return np.asarray(combine.reduce(x, axes, wide, keepdims=True, initial=start)).astype(x.dtype)


@dataclass(frozen=True)
class Reduce(Op):
    """Combines by "add", "mul", "max" or "min". The reduced axes stay, with size 1."""

    function: str = field(repr=False)
    axes: tuple[int, ...]
    fusion = Fusion.ROW

    @property
    def name(self) -> str:
        return f"reduce_{self.function}"

    @property
    def folds_sizes(self) -> bool:
        return self.function in ("add", "mul")

    def infer(self, x: Value) -> Type:
        expect_kind(self.name, x, FUNCTIONS[self.function].kinds)
        return Type(x.dtype, tuple(1 if i in self.axes else d for i, d in enumerate(x.shape)))

    def evaluate(self, x: Array) -> Array:
        return reduce_array(self.function, x, self.axes)

    def simplify(self, x: Value) -> Value | None:
        if same(x.size, 0):
            return full(self.infer(x).shape, identity(self.function, x.dtype), x.dtype)
        each = scalar_of(x.operands[0]) if isinstance(x.op, Broadcast) else None
        if self.function == "add" and each == 1 and x.dtype == np.int64:  # a mask's length
            return full(self.infer(x).shape, size_of(x.shape[axis] for axis in self.axes), x.dtype)
        return x if all(same(x.shape[axis], 1) for axis in self.axes) else None

    def transposed(self, perm: Sequence[int]) -> Self:
        return replace(self, axes=tuple(sorted(perm[axis] for axis in self.axes)))

    @property
    def rounds(self) -> bool:
        return self.function in ("add", "mul")

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        terms = math.prod(inputs[0].shape[axis] for axis in self.axes)
        return reduction_error(self, self.function, terms, inputs[0], size)

    def operations(self, node: Node) -> Dim:
        return node.inputs[0].size

    def for_entry(self, node: Node, axis: int) -> tuple[Op, Sequence[int | None]] | None:
        return None if axis in self.axes else (self, [axis])


@dataclass(frozen=True)
class Softmax(Op):
    """The softmax of `beta * x`, or its logarithm."""

    axis: int
    beta: float = 1.0
    log: bool = False
    fusion = Fusion.ROW

    @property
    def name(self) -> str:
        return "log_softmax" if self.log else "softmax"

    def infer(self, x: Value) -> Type:
        expect_kind(self.name, x, "f")
        return x.type

    def evaluate(self, x: Array) -> Array:
        logits = x.astype(np.float64) * self.beta
        shifted = logits - logits.max(self.axis, keepdims=True, initial=-np.inf)
        powers, tops = np.exp(shifted), shifted == 0
        # The largest term is exactly 1. Summed apart from the rest, it does not swallow small ones.
        rest = powers.sum(self.axis, keepdims=True, where=~tops)
        rest = rest + (tops.sum(self.axis, keepdims=True) - 1)
        result: Array = shifted - np.log1p(rest) if self.log else powers / (1 + rest)
        return result.astype(x.dtype)

    def transposed(self, perm: Sequence[int]) -> Self:
        return replace(self, axis=perm[self.axis])

    @property
    def axes(self) -> tuple[int, ...]:
        return (self.axis,)


@dataclass(frozen=True)
class LRN(Op):
    """x / (bias + alpha * s) ^ beta, where s sums the squares from `before` to `after` away."""

    axis: int
    before: int
    after: int
    alpha: float
    beta: float
    bias: float

    def infer(self, x: Value) -> Type:
        expect_kind("local response normalization", x, "f")
        expect(min(self.before, self.after) >= 0, "the normalization window is empty")
        expect(np.isfinite([self.alpha, self.beta, self.bias]).all(), "its factors must be finite")
        return x.type

    def evaluate(self, x: Array) -> Array:
        wide = np.moveaxis(x, self.axis, 0).astype(np.float64)
        sums = np.empty_like(wide)
        for c in range(len(wide) if x.size else 0):
            sums[c] = np.square(wide[max(c - self.before, 0) : c + self.after + 1]).sum(0)
        # Kernels overflow here.
        sums[sums > np.finfo(np.promote_types(x.dtype, np.float32)).max] = np.inf
        result = wide / (self.bias + self.alpha * sums) ** self.beta
        return np.moveaxis(result, 0, self.axis).astype(x.dtype)

    def expand(self, x: Value) -> Value:
        pads = [(self.before, self.after) if i == self.axis else (0, 0) for i in range(x.rank)]
        squares, size = pad(x * x, pads), x.shape[self.axis]
        first, *rest = (narrow(squares, self.axis, i, size) for i in range(self.width))
        return x / power(self.bias + self.alpha * sum(rest, first), self.beta)

    def transposed(self, perm: Sequence[int]) -> Self:
        return replace(self, axis=perm[self.axis])

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        terms = min(self.width, inputs[0].shape[self.axis])
        return (APPROXIMATION + terms * abs(self.beta)) * size

    def operations(self, node: Node) -> Dim:
        return node.output.size * self.width

    @property
    def width(self) -> int:
        return self.before + 1 + self.after


def reduce(function: str, x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    """Reduce by "add", "mul", "max" or "min". On booleans the last two are any and all."""
    wrapped = wrap_axes(axes, x.rank)
    result = apply(Reduce(function, wrapped), x)
    return result if keepdims else squeeze(result, wrapped)


def mean(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
    wrapped = wrap_axes(axes, x.rank)
    result = reduce("add", x, wrapped, True) / size_of(x.shape[axis] for axis in wrapped)
    return result if keepdims else squeeze(result, wrapped)


def arg_reduce(function: str, x: Value, axis: int, keepdims: bool, last: bool = False) -> Value:
    """Where the "max" or "min" first occurs, or last, as int64. A NaN beats every number."""
    axis = wrap_axis(axis, x.rank)
    size = x.shape[axis]
    expect(size > 0, "an empty axis has no largest or smallest element")
    found = equal(x, reduce(function, x, axis, True))
    if x.dtype.kind == "f":
        found = found | ~equal(x, x)
    return place_of(found, axis, keepdims, last)


def place_of(found: Value, axis: int, keepdims: bool, last: bool) -> Value:
    """The int64 place of the first or the last true element, or 0 if there is none."""
    size = found.shape[axis]
    places = cast(iota(size), place_dtype(size))
    places = reshape(places, [size if i == axis else 1 for i in range(found.rank)])
    place = reduce("max" if last else "min", where(found, places, 0 if last else size), axis, True)
    place = cast(where(place < size, place, 0), np.int64)
    return place if keepdims else squeeze(place, axis)


def softmax(x: Value, axis: int = -1, beta: float = 1.0) -> Value:
    return apply(Softmax(wrap_axis(axis, x.rank), float(beta)), x)


def log_softmax(x: Value, axis: int = -1, beta: float = 1.0) -> Value:
    return apply(Softmax(wrap_axis(axis, x.rank), float(beta), log=True), x)


def lrn(
    x: Value, axis: int, *, before: int, after: int, alpha: float, beta: float, bias: float
) -> Value:
    return apply(LRN(wrap_axis(axis, x.rank), before, after, alpha, beta, bias), x)

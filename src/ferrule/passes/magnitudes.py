"""Bounds on what a tensor can hold, from its type and from how it was made."""

import math
from collections.abc import Callable

import numpy as np

from ferrule.graph import Array, Node, Value, size_of
from ferrule.ops.elementwise import Cast, Elementwise
from ferrule.ops.products import Conv, MatMul
from ferrule.ops.reductions import Reduce
from ferrule.ops.views import ViewOp
from ferrule.ops.windows import Pool

Bounds = tuple[Array, Array]  # in float64, which is exact in the range of int32
REACHES: dict[str, Callable[[list[float]], float]] = {
    **dict.fromkeys(["add", "sub"], sum),
    **dict.fromkeys(["max", "min", "cast"], max),
    "mul": math.prod,
    "round": lambda parts: parts[0] + 1,
}


def reach(x: Value, depth: int = 32) -> float:
    """A bound on the magnitudes in `x`, which is infinite if they may be, or may be NaN."""
    op, inputs = (x.recipe.op, x.recipe.inputs) if x.recipe and depth else (None, ())
    if isinstance(op, ViewOp):
        return reach(inputs[0], depth - 1)
    if isinstance(op, Cast | Elementwise) and op.name in REACHES:
        parts = [reach(y, depth // 2 if i else depth - 1) for i, y in enumerate(inputs)]
        most = REACHES[op.name](parts) * 1.001  # with room for rounding
    else:
        most = x.constant.fact(_largest) if x.constant and x.dtype.itemsize > 1 else math.inf
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype.name)
        is_exact = x.dtype.kind == "i" and most <= limits.max  # or else it may have wrapped
        return most if is_exact else limits.max + 1.0
    return most if x.dtype == np.float32 and most < 1e38 else math.inf


def _largest(x: Array) -> float:
    return float(abs(x.astype(np.float64)).max(initial=0))


def largest_in(bounds: Bounds) -> Array:
    return np.asarray(np.maximum(abs(bounds[0]), abs(bounds[1])))


def integer_bounds(x: Value, depth: int = 32) -> Bounds:
    """The least and most that an integer value can be, for each channel where that differs."""
    limits = np.iinfo(x.dtype.name)
    anything = np.array(float(limits.min)), np.array(float(limits.max))
    if x.constant:
        exact = x.constant.read().astype(np.float64)
        return exact, exact
    if x.dtype.itemsize == 1 or not depth or not x.node:
        return anything
    if any(operand.dtype.kind not in "iu" for operand in x.operands):
        return anything
    low, high = _result_bounds(x.node, depth - 1) or anything
    return (low, high) if (low >= limits.min).all() and (high <= limits.max).all() else anything


def _result_bounds(node: Node, depth: int) -> Bounds | None:
    def size(i: int) -> Array:
        return largest_in(integer_bounds(node.inputs[i], depth // (i + 1)))

    match node.op:
        case Cast():
            return integer_bounds(node.inputs[0], depth)
        case Elementwise("add" | "sub" as name):
            (a, b), (c, d) = map(integer_bounds, node.inputs, (depth, depth // 2))
            return (a + c, b + d) if name == "add" else (a - d, b - c)
        case Elementwise("mul"):
            most = size(0) * size(1)
        case Elementwise("shift_left"):
            most = size(0) * 2.0 ** np.minimum(size(1), 64)
        case Elementwise("rescale"):
            most = np.ceil(size(0) * size(1) / 2**31) + 1
        case Reduce("add", axes) if isinstance(
            n := size_of(node.inputs[0].shape[i] for i in axes), int
        ):
            most = np.asarray(size(0).max() * n)
        case Pool("add", window):
            most = np.asarray(size(0).max() * math.prod(window.size))
        case Conv() | MatMul() if weights := node.inputs[1].constant:
            most = weights.fact(column_sums, isinstance(node.op, Conv)) * size(0).max()
        case _:
            return None
    return -most, most


def column_sums(weights: Array, is_filter: bool) -> Array:
    """For each output of a product, the sum of its weights' magnitudes."""
    summed = tuple(range(weights.ndim - 1)) if is_filter else -2
    return np.asarray(abs(weights.astype(np.float64)).sum(summed, keepdims=not is_filter))

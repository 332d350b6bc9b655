"""Marking the products whose left side comes from a ReLU, and so is about half zeros."""

from dataclasses import replace

import numpy as np

from ferrule.codegen import Target
from ferrule.graph import Array, Node, Value, apply, size_of
from ferrule.ops.elementwise import Elementwise, scalar_of
from ferrule.ops.movement import Concat, Pad
from ferrule.ops.products import Conv, MatMul
from ferrule.ops.views import ViewOp

FEWEST_COLUMNS, FEWEST_VECTORS = 48, 6  # with fewer, one row waits on its own multiply-adds
FEWEST_CHANNELS = 32
LONGEST_DEPTH = 1 << 15  # the blocks' sums are added up in float32


def skip_zeros(node: Node, inputs: tuple[Value, ...], target: Target) -> Value | None:
    """For floats. `integers.py` marks 8-bit products, since it chooses their type as well."""
    if not isinstance(op := node.op, MatMul | Conv):
        return None
    x, weights = inputs
    if x.dtype != np.float32 or not _is_rectified(x) or not suits_skipping(op, weights, target):
        return None
    is_exact = weights.constant and weights.constant.fact(_are_finite)  # 0 * inf is NaN
    return apply(replace(op, is_sparse=True), x, weights) if is_exact else None


def suits_skipping(op: MatMul | Conv, weights: Value, target: Target) -> bool:
    """It ignores the rows, so that all variants share their weights and round alike.

    Skipping takes a load for every multiply-add, which only x86 cores keep up with.
    """
    is_one_matrix = op.groups == 1 if isinstance(op, Conv) else weights.rank == 2
    if not weights.constant or not is_one_matrix or target.architecture != "x86_64":
        return False
    channels, columns = map(int, weights.shape[-2:])
    is_wide = columns >= max(FEWEST_COLUMNS, FEWEST_VECTORS * target.lanes)
    return is_wide and channels >= FEWEST_CHANNELS and size_of(weights.shape[:-1]) <= LONGEST_DEPTH


def _is_rectified(x: Value) -> bool:
    while isinstance(x.op, ViewOp | Pad):
        x = x.operands[0]
    if isinstance(x.op, Concat):
        return all(map(_is_relu, x.operands))
    return _is_relu(x)


def _is_relu(x: Value) -> bool:
    """With or without a ceiling, such as 6."""
    inner = x.operands if x.op == Elementwise("min") else (x,)
    return any(y.op == Elementwise("max") and 0 in map(scalar_of, y.operands) for y in inner)


def _are_finite(weights: Array) -> bool:
    return bool(np.isfinite(weights).all())

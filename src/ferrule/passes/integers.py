"""Narrowing quantized products to the 8 and 16 bits that their instructions take.

Importers write a quantized product by its meaning: sum((x - a)(w - b)) in 32 or 64 bits, with x
and w narrow and with zero points a and b. Multiplying that out,

    sum((x - a)(w - b)) = sum(x w) - a sum(w) - b sum(x - a).

The first term is the narrow product, padded with a. The second folds to a bias when the weights
are constant. Those have b taken off already, so the third is only for run-time weights. Integers
wrap, so all of this is exact.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ferrule import ops
from ferrule.codegen import Target
from ferrule.codegen.dot import INT16, byte_dot, byte_dots
from ferrule.codegen.fitting import byte_speed
from ferrule.graph import Array, DType, Node, Value, apply, constant, same, size_of
from ferrule.ops.elementwise import Cast, Elementwise, scalar_of
from ferrule.ops.products import NARROW, Conv, MatMul
from ferrule.ops.views import Transpose, ViewOp
from ferrule.passes.lower import padded_apart
from ferrule.passes.magnitudes import column_sums
from ferrule.passes.simplify import absorb_padding
from ferrule.passes.sparsity import suits_skipping, without_pruned_channels

MOST_WEIGHT = 255  # an 8-bit weight less its zero point
FEWEST_WINOGRAD_CHANNELS = 8
SPARSE_SPEED = 1.3  # of a 16-bit product that skips pairs of zeros, where a third of them are


class Shifted(NamedTuple):
    """`stored - zero`, where `stored` is narrow and `zero` is wide."""

    stored: Value
    zero: Value


def narrow_product(node: Node, inputs: tuple[Value, ...], target: Target) -> Value | None:
    op, dtype = node.op, node.outputs[0].dtype
    if not isinstance(op, Conv | MatMul) or inputs[0].dtype not in (np.int32, np.int64):
        return None
    if same(inputs[1].size, 0) or (left := _peel(inputs[0])) is None:
        return None
    right = _narrow_constant(inputs[1]) if inputs[1].constant else _peel(inputs[1])
    if right is None or not _factors_out(op, left, right):
        return None
    if dtype == np.int64 and not _fits_int32(op, left, right):
        return None

    if isinstance(op, Conv):
        op, stored = absorb_padding(op, left.stored, _fitting_zero(left))
        if op.groups == 1 and inputs[1].constant:  # and so has had its zero point taken off
            stored, weights = without_pruned_channels(stored, right.stored)
            right = Shifted(weights, right.zero)
        left = Shifted(stored, left.zero)
    if _should_skip_zeros(op, left, right.stored, target):
        op, lowest = replace(op, skips_zeros=True), np.iinfo(left.stored.dtype.name).min
        operand = Shifted(ops.cast(left.stored, INT16) - lowest, constant(0, dtype))
    else:
        operand = _converted(left, _left_dtype(op, left.stored, right.stored, target))

    total = ops.cast(_product(op, operand, right.stored), dtype)
    if scalar_of(right.zero) != 0:
        total -= _row_sums(op, left) * right.zero
    if scalar_of(operand.zero) != 0:
        sums = ops.reduce("add", ops.cast(right.stored, dtype), _depth(op, right), True)
        total -= operand.zero * sums
    return total


def _should_skip_zeros(op: Conv | MatMul, x: Shifted, weights: Value, target: Target) -> bool:
    """Whether to skip pairs of zeros. A ReLU's zero point is the lowest of its type.

    Four bytes are seldom all zeros, so a quick dot product of bytes stays dense. So does a matrix
    product, which often has one row, and would then wait for weights of twice the size.
    """
    dtype = x.stored.dtype
    is_rectified = dtype.itemsize == 1 and _fitting_zero(x) == np.iinfo(dtype.name).min
    if not is_rectified or isinstance(op, MatMul) or byte_dot(target):
        return False
    if not suits_skipping(op, weights, target) or not _are_bytes(weights):
        return False
    return _byte_speed(weights, target) < SPARSE_SPEED


def _are_bytes(weights: Value) -> bool:
    """Whether constant weights are 8-bit ones, less their zero point."""
    assert weights.constant
    return weights.dtype != INT16 or max(map(abs, weights.constant.fact(_range))) <= MOST_WEIGHT


def _byte_speed(weights: Value, target: Target) -> float:
    assert weights.constant
    runs = int(size_of(weights.shape[:-3]))
    return weights.constant.fact(byte_speed, runs, target) if byte_dots(target) else 1


def _left_dtype(op: Conv | MatMul, x: Value, weights: Value, target: Target) -> DType:
    """The input type of the fastest dot instruction for these weights."""
    exact = byte_dot(target)
    if exact and x.dtype.itemsize == 1 and weights.dtype == np.int8:
        return exact.left
    # The depthwise kernel widens as it loads. With one channel, it may yet become a GEMM.
    if isinstance(op, Conv) and op.is_depthwise(weights) and op.groups > 1:
        return x.dtype
    if x.dtype == INT16 or not weights.constant or (isinstance(op, MatMul) and weights.rank > 2):
        return INT16
    forms = byte_dots(target)
    if not forms or not _are_bytes(weights):
        return INT16
    if isinstance(op, Conv) and op.suits_winograd and x.shape[-1] >= FEWEST_WINOGRAD_CHANNELS:
        return forms[0].left  # Winograd's transforms fit in 16 bits only for 8-bit inputs
    return forms[0].left if _byte_speed(weights, target) > 1 else INT16


def _converted(x: Shifted, dtype: DType) -> Shifted:
    """The same numbers, stored as the instruction wants them. This fuses into their producer."""
    if dtype == x.stored.dtype or dtype == INT16:
        return Shifted(ops.cast(x.stored, dtype), x.zero)
    shift = 128 if dtype == np.uint8 else -128
    return Shifted(ops.cast(x.stored, dtype) ^ shift, x.zero + shift)


def _fitting_zero(x: Shifted) -> int | None:
    """The zero point, if it is one constant that the stored type can hold."""
    zero, limits = scalar_of(x.zero), np.iinfo(x.stored.dtype.name)
    return int(zero) if zero is not None and limits.min <= zero <= limits.max else None


def _peel(x: Value) -> Shifted | None:
    """Look through views for `cast(stored) - zero`."""
    if isinstance(x.op, Cast) and x.operands[0].dtype in NARROW:
        return Shifted(x.operands[0], constant(0, x.dtype))
    if not (isinstance(x.op, ViewOp) or x.op == Elementwise("sub")):
        return None
    if (inner := _peel(x.operands[0])) is None:
        return None
    if x.op == Elementwise("sub"):
        zero = x.operands[1] if scalar_of(inner.zero) == 0 else inner.zero + x.operands[1]
        return Shifted(inner.stored, zero) if same(x.shape, inner.stored.shape) else None
    if same(inner.zero.size, 1):
        return Shifted(apply(x.op, inner.stored), ops.reshape(inner.zero, ()))
    if isinstance(x.op, Transpose):
        return Shifted(apply(x.op, inner.stored), apply(x.op, inner.zero))
    return None


def _narrow_constant(weights: Value) -> Shifted | None:
    assert weights.constant
    low, high = weights.constant.fact(_range)
    for dtype in (np.int8, np.int16):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return Shifted(_recast(weights, dtype), constant(0, weights.dtype))
    return None


def _range(weights: Array) -> tuple[int, int]:
    return int(weights.min(initial=0)), int(weights.max(initial=0))


def _recast(x: Value, dtype: DTypeLike) -> Value:
    """As a cast, but a lazy constant is then never widened on the way. Integers wrap alike."""
    op, inputs = (x.recipe.op, x.recipe.inputs) if x.recipe else (None, ())
    if isinstance(op, ViewOp) or op == Elementwise("sub"):
        return apply(op, *(_recast(operand, dtype) for operand in inputs))
    is_widened = isinstance(op, Cast) and inputs[0].dtype in NARROW
    return ops.cast(inputs[0] if is_widened else x, dtype)


def _depth(op: Conv | MatMul, right: Shifted) -> list[int]:
    """The axes of the weights that are summed over."""
    rank = right.stored.rank
    return [rank - 2] if isinstance(op, MatMul) else list(range(rank - 1))


def _factors_out(op: Conv | MatMul, left: Shifted, right: Shifted) -> bool:
    """Whether each zero point is the same for all the terms of a sum."""
    a, b = (ops.with_rank(side.zero, side.stored.rank).shape for side in (left, right))
    if not all(same(b[axis], 1) for axis in _depth(op, right)):
        return False
    if isinstance(op, MatMul):
        return same(a[-1], 1)
    if op.groups > 1 and scalar_of(right.zero) != 0:
        return False
    if op.window.is_padded:  # the padding holds the zero point, so that must fit
        return _is_narrow(left) or _fitting_zero(left) is not None
    return same(left.zero.size, 1)


def _is_narrow(left: Shifted) -> bool:
    """Whether the zero point is one run-time number, widened from the stored type."""
    zero = left.zero
    while isinstance(zero.op, ViewOp):
        zero = zero.operands[0]
    widened = isinstance(zero.op, Cast) and zero.operands[0].dtype == left.stored.dtype
    return widened and same(left.zero.size, 1)


def _fits_int32(op: Conv | MatMul, left: Shifted, right: Shifted) -> bool:
    if not (weights := right.stored.constant):
        return False
    reach = weights.fact(column_sums, isinstance(op, Conv)).max(initial=0)
    return int(reach) * max(256, 1 << 8 * left.stored.dtype.itemsize - 1) < 2**31


def _product(op: Conv | MatMul, left: Shifted, weights: Value) -> Value:
    if isinstance(op, MatMul) or not op.window.is_padded:
        return apply(op, left.stored, weights)
    if (zero := _fitting_zero(left)) is not None:
        return apply(replace(op, fill=zero), left.stored, weights)
    return padded_apart(op, left.stored, weights, ops.cast(left.zero, left.stored.dtype))


def _row_sums(op: Conv | MatMul, left: Shifted) -> Value:
    """sum(x - a) over what each output sees."""
    stored = ops.reduce("add", ops.cast(left.stored, left.zero.dtype), -1, True)
    sums = stored - left.zero * left.stored.shape[-1]
    return sums if isinstance(op, MatMul) else ops.pool("add", sums, op.window)

"""Narrowing quantized products to the 8 and 16 bits that their instructions take.

Importers write a quantized product by its meaning: sum((x - a)(w - b)) in 32 or 64 bits, with x
and w narrow and with zero points a and b. Multiplying that out,

    sum((x - a)(w - b)) = sum(x w) - a sum(w) - b sum(x - a).

The first term is the narrow product, padded with a. The second folds to a bias when the weights
are constant. The third vanishes for symmetric weights. Integers wrap, so all of this is exact.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ferrule import ops
from ferrule.codegen import Target
from ferrule.codegen.dot import INT16, byte_dot
from ferrule.graph import Array, DType, Node, Value, apply, constant, same
from ferrule.ops.elementwise import Cast, Elementwise, scalar_of
from ferrule.ops.products import NARROW, Conv, MatMul
from ferrule.ops.views import Transpose, ViewOp
from ferrule.passes.lower import padded_apart
from ferrule.passes.simplify import absorb_padding

# With fewer weights than this, summing each input row costs more than 8-bit instructions save.
WORTH_ROW_SUMS = 2048


class Shifted(NamedTuple):
    """`stored - zero`, where `stored` is narrow and `zero` is wide."""

    stored: Value
    zero: Value


def narrow_product(node: Node, inputs: tuple[Value, ...], target: Target) -> Value | None:
    op, dtype = node.op, node.outputs[0].dtype
    if not isinstance(op, Conv | MatMul) or inputs[0].dtype not in (np.int32, np.int64):
        return None
    bytewise = byte_dot(target)
    if (left := _peel(inputs[0])) is None:
        return None
    has_bytes = bytewise is not None and left.stored.dtype.itemsize == 1
    if (weights := inputs[1].data) is None:
        right = _peel(inputs[1])
    else:
        dense = isinstance(op, MatMul) or op.groups == 1
        right = _narrow_constant(weights, has_bytes and dense and weights.size >= WORTH_ROW_SUMS)
    if right is None or not _factors_out(op, left, right):
        return None
    if dtype == np.int64 and not _fits_int32(op, left, right):
        return None

    if isinstance(op, Conv):
        op, stored = absorb_padding(op, left.stored, _fitting_zero(left))
        left = Shifted(stored, left.zero)
    wanted = bytewise.left if bytewise and has_bytes and right.stored.dtype == np.int8 else INT16
    if wanted == INT16 and isinstance(op, Conv) and op.is_depthwise(right.stored):
        wanted = left.stored.dtype  # that kernel widens as it loads
    operand = _converted(left, wanted)

    total = ops.cast(_product(op, operand, right.stored), dtype)
    if scalar_of(right.zero) != 0:
        total -= _row_sums(op, left) * right.zero
    if scalar_of(operand.zero) != 0:
        sums = ops.reduce("add", ops.cast(right.stored, dtype), _depth(op, right), True)
        total -= operand.zero * sums
    return total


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


def _narrow_constant(weights: Array, may_shift: bool) -> Shifted | None:
    low, high = int(weights.min(initial=0)), int(weights.max(initial=0))
    if -128 <= low <= high <= 127:
        return Shifted(constant(weights, np.int8), constant(0, weights.dtype))
    if may_shift and high - low <= 255:
        zero = -128 - low
        return Shifted(constant(weights + zero, np.int8), constant(zero, weights.dtype))
    if -(2**15) <= low <= high < 2**15:
        return Shifted(constant(weights, np.int16), constant(0, weights.dtype))
    return None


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
    weights = right.stored
    if weights.data is None:
        return False
    reach = abs(weights.data.astype(np.int64)).sum(tuple(_depth(op, right))).max(initial=0)
    return int(reach) * max(256, 2 ** (8 * left.stored.dtype.itemsize - 1)) < 2**31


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

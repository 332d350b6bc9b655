"""Rewrites that leave fewer cases for kernels to handle."""

from dataclasses import replace

from ferrule import ops
from ferrule.graph import Operand, Value, apply, same, size_of, typical
from ferrule.ops.products import Conv, MatMul
from ferrule.ops.reductions import Reduce
from ferrule.ops.views import Transpose
from ferrule.passes.patterns import AnyValue, call, rule

CONV = call(Conv, AnyValue("x"), AnyValue("weights"))
FEWEST_SUMMED = 16  # channels
LONG_ROW, MANY_ROWS = 256, 32


@rule(CONV)
def reshape_convolution(op: Conv, x: Value, weights: Value) -> Value | None:
    """Remove a depthwise convolution's channel multiplier, by repeating the input's channels."""
    if op.groups == 1:
        return None
    depth, outputs = map(int, weights.shape[-2:])
    if depth != 1 or not op.groups < outputs < 8 * op.groups:
        return None  # with more copies than that, a matrix product per channel is better
    copies = ops.broadcast_to(ops.unsqueeze(x, -1), (*x.shape, outputs // op.groups))
    image = ops.reshape(copies, (*x.shape[:-1], outputs))
    return apply(replace(op, groups=outputs), image, weights)


@rule(CONV)
def single_output(op: Conv, x: Value, weights: Value) -> Value | None:
    """One output channel would fill one lane. It is the sum of a depthwise convolution's."""
    *size, depth, outputs = map(int, weights.shape)
    if outputs != 1 or max(size) == 1 or depth < FEWEST_SUMMED:
        return None
    if x.dtype.kind != "f" or not weights.constant:
        return None
    filters = ops.reshape(weights, [*size, 1, depth])
    terms = apply(replace(op, groups=depth), x, filters)
    return ops.reduce("add", terms, -1, True)


@rule(CONV)
def pointwise_convolution(op: Conv, x: Value, weights: Value) -> Value | None:
    """A 1x1 convolution is a matrix product, on every stride-th pixel."""
    if op.groups > 1 or op.window.is_padded or max(op.window.size) > 1:
        return None
    for axis, stride in enumerate(op.window.strides, 1):
        x = ops.slice_axis(x, axis, None, None, stride)
    return apply(MatMul(op.skips_zeros), x, ops.reshape(weights, weights.shape[-2:]))


@rule(CONV)
def expose_padding(op: Conv, x: Value, weights: Value) -> Value | None:
    """Move padding into a `Pad` node, which only costs writing the border."""
    if not op.window.is_padded or op.is_depthwise(weights):
        return None
    return padded_apart(op, x, weights, op.fill)


@rule(call(MatMul, AnyValue("row"), call(Transpose, AnyValue("rows"), name="flip")))
def row_by_rows(row: Value, rows: Value, flip: Transpose) -> Value | None:
    """row @ rows' == sum(row * rows)', which needs no transposed copy."""
    *outer, a, b = range(rows.rank)
    is_flipped = flip.perm == (*outer, b, a) and row.rank == rows.rank and not rows.constant
    if not is_flipped or not same(row.shape[-2], 1) or row.dtype.kind != "f":
        return None
    return ops.unsqueeze(ops.reduce("add", row * rows, -1), -2)


@rule(call(Reduce, AnyValue("x")))
def extremes_by_rows(op: Reduce, x: Value) -> Value | None:
    """The largest of a whole tensor is one task. Threads can share out those of its rows."""
    if op.function not in ("max", "min") or len(op.axes) < x.rank:
        return None
    for axis in reversed(range(1, x.rank)):
        rows, length = (typical(size_of(dims)) for dims in (x.shape[:axis], x.shape[axis:]))
        if length >= LONG_ROW and rows >= MANY_ROWS:
            return apply(op, ops.reduce(op.function, x, range(axis, x.rank), True))
    return None


def padded_apart(op: Conv, x: Value, weights: Value, fill: Operand) -> Value:
    window = replace(op.window, pads=((0, 0),) * len(op.window.pads))
    padded = ops.pad(x, [(0, 0), *op.window.pads, (0, 0)], fill)
    return apply(replace(op, window=window), padded, weights)

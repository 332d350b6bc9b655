"""Rewrites that leave fewer cases for kernels to handle."""

from dataclasses import replace

from ferrule import ops
from ferrule.graph import Node, Operand, Value, apply
from ferrule.ops.products import Conv, MatMul


def reshape_convolution(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """Several filters for each channel -> one filter for each of several copies of it."""
    if not isinstance(op := node.op, Conv) or op.groups == 1:
        return None
    x, weights = inputs
    depth, outputs = map(int, weights.shape[-2:])
    if depth != 1 or not op.groups < outputs < 8 * op.groups:
        return None  # with more copies than that, a matrix product per channel is better
    copies = ops.broadcast_to(ops.unsqueeze(x, -1), (*x.shape, outputs // op.groups))
    return apply(
        replace(op, groups=outputs), ops.reshape(copies, (*x.shape[:-1], outputs)), weights
    )


def pointwise_convolution(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """A 1x1 convolution is a matrix product, on every stride-th pixel."""
    op = node.op
    if not isinstance(op, Conv) or op.groups > 1 or op.window.is_padded or max(op.window.size) > 1:
        return None
    x, weights = inputs
    for axis, stride in enumerate(op.window.strides, 1):
        x = ops.slice_axis(x, axis, None, None, stride)
    return apply(MatMul(), x, ops.reshape(weights, weights.shape[-2:]))


def expose_padding(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """A padded tensor is written in place, so only its margins cost anything."""
    op = node.op
    if not isinstance(op, Conv) or not op.window.is_padded or op.is_depthwise(inputs[1]):
        return None
    return padded_apart(op, inputs[0], inputs[1], op.fill)


def padded_apart(op: Conv, x: Value, weights: Value, fill: Operand) -> Value:
    window = replace(op.window, pads=((0, 0),) * len(op.window.pads))
    padded = ops.pad(x, [(0, 0), *op.window.pads, (0, 0)], fill)
    return apply(replace(op, window=window), padded, weights)

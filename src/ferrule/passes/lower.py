"""Rewrites that leave fewer cases for kernels to handle."""

from dataclasses import replace

import numpy as np

from ferrule import ops
from ferrule.graph import Node, Value, apply, same
from ferrule.ops.checks import replace_dim
from ferrule.ops.elementwise import Elementwise
from ferrule.ops.movement import Pad, Resample
from ferrule.ops.ordering import Accumulate, Order, Scatter
from ferrule.ops.products import Conv, MatMul
from ferrule.ops.reductions import LRN, Reduce, Softmax
from ferrule.ops.windows import Pool

ARITHMETIC = (
    Accumulate,
    Conv,
    Elementwise,
    LRN,
    MatMul,
    Order,
    Pool,
    Reduce,
    Resample,
    Scatter,
    Softmax,
)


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
    return apply(MatMul(op.flip), x, ops.reshape(weights, weights.shape[-2:]))


def pad_as_concat(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """Concats are written in place, so only the margins cost anything."""
    if not isinstance(node.op, Pad):
        return None
    x, fill = inputs
    for axis, pair in reversed(list(enumerate(node.op.pads))):
        before, after = (
            [] if same(n, 0) else [ops.broadcast_to(fill, replace_dim(x.shape, axis, n))]
            for n in pair
        )
        x = ops.concat([*before, x, *after], axis)
    return x


def widen_half(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """float16 is stored and moved as it is, but computed in float32 and rounded after each node."""
    if not isinstance(node.op, ARITHMETIC) or inputs[0].dtype != np.float16:
        return None
    wide = (ops.cast(x, np.float32) if x.dtype == np.float16 else x for x in inputs)
    return ops.cast(apply(node.op, *wide), node.output.dtype)

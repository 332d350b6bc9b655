"""Rewrites that save a pass over memory or a slow function."""

from dataclasses import replace

import numpy as np

from ferrule.graph import Node, Value, apply, same
from ferrule.ops.elementwise import Elementwise, scalar_of
from ferrule.ops.movement import Pad
from ferrule.ops.products import Conv
from ferrule.ops.reductions import Softmax

# A beta outside this range might not survive being rounded to float32.
LEAST_BETA, MOST_BETA = 1e-30, 1e30


def fold_beta(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """softmax(x * c) -> softmax(x, beta=c)"""
    if not isinstance(op := node.op, Softmax):
        return None
    (x,) = inputs
    while scaled := _scaled(x):
        beta = op.beta * scaled[1]
        if not LEAST_BETA < abs(beta) < MOST_BETA:
            break
        x, op = scaled[0], replace(op, beta=beta)
    return None if x is inputs[0] else apply(op, x)


def _scaled(x: Value) -> tuple[Value, float] | None:
    """x as a tensor times a number."""
    if x.op not in (Elementwise("mul"), Elementwise("div")):
        return None
    a, b = x.operands
    if x.op == Elementwise("div"):
        return (a, 1 / scalar_of(b)) if scalar_of(b) else None
    a, b = (b, a) if scalar_of(b) is None else (a, b)
    return None if scalar_of(b) is None else (a, scalar_of(b))


def expand_power(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """x ^ 2 -> x * x, and likewise for 3."""
    if node.op != Elementwise("pow") or (exponent := scalar_of(inputs[1])) not in (2, 3):
        return None
    x = inputs[0]
    return x * x if exponent == 2 else x * x * x


def find_rsqrt(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """1 / sqrt(x) -> rsqrt(x), which ONNX cannot spell. Its error is no larger."""
    if node.op != Elementwise("div") or inputs[1].op != Elementwise("sqrt"):
        return None
    is_plain = scalar_of(inputs[0]) == 1 and inputs[1].dtype == np.float32
    return apply(Elementwise("rsqrt"), *inputs[1].operands) if is_plain else None


def fold_padding(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """conv(pad(x)) -> conv(x) with wider pads."""
    if not isinstance(node.op, Conv):
        return None
    op, x = absorb_padding(node.op, inputs[0], node.op.fill)
    return None if x is inputs[0] else apply(op, x, inputs[1])


def absorb_padding(op: Conv, padded: Value, fill: int | None) -> tuple[Conv, Value]:
    if not isinstance(pad := padded.op, Pad) or fill is None:
        return op, padded
    x, margin = padded.operands
    spatial_only = same(pad.pads[0] + pad.pads[-1], (0,) * 4)
    if not spatial_only or scalar_of(margin) != fill or same(x.size, 0):
        return op, padded
    pairs = zip(op.window.pads, pad.pads[1:-1], strict=True)
    window = replace(op.window, pads=tuple((a + c, b + d) for (a, b), (c, d) in pairs))
    return replace(op, window=window), x

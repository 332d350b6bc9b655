"""Rewrites that save a pass over memory or a slow function."""

from dataclasses import replace

import numpy as np

from ferrule import ops
from ferrule.graph import Graph, Op, Value, apply, same
from ferrule.ops.block_products import QuantizeRows
from ferrule.ops.elementwise import scalar_of
from ferrule.ops.movement import Pad
from ferrule.ops.products import Conv
from ferrule.ops.reductions import Softmax
from ferrule.passes.patterns import AnyValue, Number, call, rule

# A beta outside this range might not survive being rounded to float32.
LEAST_BETA, MOST_BETA = 1e-30, 1e30

X, W = AnyValue("x"), AnyValue("weights")
SCALED = X * Number("factor"), X / Number("divisor")


@rule(*(call(Softmax, scaled) for scaled in SCALED))
def fold_beta(op: Softmax, x: Value, factor: float = 1, divisor: float = 1) -> Value | None:
    if not divisor or not LEAST_BETA < abs(beta := op.beta * factor / divisor) < MOST_BETA:
        return None
    y = apply(replace(op, beta=beta), x)
    assert y.node
    again = fold_beta(y.node, y.operands)
    return again if isinstance(again, Value) else y


@rule(X ** Number("exponent"))
def expand_power(x: Value, exponent: float) -> Value | None:
    return x * x if exponent == 2 else x * x * x if exponent == 3 else None


@rule(1 / call("sqrt", X))
def find_rsqrt(x: Value) -> Value | None:
    """ONNX has no rsqrt operator, so models spell it out. The rewrite loses no accuracy."""
    return ops.rsqrt(x) if x.dtype == np.float32 else None


@rule(call(Conv, X, W))
def fold_padding(op: Conv, x: Value, weights: Value) -> Value | None:
    """conv(pad(x)) == conv(x) with wider pads"""
    wider, inside = absorb_padding(op, x, op.fill)
    return None if inside is x else apply(wider, inside, weights)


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


def share_quantized_rows(graph: Graph) -> Graph:
    """Products that read the same rows quantize them once."""
    made: dict[tuple[Op, Value], Value] = {}

    @rule(call(QuantizeRows, X))
    def share(op: QuantizeRows, x: Value) -> Value:
        return made.setdefault((op, x), apply(op, x))

    return graph.rewrite(share)

"""Products whose rows all share some channels, as when a pooled summary joins every pixel."""

import numpy as np

from ferrule import ops
from ferrule.graph import Value, apply, same
from ferrule.ops.movement import Concat, Gather, Resample
from ferrule.ops.products import MatMul
from ferrule.ops.views import Broadcast, Transpose
from ferrule.passes.patterns import AnyValue, call, rule


@rule(call(MatMul, AnyValue("x"), AnyValue("weights")))
def multiply_repeats_once(x: Value, weights: Value) -> Value | None:
    """concat(a, broadcast(b)) @ w == a @ w1 + b @ w2"""
    is_joined = x.dtype in (np.float32, np.float64) and x.op == Concat(x.rank - 1)
    if not is_joined or not weights.constant or same(x.shape[-2], 1):
        return None
    for side in (0, -1):
        others = list(x.operands)
        part = others.pop(side)
        if same((once := _unrepeated(part)).shape[-2:], (1, part.shape[-1])):
            rest = ops.concat(others, -1)
            starts = (part.shape[-1], 0) if side == 0 else (0, rest.shape[-1])
            a, b = (
                ops.matmul(y, ops.narrow(weights, -2, start, y.shape[-1]))
                for y, start in zip((rest, once), starts, strict=True)
            )
            return a + b
    return None


def _unrepeated(x: Value) -> Value:
    """The smallest tensor that broadcasts to x."""
    if not isinstance(op := x.op, Broadcast | Transpose | Gather | Resample):
        return x
    source = _unrepeated(x.operands[0])
    if isinstance(op, Transpose):
        return apply(op, source)
    if isinstance(op, Broadcast):
        return source
    table = x.operands[-1].data
    if table is None or not same(x.operands[0].shape[op.axis], 1):
        return x
    copies = not table.any() if isinstance(op, Gather) else (table.sum(-1) == 1).all()
    return source if copies else x

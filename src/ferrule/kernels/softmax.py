"""Softmax as reductions and pointwise nodes, with the short cuts that only it can take."""

from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.codegen import Vec, math, select
from ferrule.graph import Node, Value, apply
from ferrule.kernels.pointwise import Inline
from ferrule.kernels.rows import InlineReduce
from ferrule.ops.reductions import Softmax


@dataclass(frozen=True)
class Extreme(InlineReduce):
    """A faster max or min that may ignore NaN, which reaches the result through the sum anyway."""

    def combine(self, a: Vec, b: Vec) -> Vec:
        return select(b > a if self.function == "max" else b < a, b, a)


def expand_softmax(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    if not isinstance(op := node.op, Softmax):
        return None
    (x,) = inputs
    # Subtracting before scaling keeps the small differences between large logits exact.
    shifted = (x - apply(Extreme("min" if op.beta < 0 else "max", (op.axis,)), x)) * op.beta
    if x.dtype == np.float32:
        powers, scale = apply(Inline(math.raised_exp, cost=13), shifted), 2.0**-math.RAISE
    else:
        powers, scale = ops.exp(shifted), 1
    if not op.log:
        return powers * (1 / ops.reduce("add", powers, op.axis, True))
    # The largest term is exactly 1. Summed apart from the rest, it does not swallow small ones.
    is_top = ops.equal(shifted, 0)
    rest = ops.reduce("add", ops.where(is_top, 0, powers), op.axis, True)
    tops = ops.reduce("add", ops.cast(is_top, np.int32), op.axis, True)
    return shifted - ops.log1p(rest * scale + ops.cast(tops - 1, x.dtype))

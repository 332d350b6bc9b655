"""Making the double rounding of `rescale` cheap, where the range of its input is known.

With h = floor((x q + 2^30) / 2^31), rescale(x, q, n) rounds h / 2^n with ties away from zero:

    floor((h + 2^(n-1) - [h < 0]) / 2^n), for n > 0.

If a ReLU follows, how negative results round does not matter. The two floors then merge into one,
and a bias before and a zero point after join its constant: one multiply-add and one shift. Often
`float_rescale.py` can then do with less.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.codegen import Target
from ferrule.graph import Array, Graph, Node, Value, constant
from ferrule.ops.elementwise import Elementwise, HighWord, pointwise, scalar_of
from ferrule.passes.float_rescale import as_line
from ferrule.passes.magnitudes import integer_bounds, largest_in

LIMIT = 2**31 - 2


def simplify_rescales(graph: Graph, target: Target) -> Graph:
    def rule(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if node.op != Elementwise("rescale") or inputs[1].data is None or inputs[2].data is None:
            return None
        q, n = inputs[1].data.astype(np.int64), inputs[2].data.astype(np.int64) & 31
        zero, is_rectified, top = _afterwards(graph, node.output)
        base, bias = _without_bias(inputs[0])
        # Ranges come from the old graph, in which earlier rescales are still recognisable.
        low, high = integer_bounds(node.inputs[0])
        reach, bare = largest_in((low, high)), largest_in((low - bias, high - bias))
        if (q < 0).any() or (reach > LIMIT).any() or (bare > LIMIT).any():
            return None
        if is_rectified and ((n > 0) | (q == 0)).all():
            n, line = np.maximum(n, 1), None
            if target.has_fma and zero < top < zero + 256:
                line = as_line(base, bias, q, n, (low, high), zero, top)
            return _merged(base, bias, q, n, zero) if line is None else line - zero
        if (q == 2**30).all() and not n.any() and q.size == 1:
            return (inputs[0] + 1) >> 1
        if (bare >= 2**30).any() or (reach * q / 2**31 + 2.0 ** (n - 1) >= LIMIT).any():
            return None
        return _separate(base, bias, q, n)

    return graph.rewrite(rule)


def _merged(base: Value, bias: Array, q: Array, n: Array, zero: int) -> Value:
    if (abs(zero) + 1) << int(n.max(initial=0)) >= 2**31:
        zero = 0  # the zero point would overflow the addend
    addend = bias * q + 2**30 + (1 << 30 + n) + (zero << 31 + n)
    high = pointwise(HighWord(), base, constant(q, np.int32), constant(addend))
    return (high >> n - 1) - zero  # LLVM cancels this against the addition that follows


def _separate(base: Value, bias: Array, q: Array, n: Array) -> Value:
    half = (1 << n) >> 1
    addend = 2 * bias * q + 2**31 + (half << 32)
    high = pointwise(HighWord(), base << 1, constant(q, np.int32), constant(addend))
    if not n.any():
        return high
    least = np.where(n > 0, half, -(2**31))  # below this, h was negative and is rounded
    return ops.where(high < least, high - 1, high) >> n


def _afterwards(graph: Graph, x: Value) -> tuple[int, bool, int]:
    """The zero point that is next added to x, whether a ReLU follows, and then the upper clamp."""
    steps = list(_followers(graph, x))
    zero = steps.pop(0)[1] if steps and steps[0][0] == "add" else 0
    (first, least), (second, most) = [*steps, ("", 0), ("", 0)][:2]
    return zero, first == "max" and least >= zero, most if second == "min" else LIMIT


def _followers(graph: Graph, x: Value) -> Iterator[tuple[str, Any]]:
    """The chain of elementwise operations with small scalars that are x's only readers."""
    while len(readers := graph.readers[x]) == 1 and (node := readers[0]) and len(node.inputs) == 2:
        number = scalar_of(node.inputs[1])
        if not isinstance(node.op, Elementwise) or number is None or abs(number) > 2**16:
            return
        yield node.op.name, number
        x = node.output


def _without_bias(x: Value) -> tuple[Value, Array]:
    """x as a value plus a constant, modulo 2^32."""
    bias = np.zeros((), np.int64)
    while (
        x.op in (Elementwise("add"), Elementwise("sub"))
        and (term := x.operands[1].data) is not None
    ):
        bias = bias + term.astype(np.int64) * (1 if x.op == Elementwise("add") else -1)
        x = x.operands[0]
    return x, bias

"""Finding attention where a file spells it out, and splitting it for a single token."""

from typing import NamedTuple

import numpy as np

from ferrule import ops
from ferrule.codegen import Target
from ferrule.graph import Graph, Node, Shape, Value, apply, same
from ferrule.ops.attend import AttendBlocks, Attention, MergeBlocks
from ferrule.ops.caches import Extend
from ferrule.ops.elementwise import Elementwise, Where
from ferrule.ops.movement import Concat
from ferrule.ops.products import MatMul
from ferrule.ops.reductions import Softmax
from ferrule.ops.views import Broadcast, Reshape
from ferrule.passes.patterns import AnyValue, Number, call

X, Y = AnyValue("x"), AnyValue("y")
SCALED = X * Number("factor"), X / Number("divisor")
CAPPED = call("tanh", X) * Number("cap")
WITHOUT_NAN = call(Where, call("xor", call("equal", X, Y), 1), 0, AnyValue("shares"))
MASKED = (
    call(Where, AnyValue("seen"), X, Number("low")),
    call(Where, AnyValue("hidden"), Number("low"), X),
)
SWALLOWING = -1e30  # a score that is added to this or less is lost in the rounding
DEEPEST = 8  # nodes between the two products


class Scores(NamedTuple):
    """softcap(scale * q @ k) + bias"""

    q: Value
    k: Value
    scale: float = 1
    softcap: float = 0
    bias: Value | None = None
    heads: Shape = ()  # the batch and heads that the bias broadcasts to

    @property
    def is_plain(self) -> bool:
        return self.bias is None and not self.softcap


def find_attention(graph: Graph) -> Graph:
    """Unless the model also gives out the shares, which would then be computed twice."""
    outputs = {_unshaped(y) for y in graph.outputs}

    def rewrite(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        is_hidden = isinstance(node.op, MatMul) and _unshaped(node.inputs[0]) not in outputs
        return _attention(*inputs) if is_hidden else None

    return graph.rewrite(rewrite)


def _attention(shares: Value, v: Value) -> Value | None:
    """softmax(scores) @ v, in a decoder. An encoder's is left to `fuse`."""
    shape, guard = shares.shape, WITHOUT_NAN.match(_unshaped(shares))
    gives_zeros = guard is not None and guard["x"] is guard["y"] is guard["shares"]
    softmax = _unshaped(guard["shares"] if guard and gives_zeros else shares)
    if softmax.op != Softmax(softmax.rank - 1) or v.dtype != np.float32 or v.rank not in (3, 4):
        return None
    found = _scores(softmax.operands[0], DEEPEST)
    if not found or not all(same(x.shape[:-2], shape[:-2]) for x in (found.q, found.k, v)):
        return None
    heads = found.heads or _heads(_unshaped(v) if _unshaped(v).rank == 4 else v)
    operands = found.q, ops.move_axis(found.k, -1, -2), v
    q, k, v = (ops.reshape(x, [*heads, *x.shape[-2:]]) for x in operands)
    if same(_unrepeated(k).shape[1], _unrepeated(v).shape[1]):
        k, v = _unrepeated(k), _unrepeated(v)
    is_decoder = (
        same(q.shape[2], 1) or isinstance(k.op, Concat | Extend) or not same(k.shape[1], heads[1])
    )
    if not is_decoder or not all(isinstance(n, int) and n for x in (q, v) for n in x.shape[1::2]):
        return None
    y = ops.attention(
        q, k, v, scale=found.scale, softcap=found.softcap, bias=found.bias, gives_zeros=gives_zeros
    )
    return ops.reshape(y, [*shape[:-1], v.shape[-1]])


def _heads(x: Value) -> Shape:
    return x.shape[:2] if x.rank == 4 else (x.shape[0], 1)


def _scores(x: Value, depth: int) -> Scores | None:
    if not depth or (x := _unshaped(x)).rank not in (3, 4):
        return None
    if isinstance(x.op, MatMul):
        (q, a), (k, b) = map(_unscaled, x.operands)
        return Scores(q, k, a * b) if q.rank == k.rank and not k.constant else None
    if (match := CAPPED.match(x)) and (inner := _scores(match["x"], depth - 1)):
        capped = inner._replace(scale=inner.scale * match["cap"], softcap=match["cap"])
        return capped if inner.is_plain and 0 < match["cap"] < 1e6 else None
    if (scaled := _unscaled(x))[0] is not x and (inner := _scores(scaled[0], depth - 1)):
        return inner._replace(scale=inner.scale * scaled[1]) if inner.is_plain else None
    for scores, bias in _biased(x):
        inner = _scores(scores, depth - 1) if same(scores.shape, x.shape) else None
        if inner and same(inner.heads or _heads(x), _heads(x)):
            bias = bias if x.rank == 4 else ops.unsqueeze(bias, 1)
            return inner._replace(
                bias=bias if inner.bias is None else inner.bias + bias, heads=_heads(x)
            )
    return None


def _biased(x: Value) -> list[tuple[Value, Value]]:
    """The ways to read `x` as scores plus a bias."""
    if x.op == Elementwise("add"):
        return [(x.operands[0], x.operands[1]), (x.operands[1], x.operands[0])]
    for match in filter(None, (pattern.match(x) for pattern in MASKED)):
        if match["low"] <= SWALLOWING and not _biased(_unshaped(match["x"])):
            seen = match["seen"] if "seen" in match else ~match["hidden"]
            return [(match["x"], ops.where(seen, ops.as_value(0, x.dtype), match["low"]))]
    return []


def _unscaled(x: Value) -> tuple[Value, float]:
    for match in filter(None, (pattern.match(x) for pattern in SCALED)):
        factor, divisor = match.get("factor", 1), match.get("divisor", 1)
        if divisor and 1e-6 < abs(factor / divisor) < 1e6:
            return match["x"], factor / divisor
    return x, 1


def _unshaped(x: Value) -> Value:
    """Before a reshape that keeps the matrices whole."""
    keeps = isinstance(x.op, Reshape) and same(x.operands[0].shape[-2:], x.shape[-2:])
    return x.operands[0] if keeps else x


def _unrepeated(x: Value) -> Value:
    """[batch, heads, tokens, width], before each head was repeated for its group of queries."""
    if isinstance((copies := _unshaped(x)).op, Broadcast) and copies.rank == 5:
        (source,), (batch, heads, _, *matrix) = copies.operands, copies.shape
        if same(source.shape, (batch, heads, 1, *matrix)) and same(batch, x.shape[0]):
            return ops.reshape(source, [batch, heads, *matrix])
    return x


def split_by_keys(node: Node, inputs: tuple[Value, ...], target: Target) -> Value | None:
    """One token has too few queries to fill a vector or to share among threads."""
    if not isinstance(op := node.op, Attention):
        return None
    _, _, tokens, depth = inputs[0].shape
    if not same(tokens, 1) or depth % 4 or target.is_microcontroller:
        return None
    return apply(MergeBlocks(op.gives_zeros), apply(AttendBlocks(op.scale, op.softcap), *inputs))

"""Attention: grouped heads, a soft cap, and bounds on the keys that each query sees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.graph import Array, Dim, Node, Op, Operand, Type, Value, apply, ceil_div
from ferrule.graph.primitive import APPROXIMATION
from ferrule.ops.checks import broadcast_shapes, common_dtype, expect, expect_kind
from ferrule.ops.elementwise import as_value, equal, tanh, where
from ferrule.ops.movement import iota
from ferrule.ops.products import matmul
from ferrule.ops.reductions import reduce, softmax
from ferrule.ops.rounding import magnitudes
from ferrule.ops.views import move_axis, reshape, with_rank

KEY_BLOCK = 96  # keys that are summed together, before blocks are merged


@dataclass(frozen=True)
class Scoring(Op):
    """Takes queries, keys and values as [batch, heads, tokens, width], bounds and perhaps a bias.

    Neighbouring heads of the queries may share one head of keys and values. A query sees the keys
    from its `firsts` up to its `ends`, which are int64 and broadcast to [batch, 1, tokens, 1].
    """

    scale: float
    softcap: float = 0.0

    def check(self, q: Value, k: Value, v: Value, *others: Value) -> None:
        expect_kind("attention", q, "f")
        common_dtype("attention", [q, k, v, *others[2:]])
        fits = q.rank == k.rank == v.rank == 4 and k.shape[:3] == v.shape[:3]
        fits = fits and (q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3])
        fits = fits and k.shape[1] > 0 and q.shape[1] % k.shape[1] == 0
        expect(fits, f"its queries, keys and values of {[list(x.shape) for x in (q, k, v)]} differ")
        scores = (*q.shape[:3], k.shape[2])
        fits = broadcast_shapes(scores, *(x.shape for x in others)) == scores
        expect(fits, f"its mask does not fit scores of {list(scores)}")

    def scores(self, q: Array, k: Array, firsts: Array, ends: Array, *bias: Array) -> Array:
        scores = _shared(q, k.swapaxes(2, 3)) * self.scale
        scores = np.tanh(scores / self.softcap) * self.softcap if self.softcap else scores
        if bias:  # rounded, since a large mask swallows the score that it is added to
            scores = np.where(
                abs(bias[0]) > 1e9, (scores + bias[0]).astype(q.dtype), scores + bias[0]
            )
        keys = np.arange(k.shape[2])
        return np.where((keys >= firsts) & (keys < ends), scores, -np.inf)

    def relative_error(self, q: Array, k: Array, v: Array, *others: Array) -> Array:
        """For each query, in epsilons of its weighted sum of the values' sizes."""
        logits = _shared(magnitudes(q), magnitudes(k).swapaxes(2, 3)) * abs(self.scale)
        doubt = logits * (APPROXIMATION + q.shape[3] / 4) + sum(map(magnitudes, others[2:]))
        scores = self.scores(q, k, *others)
        matter = scores > scores.max(3, keepdims=True, initial=-np.inf) - 100
        worst = doubt.max(3, keepdims=True, initial=0, where=matter)
        return np.asarray(2 * worst + 100 + KEY_BLOCK + k.shape[2] / KEY_BLOCK)

    def operations(self, node: Node) -> Dim:
        q, k, v = node.inputs[:3]
        return 2 * (q.size // q.shape[3]) * k.shape[2] * (k.shape[3] + v.shape[3])


@dataclass(frozen=True)
class Attention(Scoring):
    """softmax(softcap(scale * q k') + bias) v. A query that sees no key gives NaN, or zeros."""

    gives_zeros: bool = False

    def infer(self, q: Value, k: Value, v: Value, *others: Value) -> Type:
        self.check(q, k, v, *others)
        return Type(q.dtype, (*q.shape[:3], v.shape[3]))

    def evaluate(self, q: Array, k: Array, v: Array, *others: Array) -> Array:
        powers, _ = _powers(self.scores(q, k, *others))
        return _normalized(
            _shared(powers, v), powers.sum(3, keepdims=True), self.gives_zeros
        ).astype(q.dtype)

    def expand(
        self, q: Value, k: Value, v: Value, firsts: Value, ends: Value, *bias: Value
    ) -> Value:
        scores = shared_product(q, move_axis(k, 3, 2)) * self.scale
        scores = tanh(scores / self.softcap) * self.softcap if self.softcap else scores
        keys = iota(k.shape[2])
        scores = where((keys >= firsts) & (keys < ends), sum(bias, scores), -math.inf)
        shares = softmax(scores)
        if self.gives_zeros:
            shares = where(equal(reduce("max", scores, -1, True), -math.inf), 0, shares)
        return shared_product(shares, v)

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        q, k, v, *others = inputs
        sizes = self.evaluate(q, k, abs(v), *others) + magnitudes(v).max(initial=0) * 1e-30
        return np.asarray(self.relative_error(*inputs) * sizes)

    def for_entry(self, node: Node, axis: int) -> tuple[Op, Sequence[int | None]] | None:
        return (self, [2, None, None, *[2] * len(node.inputs[3:])]) if axis == 2 else None


@dataclass(frozen=True)
class AttendBlocks(Scoring):
    """The first half of `Attention`, which threads can share out even for one query.

    For each block of keys, it gives the values weighted by exp(score - top), then the sum of those
    weights, and then `top`: the block's highest score.
    """

    def infer(self, q: Value, k: Value, v: Value, *others: Value) -> Type:
        self.check(q, k, v, *others)
        return Type(q.dtype, (*q.shape[:3], ceil_div(k.shape[2], KEY_BLOCK), v.shape[3] + 2))

    def evaluate(self, q: Array, k: Array, v: Array, *others: Array) -> Array:
        scores, starts = self.scores(q, k, *others), range(0, k.shape[2], KEY_BLOCK)
        parts = np.empty((*q.shape[:3], len(starts), v.shape[3] + 2), q.dtype)
        for i, start in enumerate(starts):
            powers, top = _powers(scores[..., start : start + KEY_BLOCK])
            sums = _shared(powers, v[:, :, start : start + KEY_BLOCK])
            parts[:, :, :, i] = np.concatenate([sums, powers.sum(3, keepdims=True), top], 3)
        return parts

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        q, k, v, *others = inputs
        sizes = magnitudes(self.evaluate(q, k, abs(v), *others))
        return np.asarray(self.relative_error(*inputs)[..., None] * (sizes + 1))


@dataclass(frozen=True)
class MergeBlocks(Op):
    """The second half of `Attention`, after `AttendBlocks`."""

    gives_zeros: bool = False

    def infer(self, parts: Value) -> Type:
        return Type(parts.dtype, (*parts.shape[:3], parts.shape[4] - 2))

    def evaluate(self, parts: Array) -> Array:
        weights, _ = _powers(parts[..., -1].astype(np.float64))
        total = (parts[..., :-1] * weights[..., None]).sum(3)
        return _normalized(total[..., :-1], total[..., -1:], self.gives_zeros).astype(parts.dtype)

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        parts = inputs[0].copy()
        parts[..., :-2] = abs(parts[..., :-2])
        return np.asarray((200 + APPROXIMATION * parts.shape[3]) * magnitudes(self.evaluate(parts)))


def _shared(a: Array, b: Array) -> Array:
    (batch, heads, tokens, width), groups = a.shape, b.shape[1]
    grouped = a.reshape(batch, groups, heads // groups * tokens, width).astype(np.float64)
    return np.asarray(grouped @ b).reshape(batch, heads, tokens, b.shape[3])


def _powers(scores: Array) -> tuple[Array, Array]:
    top = scores.max(-1, keepdims=True, initial=-np.inf)
    return np.exp(scores - np.where(top == -np.inf, 0, top)), top


def _normalized(sums: Array, total: Array, gives_zeros: bool) -> Array:
    return np.asarray(sums / (np.where(total == 0, 1, total) if gives_zeros else total))


def shared_product(a: Value, b: Value) -> Value:
    """A product in which neighbouring heads of `a` may share one head of `b`."""
    batch, heads, tokens, width = a.shape
    grouped = reshape(a, [batch, b.shape[1], heads // b.shape[1] * tokens, width])
    return reshape(matmul(grouped, b), [batch, heads, tokens, b.shape[3]])


def attention(
    q: Value,
    k: Value,
    v: Value,
    *,
    scale: float,
    softcap: float = 0.0,
    firsts: Operand = 0,
    ends: Operand | None = None,
    bias: Value | None = None,
    gives_zeros: bool = False,
) -> Value:
    """See `Scoring`. By default each query sees every key."""
    bounds = (as_value(x, np.int64) for x in (firsts, k.shape[2] if ends is None else ends))
    others = [with_rank(x, 4) for x in (*bounds, bias) if x is not None]
    op = Attention(float(scale), float(softcap), gives_zeros)
    has_kernel = all(isinstance(n, int) and n for x in (q, v) for n in x.shape[1::2])
    if has_kernel and q.dtype != np.float64:
        return apply(op, q, k, v, *others)
    op.check(q, k, v, *others)
    return op.expand(q, k, v, *others)

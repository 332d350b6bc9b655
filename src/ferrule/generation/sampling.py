"""Choosing the next token from its logits."""

import math
from numbers import Integral, Real

import numpy as np

from ferrule.errors import expect
from ferrule.graph import Array


class Sampler:
    def __init__(self, temperature: float, top_k: int, top_p: float, seed: int | None) -> None:
        is_heat = isinstance(temperature, Real) and 0 <= temperature < math.inf
        expect(is_heat, f"temperature must be a number from 0 on, not {temperature!r}")
        expect(is_count(top_k), f"top_k must be a whole number from 0 on, not {top_k!r}")
        is_share = isinstance(top_p, Real) and 0 < top_p <= 1
        expect(is_share, f"top_p must be above 0 and at most 1, not {top_p!r}")
        expect(
            seed is None or is_count(seed), f"seed must be a whole number from 0 on, not {seed!r}"
        )
        self.temperature, self.top_k, self.top_p = float(temperature), int(top_k), float(top_p)
        self.random = np.random.default_rng(seed) if temperature else None

    def __call__(self, logits: Array) -> int:
        best = int(logits.argmax())  # which is a NaN, if there is one
        expect(math.isfinite(logits[best]), "the model's logits are not finite")
        if self.random is None:
            return best
        tokens = np.arange(len(logits))
        if 0 < self.top_k < len(logits):  # ties go to the earlier token, as they do for the best
            tokens = np.flatnonzero(logits >= np.partition(logits, -self.top_k)[-self.top_k])
            tokens = tokens[np.argsort(-logits[tokens], kind="stable")[: self.top_k]]
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - logits[best]) / self.temperature)
        if self.top_p < 1:
            tokens, weights = _nucleus(tokens, weights / weights.sum(), self.top_p)
        totals = weights.cumsum()
        return int(tokens[totals.searchsorted(self.random.random() * totals[-1], "right")])


def _nucleus(tokens: Array, shares: Array, top_p: float) -> tuple[Array, Array]:
    """The fewest tokens whose shares add up to `top_p`. Only likely ones are sorted."""
    likely = np.flatnonzero(shares >= min((1 - top_p) / len(shares), shares.max()))
    order = likely[np.argsort(-shares[likely], kind="stable")]
    kept = order[: shares[order].cumsum().searchsorted(top_p) + 1]
    return tokens[kept], shares[kept]


def is_count(number: object) -> bool:
    return isinstance(number, Integral) and not isinstance(number, bool) and int(number) >= 0

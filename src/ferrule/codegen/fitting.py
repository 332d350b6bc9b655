"""Constant weights for an 8-bit dot product that cannot quite hold them.

A weight less its zero point may need nine bits. And x86's `pmaddubsw` sums in 16 bits, which is
exact for every input only if the weights of one sign in a sum total at most 128. Trained weights
are mostly small, so few break either rule. Those are clamped to fit. The micro-kernel then takes
*extra steps*, which multiply the same inputs by what was clamped off.
"""

from typing import NamedTuple

import numpy as np

from ferrule.codegen.dot import Dot, byte_dots, pair_dot
from ferrule.codegen.target import Target
from ferrule.graph import Array, DType, ceil_div

SAMPLED_PANELS = 8
EXTRA_STEP = 1.25  # the cost of an extra step, in ordinary steps


class Fitted(NamedTuple):
    steps: Array  # [steps, group, width]
    repeats: Array  # the numbers of the steps to take again, in order
    extra: Array  # [repeats, group, width]


def always_fits(dot: Dot, dtype: DType) -> bool:
    return dot.group < 4 or (dtype == np.int8 and not dot.is_bounded)


def fit(dot: Dot, steps: Array) -> Fitted:
    """Split [steps, group, width] weights into parts that `dot` multiplies exactly."""
    if always_fits(dot, steps.dtype):
        return Fitted(steps, np.zeros(0, int), steps[:0])
    rest, numbers = steps.astype(np.int16), np.arange(len(steps))
    parts: list[tuple[Array, Array]] = []
    while len(rest) or len(parts) < 2:
        parts.append((numbers, part := _cut(dot, rest, 1 if parts else dot.burst)))
        unfinished = (rest != part).any((1, 2))
        rest, numbers = rest[unfinished] - part[unfinished], numbers[unfinished]
    repeats, extra = (np.concatenate(side) for side in zip(*parts[1:], strict=True))
    order = repeats.argsort(kind="stable")
    return Fitted(parts[0][1], repeats[order], extra[order])


def _cut(dot: Dot, steps: Array, burst: int) -> Array:
    part = np.ascontiguousarray(steps.clip(-128, 127))
    if dot.is_bounded:
        pairs = part.reshape(len(steps) // burst, burst, 2, 2, steps.shape[-1])
        up = down = np.int16(0)
        for word, member in np.ndindex(burst, 2):
            w = pairs[:, word, :, member]
            w.clip(-128 - down, 128 - up, out=w)
            up, down = up + np.maximum(w, 0), down + np.minimum(w, 0)
    return part


def best_byte_dot(weights: Array, runs: int, target: Target) -> Dot:
    """The quickest of `byte_dots`, for weights that a product reads in this many runs."""
    return min(byte_dots(target), key=lambda dot: _cost(target, dot, weights, runs))


def byte_speed(weights: Array, runs: int, target: Target) -> float:
    """The speedup of the best 8-bit dot product over the 16-bit one, for these weights."""
    least = min(_cost(target, dot, weights, runs) for dot in byte_dots(target))
    return _cost(target, pair_dot(target), weights, runs) / least if least else 1


def _cost(target: Target, dot: Dot, weights: Array, runs: int) -> float:
    """The estimated instructions that `dot` takes for a sample of the weights' columns."""
    width = target.panel_width
    sample = weights[..., : SAMPLED_PANELS * width]
    sample = sample.reshape(runs, -1, sample.shape[-1])
    if ceil_div(sample.shape[1], dot.group) % dot.burst:
        return np.inf
    fitted = fit(dot, dot.panels(sample, width))
    return dot.cost * (len(fitted.steps) + EXTRA_STEP * len(fitted.repeats))

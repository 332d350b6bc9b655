"""A fixed-point rescale as one float multiply-add, where that gives the same bytes for every input.

Both are staircases that never descend. So they are equal if they agree on both sides of each of the
255 steps that survive the clamp. That must hold for every channel. It nearly always does for a
ratio above 2^-8, and seldom for one far below.
"""

import numpy as np

from ferrule.graph import Array, Value, constant
from ferrule.ops.elementwise import RoundedLine, pointwise

NUDGES = (0, 1, -1, 2, -2)  # of the slope, in its last place
MARGIN = 2.0**-40  # more than the error of the check itself, in float64
CHUNK = 256  # channels that are checked at once


def as_line(
    base: Value, bias: Array, q: Array, n: Array, sums: tuple[Array, Array], zero: int, top: int
) -> Value | None:
    """rescale(base + bias, q, n) + zero, up to a clamp to [zero, top]. `sums` bounds its input."""
    arrays = np.broadcast_arrays(q, n, *sums)
    channels, lines = np.stack(arrays, -1).astype(np.int64).reshape(-1, 4), []
    for first in range(0, len(channels) or 1, CHUNK):
        if (fitted := _lines(channels[first : first + CHUNK], zero, top)) is None:
            return None
        lines.append(fitted)
    origin, *line = (np.concatenate(x).reshape(arrays[0].shape) for x in zip(*lines, strict=True))
    shifted = base + constant((bias - origin).astype(np.int32))
    return pointwise(RoundedLine(), shifted, *map(constant, line))


def _lines(channels: Array, zero: int, top: int) -> tuple[Array, Array, Array] | None:
    """Each channel's origin, slope and offset. Floats are finest near the origin's result, 0."""
    q, n, low, high = channels.T[..., None]
    if (high - low >= 2**31).any():
        return None
    slope = np.maximum(q / 2.0 ** (31 + n), 2.0**-62)
    origin = np.clip(np.rint(-zero / slope), low, high).astype(np.int64)

    levels = np.arange(1, top - zero + 1)
    needs = np.minimum((levels << n) - (1 << n >> 1), 2**31)
    firsts = -((2**30 - (needs << 31)) // np.maximum(q, 1))  # the least sum that gives each level
    above = np.where(firsts <= high, np.maximum(firsts, low) - origin, np.inf)
    below = np.where(firsts > low, np.minimum(firsts - 1, high) - origin, -np.inf)

    slopes, offsets = np.zeros((2, len(q), 1), np.float32)
    left = np.arange(len(q))
    for nudge in NUDGES:
        slopes[left] = (slope[left].astype(np.float32).view(np.int32) + nudge).view(np.float32)
        offsets[left], fits = _fit(slopes[left], above[left], below[left], levels + zero)
        if not len(left := left[~fits]):
            return origin, slopes, offsets
    return None


def _fit(slopes: Array, above: Array, below: Array, levels: Array) -> tuple[Array, Array]:
    """The offsets with most room, and whether `above` then reach each level and `below` do not."""
    ups, downs = (x.astype(np.float32) * slopes.astype(np.float64) for x in (above, below))
    least = (levels - 0.5 - ups).max(1, keepdims=True, initial=-np.inf)
    most = (levels - 0.5 - downs).min(1, keepdims=True, initial=np.inf)
    least, most = (
        np.where(np.isinf(least), most - 1, least),
        np.where(np.isinf(most), least + 1, most),
    )
    offsets = ((least + most) / 2).astype(np.float32)
    reach = np.rint((ups + offsets - MARGIN).astype(np.float32)) >= levels
    fall_short = np.rint((downs + offsets + MARGIN).astype(np.float32)) < levels
    return offsets, (reach & fall_short).all(1)

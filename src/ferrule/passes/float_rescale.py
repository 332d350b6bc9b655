"""A fixed-point rescale as one float multiply-add, where that gives the same bytes for every input.

Both are staircases that never descend. So they are equal if they agree on both sides of each of the
255 steps that survive the clamp. That is checked for each channel, and usually holds.
"""

import numpy as np

from ferrule.graph import Array, Value, constant
from ferrule.ops.elementwise import RoundedLine, pointwise

NUDGES = (0, 1, -1, 2, -2)  # of the slope, in its last place
MARGIN = 2.0**-40  # more than the error of the check itself, in float64


def as_line(
    base: Value, bias: Array, q: Array, n: Array, sums: tuple[Array, Array], zero: int, top: int
) -> Value | None:
    """rescale(base + bias, q, n) + zero, up to a clamp to [zero, top]. `sums` bounds its input."""
    arrays = np.broadcast_arrays(q, n, *sums)
    q, n, low, high = (x.astype(np.int64).reshape(-1, 1) for x in arrays)
    # Count from the sum whose result is 0, where floats are finest.
    slope = q / 2.0 ** (31 + n)
    origin = np.clip(np.rint(-zero / np.maximum(slope, 2.0**-62)), low, high).astype(np.int64)
    if (high - low >= 2**31).any():
        return None

    levels = np.arange(1, top - zero + 1)
    needs = np.minimum((levels << n) - (1 << n >> 1), 2**31)
    firsts = -((2**30 - (needs << 31)) // np.maximum(q, 1))  # the least sum that gives each level
    above = np.where(firsts <= high, np.maximum(firsts, low) - origin, np.inf).astype(np.float32)
    below = np.where(firsts > low, np.minimum(firsts - 1, high) - origin, -np.inf).astype(
        np.float32
    )

    slopes, offsets = np.zeros((2, len(q), 1), np.float32)
    left = np.arange(len(q))
    for nudge in NUDGES:
        bits = np.maximum(slope[left], 2.0**-100).astype(np.float32).view(np.int32)
        slopes[left] = (bits + nudge).view(np.float32)
        offsets[left], fits = _fit(slopes[left], above[left], below[left], levels + zero)
        if not len(left := left[~fits]):
            shape = arrays[0].shape
            shifted = base + constant((bias - origin.reshape(shape)).astype(np.int32))
            line = (constant(x.reshape(shape)) for x in (slopes, offsets))
            return pointwise(RoundedLine(), shifted, *line)
    return None


def _fit(slopes: Array, above: Array, below: Array, levels: Array) -> tuple[Array, Array]:
    """The offsets with most room, and whether `above` then reach each level and `below` do not."""
    ups, downs = (x * slopes.astype(np.float64) for x in (above, below))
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

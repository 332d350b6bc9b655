"""Non-maximum suppression that picks one box at a time, so that a pick may lower other scores."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ferrule import ops
from ferrule.formats.common.picks import entries_of
from ferrule.formats.common.sizes import at_most
from ferrule.graph import Dim, Value

OUT = -math.inf  # the score of a box that cannot be picked

Lowering = Callable[[Value, Value], Value]  # scores and overlaps with a pick, to the next scores


def corners_of(boxes: Value) -> Value:
    """Boxes given by any two opposite corners, as (low, low, high, high)."""
    a, b = ops.split(boxes, -1, [2, 2])
    return ops.concat([ops.minimum(a, b), ops.maximum(a, b)], -1)


def expect_scored(boxes: Value, scores: Value) -> None:
    fits = scores.rank == 1 and boxes.shape == (*scores.shape, 4)
    ops.expect(fits, f"boxes of {list(boxes.shape)} with scores of {list(scores.shape)}")


def soft_picks(
    boxes: Value,
    scores: Value,
    count: Dim,
    least: Value,
    sigma: Value,
    stays: Callable[[Value], Value],
) -> list[Value]:
    """`count` int32 places and their scores, zero past the last pick, and how many picks there are.

    A box goes unless its overlap with each pick `stays`. A positive `sigma` lowers its score too.
    """
    expect_scored(boxes, scores)
    ops.expect(count >= 0, f"cannot pick {count} boxes")
    least, sigma = ops.reshape(least, ()), ops.reshape(sigma, ())
    decay = ops.where(sigma > 0, -0.5 / sigma, 0)

    def lower(scores: Value, overlaps: Value) -> Value:
        lowered = scores * ops.exp(decay * overlaps * overlaps)
        return ops.where(stays(overlaps) & (lowered > least), lowered, OUT)

    # One more box, which is never picked, lets the list be empty.
    corners = corners_of(ops.pad(boxes, [(0, 1), (0, 0)]))
    row = ops.unsqueeze(ops.pad(ops.where(scores > least, scores, OUT), [(0, 1)], OUT), 0)
    places, picked = (ops.squeeze(x, 0) for x in greedy(corners, row, count, lower))
    found = picked > OUT
    total = ops.reduce("add", ops.cast(found, np.int32))
    return [ops.cast(ops.where(found, places, 0), np.int32), ops.where(found, picked, 0), total]


def greedy(corners: Value, scores: Value, count: Dim, lower: Lowering) -> list[Value]:
    """The places and scores of `count` picks from each row of scores, best first.

    The boxes are (low, low, high, high). A row that runs out of them gives the score OUT.
    """
    places = ops.iota(scores.shape[1])
    sides = entries_of(corners)

    def step(left: list[Value], _: list[Value]) -> tuple[list[Value], list[Value]]:
        best = ops.arg_reduce("max", left[0], 1, keepdims=True)
        overlaps = _overlaps(sides, entries_of(ops.gather(corners, best, negative=False)))
        after = ops.where(ops.equal(places, best), OUT, lower(left[0], overlaps))
        return [after], [best, ops.gather_elements(left[0], best, 1)]

    ops.expect(places.size > 0, "there are no boxes")
    _, picks = ops.scan(step, [scores], [ops.iota(at_most(count, places.size))])
    best, score = (ops.transpose(ops.squeeze(x, 2), [1, 0]) for x in picks)
    return [padded(best, 1, count), padded(score, 1, count, OUT)]


def _overlaps(a: Sequence[Value], b: Sequence[Value]) -> Value:
    """Intersection over union. A box with no area overlaps nothing."""
    first, second = ((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b))
    height, width = (
        ops.maximum(ops.minimum(a[i + 2], b[i + 2]) - ops.maximum(a[i], b[i]), 0) for i in (0, 1)
    )
    shared = height * width
    return ops.where((first > 0) & (second > 0), shared / (first + second - shared), 0)


def padded(x: Value, axis: int, size: Dim, fill: float = 0) -> Value:
    pads = [(0, size - n if i == axis else 0) for i, n in enumerate(x.shape)]
    return ops.pad(x, pads, fill)

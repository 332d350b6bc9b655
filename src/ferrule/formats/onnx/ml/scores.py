"""What the models share: rows of features come in, and scores and labels go out.

The standard says little of these. They follow ONNX Runtime, which exporters are tested against.
"""

import math
from collections.abc import Sequence

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.registry import Floats, Ints, expect_one_of
from ferrule.graph import Array, Dim, Value, constant

TRANSFORMS = (
    "NONE",
    "SOFTMAX",
    "LOGISTIC",
    "SOFTMAX_ZERO",
    "PROBIT",
)  # in the order of their codes
NEAR_ZERO = 1e-7
WINITZKI = 0.147  # the constant of his approximation of erf


def as_rows(x: Value) -> Value:
    """[rows, features]. A list of features is one row."""
    ops.expect_kind("a model", x, "if")
    ops.expect(x.rank in (1, 2), f"expected rows of features, not the shape {list(x.shape)}")
    return ops.with_rank(x, 2)


def matrix(name: str, numbers: Floats, rows: int, columns: Dim) -> Array:
    fits = rows > 0 and len(numbers) == rows * columns
    ops.expect(fits, f"{name} has {len(numbers)} numbers, where {rows} x {columns} are needed")
    return np.array(numbers, np.float32).reshape(rows, -1)


def transformed(scores: Value, transform: str) -> Value:
    """Of the transforms, only PROBIT applies to a single score."""
    expect_one_of("post_transform", transform, *TRANSFORMS)
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "SOFTMAX_ZERO":
        powers = ops.exp(scores - ops.reduce("max", scores, 1, keepdims=True))
        powers = ops.where(abs(scores) > NEAR_ZERO, powers, 0)
        return powers / ops.reduce("add", powers, 1, keepdims=True)
    return ops.softmax(scores) if transform == "SOFTMAX" else ops.sigmoid(scores)


def _probit(p: Value) -> Value:
    """By the approximation that ONNX Runtime and the standard's reference code share."""
    x = 2 * p - 1
    log = ops.log((1 - x) * (1 + x))
    middle = 2 / (math.pi * WINITZKI) + log / 2
    size = ops.sqrt(ops.sqrt(middle * middle - log / WINITZKI) - middle) * math.sqrt(2)
    return ops.where(x < 0, -size, size)


def both_classes(score: Value, total: float, transform: str) -> Value:
    """Two columns from the second class's: they add up to `total`, and no softmax applies."""
    total = 0 if transform == "LOGISTIC" else total
    pair = ops.where(constant([True, False]), total - score, score)
    return pair if transform in ("SOFTMAX", "SOFTMAX_ZERO") else transformed(pair, transform)


def best_label(scores: Value, labels: Ints, axis: int = 1) -> Value:
    """That of the highest score, or the first of equals."""
    count = scores.shape[axis]
    ops.expect(len(labels) == count, f"it has {len(labels)} labels for {count} classes")
    if count == 2:
        first, second = ops.split(scores, axis, [1, 1])
        return either_label(second > first, labels)
    best = ops.arg_reduce("max", scores, axis, keepdims=False)
    if list(labels) == list(range(count)):
        return best
    return ops.gather(constant(labels, np.int64), best, negative=False)


def either_label(is_second: Value, labels: Sequence[int]) -> Value:
    first, second = (constant(label, np.int64) for label in labels)
    return ops.reshape(ops.where(is_second, second, first), [is_second.size])

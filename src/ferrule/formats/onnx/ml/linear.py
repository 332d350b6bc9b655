"""Linear models."""

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.ml.scores import (
    as_rows,
    best_label,
    both_classes,
    either_label,
    matrix,
    transformed,
)
from ferrule.formats.onnx.registry import Floats, Ints, importer
from ferrule.graph import Array, Value, constant

FEW_SUMS, LONG_ROW = 2, 64


def weighted(x: Value, weights: Array) -> Value:
    """`x @ weights.T`. A product's vectors lie across the sums, so a few would leave them empty."""
    if len(weights) <= FEW_SUMS and weights.shape[1] >= LONG_ROW:
        return ops.reduce("add", ops.unsqueeze(x, 1) * weights, 2)
    return ops.matmul(x, constant(weights.T))


def linear(x: Value, coefficients: Floats, intercepts: Floats, count: int) -> Value:
    """[rows, count], in float32."""
    x = ops.cast(as_rows(x), np.float32)
    y = weighted(x, matrix("coefficients", coefficients, count, x.shape[1]))
    return y + matrix("intercepts", intercepts, 1, count) if intercepts else y


@importer("ai.onnx.ml:LinearRegressor")
def linear_regressor(
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Value:
    return transformed(linear(x, coefficients, intercepts, targets), post_transform)


# `multi_class` only says how the model was trained.
@importer("ai.onnx.ml:LinearClassifier")
def linear_classifier(
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_ints: Ints = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    count = len(intercepts) or len(coefficients) // max(int(as_rows(x).shape[1]), 1)
    scores = linear(x, coefficients, intercepts, count)
    if count > 1:
        return best_label(scores, classlabels_ints), transformed(scores, post_transform)
    if len(classlabels_ints) != 2:
        return either_label(scores > 0, (0, 1)), transformed(scores, post_transform)
    return either_label(scores > 0, classlabels_ints), both_classes(scores, 1, post_transform)

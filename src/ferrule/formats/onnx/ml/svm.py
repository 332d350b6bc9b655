"""Support vector machines, as libsvm lays them out.

A classifier has a decision function for each pair of classes. What follows those has the rows on
its last axis, so that vectors are full however few the classes are.
"""

from collections.abc import Sequence

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.ml.linear import linear, weighted
from ferrule.formats.onnx.ml.scores import (
    as_rows,
    best_label,
    both_classes,
    matrix,
    transformed,
)
from ferrule.formats.onnx.registry import Floats, Ints, expect_one_of, importer
from ferrule.graph import Array, Value, constant

LEAST_PROBABILITY = 1e-7
# Coupling stops well short of convergence, so its results depend on these two of libsvm's.
MOST_SWEEPS, TOLERANCE = 100, 0.005


@importer("ai.onnx.ml:SVMRegressor")
def svm_regressor(
    x: Value,
    *,
    coefficients: Floats,
    rho: Floats,
    support_vectors: Floats = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (0, 0, 0),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Value:
    if n_supports:
        x = _kernel(x, support_vectors, n_supports, kernel_type, kernel_params)
    y = linear(x, coefficients, rho, 1)
    return (
        ops.where(y > 0, constant(1, y.dtype), -1) if one_class else transformed(y, post_transform)
    )


@importer("ai.onnx.ml:SVMClassifier")
def svm_classifier(
    x: Value,
    *,
    coefficients: Floats,
    rho: Floats,
    classlabels_ints: Ints,
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (0, 0, 0),
    prob_a: Floats = (),
    prob_b: Floats = (),
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    classes = len(classlabels_ints)
    if not any(vectors_per_class):
        scores = linear(x, coefficients, [*rho[:1]] * classes, classes)
        return best_label(scores, classlabels_ints), transformed(scores, post_transform)
    fits = len(vectors_per_class) == classes > 1 and min(vectors_per_class) >= 0
    ops.expect(fits, f"vectors_per_class is {list(vectors_per_class)}, for {classes} classes")
    pairs, vectors = classes * (classes - 1) // 2, sum(vectors_per_class)
    offsets = matrix("rho", rho, pairs, 1)
    similarities = _kernel(x, support_vectors, vectors, kernel_type, kernel_params)
    weights = matrix("coefficients", coefficients, classes - 1, vectors)
    sums = _decisions(similarities, weights, vectors_per_class)
    decisions = ops.cast(sums + offsets.astype(np.float64), np.float32)

    wins = ops.cast(decisions > 0, np.float32)
    label = best_label(ops.reduce("add", _by_class(wins, classes), 1), classlabels_ints, 0)
    if prob_a or prob_b:
        logits = decisions * matrix("prob_a", prob_a, pairs, 1) + matrix("prob_b", prob_b, pairs, 1)
        odds = ops.clip(ops.sigmoid(-logits), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        scores = ops.transpose(_coupled(_by_class(odds, classes)), (1, 0))
    else:
        scores = ops.transpose(decisions, (1, 0))
    if scores.shape[1] > 1:
        return label, transformed(scores, post_transform)
    return label, both_classes(scores, float(post_transform != "NONE"), post_transform)


def _kernel(x: Value, vectors: Floats, count: int, kind: str, parameters: Floats) -> Value:
    """[rows, count]: how like each support vector each row is."""
    expect_one_of("kernel_type", kind, "LINEAR", "POLY", "RBF", "SIGMOID")
    gamma, offset, degree = matrix("kernel_params", parameters, 1, 3)[0].tolist()
    x = ops.cast(as_rows(x), np.float32)
    columns = constant(matrix("support_vectors", vectors, count, x.shape[1]).T)
    if kind == "RBF":  # not by a product, whose terms would cancel for data far from zero
        apart = ops.unsqueeze(x, 2) - columns
        return ops.exp(ops.reduce("add", apart * apart, 1) * -gamma)
    products = ops.matmul(x, columns)
    if kind == "LINEAR":
        return products
    inner = products * gamma + offset
    return ops.power(inner, degree) if kind == "POLY" else ops.tanh(inner)


def _decisions(similarities: Value, weights: Array, counts: Ints) -> Value:
    """[pairs, rows]. A support vector has a weight against each class but its own.

    The sums are in float64: each class's is large, and the two of a pair nearly cancel.
    """
    similarities, weights = ops.cast(similarities, np.float64), weights.astype(np.float64)
    if len(counts) == 2:
        return ops.transpose(weighted(similarities, weights), (1, 0))
    parts = ops.split(similarities, 1, counts), np.split(weights, np.cumsum(counts[:-1]), 1)
    sums = ops.transpose(ops.concat(list(map(weighted, *parts)), 1), (1, 0))
    (first, second), others = np.triu_indices(len(counts), 1), len(counts) - 1
    own, opposed = (constant(i) for i in (first * others + second - 1, second * others + first))
    return ops.gather(sums, own) + ops.gather(sums, opposed)


def _by_class(chances: Value, classes: int) -> Value:
    """From each pair's chance that its first class wins, [i, j, rows] of i beating j."""
    pairs, (first, second) = np.zeros((classes, classes), np.int64), np.triu_indices(classes, 1)
    pairs[first, second] = pairs[second, first] = np.arange(len(first))
    spread, order = ops.gather(chances, constant(pairs)), np.arange(classes)
    side = constant((order - order[:, None])[..., None], np.float32)
    return ops.where(side > 0, spread, ops.where(side < 0, 1 - spread, 0))


def _coupled(beats: Value) -> Value:
    """[classes, rows] of probabilities p that minimise p'Qp: Wu, Lin and Weng's second method."""
    classes, _, rows = beats.shape
    eye, loses = (
        constant(np.eye(int(classes), dtype=bool)[..., None]),
        ops.transpose(beats, (1, 0, 2)),
    )
    diagonal = ops.reduce("add", beats * beats, 0)
    q = ops.where(eye, diagonal, -beats * loses)

    def measured(p: Value) -> list[Value]:
        """p, Qp, p'Qp, and which rows are still too far from the minimum."""
        qp = ops.reduce("add", q * p, 1)
        pqp = ops.reduce("add", p * qp, 0)
        return [p, qp, pqp, ops.reduce("max", abs(qp - pqp), 0) >= TOLERANCE / int(classes)]

    def sweep(states: list[Value]) -> list[Value]:
        sweeps, p, qp, pqp, is_far = states
        (moved, _, _), _ = ops.scan(_descend, [p, qp, pqp], [eye, q, diagonal])
        return [sweeps + 1, *measured(ops.where(is_far, moved, p))]

    def goes_on(states: list[Value]) -> Value:
        return (states[0] < MOST_SWEEPS) & ops.reduce("max", states[-1])

    uniform = ops.full((classes, rows), 1 / int(classes), np.float32)
    return ops.while_loop(goes_on, sweep, [constant(0, np.int64), *measured(uniform)])[1]


def _descend(states: list[Value], entries: list[Value]) -> tuple[list[Value], Sequence[Value]]:
    """Move one class's probability to its best value, and scale them all to a sum of 1 again."""
    (p, qp, pqp), (is_own, row, diagonal) = states, entries
    own = ops.reduce("add", ops.where(is_own, qp, 0), 0)
    step = (pqp - own) / diagonal
    total = 1 + step
    pqp = (pqp + step * (step * diagonal + 2 * own)) / (total * total)
    return [ops.where(is_own, p + step, p) / total, (qp + step * row) / total, pqp], ()

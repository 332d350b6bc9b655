"""Linear models and support vector machines, beside ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from ferrule.errors import FerruleError
from tests.classical.nodes import ml
from tests.onnx_format.helpers import assert_close, assert_like_peer, noise, peer, run

TRANSFORMS = st.sampled_from(["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
KERNELS = st.sampled_from(["LINEAR", "POLY", "RBF", "SIGMOID"])
INPUTS = st.sampled_from([noise(9, 3), noise(3), noise(4, 3, dtype="f8"), np.eye(3, dtype="i8")])


def numbers(count, seed=0):
    return noise(count, seed=seed).tolist()


def machine(counts, kernel="RBF", has_probabilities=False):
    pairs = len(counts) * (len(counts) - 1) // 2
    return {
        "classlabels_ints": [9, 2, 5, 0][: len(counts)],
        "vectors_per_class": counts,
        "support_vectors": numbers(3 * sum(counts)),
        "coefficients": numbers((len(counts) - 1) * sum(counts), 1),
        "rho": numbers(pairs, 2),
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
    } | ({"prob_a": numbers(pairs, 3), "prob_b": numbers(pairs, 4)} if has_probabilities else {})


@settings(max_examples=40)
@given(INPUTS, st.sampled_from([(1, 2), (2, 2), (4, 4)]), TRANSFORMS)
def test_linear_classifiers(x, sizes, transform):
    scores, classes = sizes
    options = {"coefficients": numbers(3 * scores), "intercepts": numbers(scores)}
    options |= {"classlabels_ints": [9, 2, 5, 0][:classes], "post_transform": transform}
    assert_like_peer(*ml("LinearClassifier", x, **options))


@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "PROBIT"])
def test_linear_regressors(targets, transform):
    options = {"coefficients": numbers(3 * targets), "intercepts": [0.8] * targets}
    x = noise(5, 3) / 50
    assert_like_peer(
        *ml("LinearRegressor", x, targets=targets, post_transform=transform, **options)
    )


@settings(max_examples=60)
@given(
    INPUTS, st.sampled_from([[2, 3], [1, 4, 2], [3, 0, 1, 2]]), KERNELS, st.booleans(), TRANSFORMS
)
def test_support_vector_classifiers(x, counts, kernel, has_probabilities, transform):
    options = machine(counts, kernel, has_probabilities)
    assert_like_peer(*ml("SVMClassifier", x, post_transform=transform, **options))


def test_coupled_probabilities_in_native_code_for_any_batch():
    model, _ = ml("SVMClassifier", x := noise(70, 3), **machine([3, 2, 1, 2], "RBF", True))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    loaded, expected = ferrule.load(model.SerializeToString()), peer(model, {"x0": x})
    for count in (70, 1, 0):
        assert_close(loaded.run({"x0": x[:count]}).values(), [y[:count] for y in expected])


def test_a_classifier_with_no_support_vectors_is_linear():
    options = {"coefficients": numbers(9), "rho": [0.5], "kernel_params": [0.0] * 3}
    assert_like_peer(*ml("SVMClassifier", noise(6, 3), classlabels_ints=[4, 1, 2], **options))


@settings(max_examples=20)
@given(KERNELS, st.sampled_from([0, 1, 5]), st.booleans())
def test_support_vector_regressors(kernel, vectors, one_class):
    options = {"n_supports": vectors, "support_vectors": numbers(3 * vectors) or None}
    options |= {"coefficients": numbers(vectors or 3, 1), "rho": [0.1], "one_class": one_class}
    options |= {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 2.0]}
    assert_like_peer(*ml("SVMRegressor", noise(9, 3), **options))


def test_distances_do_not_cancel_far_from_zero(engine):
    options = machine([4, 4]) | {"support_vectors": (noise(24) + 5000).tolist()}
    assert_like_peer(*ml("SVMClassifier", noise(9, 3) + 5000, **options), engine)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"vectors_per_class": [5]}, r"vectors_per_class is \[5\], for 2 classes"),
        ({"vectors_per_class": [6, -1]}, "vectors_per_class"),
        ({"support_vectors": [1.0]}, "support_vectors has 1 numbers, where 5 x 3 are needed"),
        ({"coefficients": [1.0]}, "coefficients has 1 numbers"),
        ({"prob_a": [1.0]}, "prob_b has 0 numbers"),
        ({"kernel_type": "PRECOMPUTED"}, "kernel_type is 'PRECOMPUTED'"),
        ({"post_transform": "EXP"}, "post_transform is 'EXP'"),
    ],
)
def test_a_malformed_machine_is_refused(change, message):
    with pytest.raises(FerruleError, match=message):
        run(*ml("SVMClassifier", noise(2, 3), **machine([2, 3]) | change))


@pytest.mark.parametrize("targets", [1, 2, 3])
def test_long_rows(engine, targets):
    options = {"coefficients": numbers(70 * targets), "targets": targets}
    assert_like_peer(*ml("LinearRegressor", noise(5, 70), **options), engine)

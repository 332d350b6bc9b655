"""Zeros are skipped where a ReLU makes them, and skipping them changes no answer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from ferrule import ops
from ferrule.codegen import Target
from ferrule.graph import Graph, constant, placeholder
from ferrule.passes import optimize
from tests.onnx_format.helpers import noise, parse

AVX2 = Target.named("x86-64-v3")
WINDOW = ops.Window.of([3, 3], pads=[(1, 1)] * 2)


def skips_zeros(function, dtype="f4", target=AVX2):
    x = placeholder(dtype, (1, 7, 7, 64))
    nodes = optimize(Graph([x], [function(x)]), target).nodes
    anchors = [anchor.op for node in nodes for anchor in getattr(node.op, "anchors", ())]
    return any(getattr(op, "skips_zeros", False) for op in anchors)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        (lambda x: ops.maximum(x, 0), True),
        (lambda x: ops.clip(x, 0, 6), True),
        (lambda x: ops.concat([ops.maximum(x, 0), ops.maximum(-x, 0)], 1), True),
        (lambda x: ops.concat([ops.maximum(x, 0), x], 1), False),
        (lambda x: ops.maximum(x, 1), False),
        (lambda x: ops.maximum(x, x * 0.1), False),
        (lambda x: ops.maximum(x, 0) + 1, False),
    ],
)
def test_only_a_relu_counts(activation, expected):
    filters = constant(noise(3, 3, 64, 64))
    assert skips_zeros(lambda x: ops.conv(activation(x), filters, WINDOW)) == expected


def test_narrow_products_stay_dense():
    assert not skips_zeros(lambda x: ops.matmul(ops.maximum(x, 0), constant(noise(64, 16))))


def test_shared_weights_keep_one_packing():
    table = constant(noise(300, 64))
    weights = ops.transpose(table, [1, 0])

    def product(x):
        return ops.matmul(ops.maximum(x, 0), weights)

    assert skips_zeros(product)
    assert not skips_zeros(lambda x: product(x) + ops.matmul(x, weights))
    assert not skips_zeros(lambda x: product(ops.gather(table, ops.cast(x, "i8"))))


@pytest.mark.parametrize(
    ("zero", "target", "expected"),
    [(-128, "x86-64-v3", True), (-3, "x86-64-v3", False), (-128, "aarch64", False)],
)
def test_8_bit_pairs_are_skipped_at_the_lowest_zero_point(zero, target, expected):
    filters = constant(np.random.default_rng(0).integers(-127, 128, (3, 3, 64, 64)), np.int32)

    def layer(x):
        return ops.conv(ops.cast(x, np.int32) - zero, filters, WINDOW)

    assert skips_zeros(layer, "i1", Target.named(target)) == expected


def layer(weights, **options):
    text = "g (float[n, 200] x) => (float[n, 130] y) {r = Relu(x) y = MatMul(r, w)}"
    return ferrule.load(parse(text, w=weights).SerializeToString(), **options)


def test_a_zero_times_an_infinite_weight_is_nan():
    (weights := noise(200, 130))[7, 5] = np.inf
    y = layer(weights).run({"x": -np.ones((3, 200), "f4")})["y"]
    assert np.isnan(y[:, 5]).all() and not np.delete(y, 5, 1).any()


@pytest.fixture(scope="module")
def models():
    return [layer(noise(200, 130), threads=threads) for threads in (1, 3)]


@settings(max_examples=20)
@given(rows=st.integers(2, 400), share=st.floats(0, 1), seed=st.integers(0, 99))
def test_a_row_has_the_same_bits_in_any_company(models, rows, share, seed):
    random = np.random.default_rng(seed)
    x = (random.random((rows, 200)) - share).astype("f4")
    x[0, 3], row = np.nan, random.integers(1, rows)
    one, several = (model.run({"x": x})["y"] for model in models)
    assert one.tobytes() == several.tobytes() and np.isnan(one[0]).all()
    assert one[row].tobytes() == models[0].run({"x": x[row : row + 1]})["y"].tobytes()
    np.testing.assert_allclose(one[1:], np.maximum(x[1:], 0) @ noise(200, 130), atol=1e-4)

"""Zeros are skipped where a ReLU or pruning makes them, and skipping them changes no answer."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import ferrule
from ferrule import ops
from ferrule.codegen import Target
from ferrule.graph import Graph, constant, placeholder
from ferrule.ops.products import Conv, MatMul
from ferrule.passes import optimize
from tests.onnx_format.helpers import noise, parse, run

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


def is_product(node):
    return isinstance(node.op, Conv | MatMul)


def pruned(kept, size=3, zero=0, seed=0):
    """Filters in ONNX's order, which read only `kept` of their 64 channels."""
    filters = noise(96, 64, size, size, dtype=np.int8, seed=seed)
    filters[:, np.random.default_rng(seed).permutation(64)[kept:]] = zero
    return filters


@pytest.mark.parametrize(
    ("dtype", "kept", "size", "channels"),
    [("i4", 20, 3, 20), ("i4", 9, 1, 9), ("i4", 20, 1, 64), ("i4", 60, 3, 64), ("f4", 9, 3, 64)],
)
def test_integer_filters_lose_pruned_channels_where_that_pays(dtype, kept, size, channels):
    x, filters = placeholder("i1", (1, 7, 7, 64)), pruned(kept, size).transpose(2, 3, 1, 0)
    y = ops.conv(ops.cast(x, dtype), constant(filters, dtype), ops.Window.of([size, size]))
    nodes = optimize(Graph([x], [y]), AVX2).nodes
    (product,) = (a for node in nodes for a in getattr(node.op, "anchors", ()) if is_product(a))
    assert product.inputs[1].shape[-2] == channels


@settings(max_examples=30)
@example(kept=1, size=3, stride=1, stored=5, zero=5, fed="a", seed=0)
@example(kept=9, size=3, stride=1, stored=0, zero=5, fed="b", seed=0)  # not zeros, after all
@given(
    kept=st.integers(0, 48),
    size=st.sampled_from([1, 3]),
    stride=st.integers(1, 2),
    stored=st.sampled_from([0, 5]),  # in the pruned channels
    zero=st.sampled_from([0, 5]),
    fed=st.sampled_from(["", "a", "b"]),
    seed=st.integers(0, 99),
)
def test_pruned_filters_give_exact_sums(kept, size, stride, stored, zero, fed, seed):
    values = {"x": noise(2, 64, 6, 9, dtype=np.int8), "a": np.array(-128, "i1")}
    values |= {"w": pruned(kept, size, stored, seed), "b": np.array(zero, "i1")}
    feeds = {name: values.pop(name) for name in ("x", *fed)}
    text = f"""g (int8[n, 64, 6, 9] x {fed and ", int8 " + fed}) => (int32[n, 96, h, v] y) {{
        y = ConvInteger <pads = [1, 0, 1, 2], strides = [{stride}, 1]> (x, w, a, b) }}"""
    model = parse(text, **values)
    (actual,), (expected,) = run(model, feeds, "native"), run(model, feeds, "reference")
    np.testing.assert_array_equal(actual, expected)

"""Cases that other engines get wrong, with the right values."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from onnx.helper import make_attribute

from ferrule import FerruleError
from tests.onnx_format.helpers import apply, assert_like_peer, f32, parse, run, single


def line(*values):
    return f32(*values).reshape(1, 1, -1)


def test_softmax_before_opset_13_flattens(engine):
    y = apply(engine, "Softmax", f32(0, 1, 2, 3).reshape(1, 2, 2), opset=11)
    assert_allclose(y.ravel(), [0.0320586, 0.0871443, 0.236883, 0.643914], 2e-6)


@pytest.mark.parametrize(
    ("logits", "beta", "expected"),
    [([0, 1, 2], 2, [0.0158762, 0.11731, 0.866813]), ([0, 100], -1, [1, 0])],
)
def test_a_factor_scales_the_logits(engine, logits, beta, expected):
    text = "g (float[n] x) => (float[n] y) { z = Mul(x, beta) y = Softmax(z) }"
    (y,) = run(parse(text, beta=np.float32(beta)), {"x": f32(*logits)}, engine)
    assert_allclose(y, expected, 1e-5, 1e-37)


@pytest.mark.parametrize("reach", [0.01, 1, 1000])
def test_softmax_over_narrow_and_wide_ranges(engine, reach):
    x = np.random.default_rng(0).uniform(-reach, reach, (3, 37)).astype(np.float32)
    powers = np.exp(np.float64(x - x.max(1, keepdims=True)))
    assert_allclose(apply(engine, "Softmax", x), powers / powers.sum(1, keepdims=True), 1e-6, 1e-37)


def test_infinite_logits(engine):
    y = apply(engine, "Softmax", f32([0, -inf, 0], [-inf, -inf, -inf]))
    assert_array_equal(y, [[0.5, 0, 0.5], [nan, nan, nan]])


def test_log_softmax_is_not_the_log_of_softmax(engine):
    y = apply(engine, "LogSoftmax", f32([0, -200, -1000], [-1e7, -1e7, -1e7]))
    assert_allclose(y, [[0, -200, -1000], [-1.098612] * 3], 1e-6)


def test_lrn_divides_alpha_by_size_and_an_even_window_reaches_up(engine):
    y = apply(engine, "LRN", f32(1, 2, 3, 4).reshape(1, 4, 1, 1), size=2, alpha=2.0, beta=1.0)
    assert_allclose(y.ravel(), [1 / 6, 2 / 14, 3 / 26, 4 / 17], 1e-6)


def test_lrn_keeps_no_running_sum(engine):
    x = f32(1e4, 1, 1, 1, 1, 1).reshape(1, 6, 1, 1)
    y = apply(engine, "LRN", x, size=3, alpha=3.0, beta=0.5)
    assert_allclose(y.ravel(), [1, 1e-4, 0.5, 0.5, 0.5, 0.57735], 1e-5)


@pytest.mark.parametrize("kind", ["float16", "float", "double"])
@pytest.mark.parametrize("folded", [False, True])
def test_the_reciprocal_of_a_square_root(engine, kind, folded):
    dtype = np.float32 if kind == "float" else np.dtype(kind)
    x = np.array([0, -0.0, -1, inf, 4] * 7, dtype)
    inputs, weights, feeds = ("", {"x": x}, {}) if folded else (f"{kind}[35] x", {}, {"x": x})
    text = f"g ({inputs}) => ({kind}[35] y) {{ root = Sqrt(x) y = Reciprocal(root) }}"
    (y,) = run(parse(text, **weights), feeds, engine)
    assert y.dtype == dtype
    assert_array_equal(y, [inf, -inf, nan, 0, 0.5] * 7)


@pytest.mark.parametrize("folded", [False, True])
def test_the_reciprocal_of_a_subnormals_root(engine, folded):
    x = {"x": f32(1e-40)}
    text = (
        f"g ({'' if folded else 'float[1] x'}) => (float[1] y) {{ r = Sqrt(x) y = Reciprocal(r) }}"
    )
    (y,) = run(parse(text, **x), {}, engine) if folded else run(parse(text), x, engine)
    assert_allclose(y, [1e20], 1e-5)


def test_where_broadcasts_its_condition(engine):
    inputs = np.array([True, False]), f32([1, 2], [3, 4]), f32([10, 20], [30, 40])
    assert_array_equal(apply(engine, "Where", *inputs, fed=3), [[1, 20], [3, 40]])


def test_booleans_are_strictly_0_or_1(engine):
    model = parse("g (float[5] x) => (bool[5] y) { b = Cast<to=9>(x) y = Not(b) }")
    (y,) = run(model, {"x": f32(0, -0.0, 0.5, 256, nan)}, engine)
    assert y.view(np.uint8).tolist() == [1, 1, 0, 0, 0]


def test_overhang_from_ceil_mode_is_not_padding(engine):
    window = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    y = apply(engine, "AveragePool", line(1, 2, 3, 4, 5), **window)
    assert_array_equal(y, line(1.5, 3.5, 5))


def test_a_window_that_starts_in_the_end_padding_is_dropped(engine):
    window = {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    assert_array_equal(apply(engine, "MaxPool", line(1, 2, 3), opset=22, **window), line(1, 3))


def test_same_pads_for_the_dilated_width(engine):
    x, w = line(1, 2, 3, 4, 5), line(1, 10, 100)
    y = apply(engine, "Conv", x, w, dilations=[2], auto_pad="SAME_UPPER")
    assert_array_equal(y, line(310, 420, 531, 42, 53))


@pytest.mark.parametrize("target", [(None, [6]), (f32(0.3), None)], ids=["sizes", "scales"])
def test_resize_coordinates_tie_exactly(engine, target):
    y = apply(engine, "Resize", f32(*range(20)), None, *target, nearest_mode="round_prefer_ceil")
    assert_array_equal(y, [1, 5, 8, 11, 15, 18])


def test_quantize_ties_go_to_even(engine):
    y = apply(engine, "QuantizeLinear", f32(0.25, 0.75, 1.25, 1.75), np.float32(0.5))
    assert (y.dtype, y.tolist()) == (np.uint8, [0, 2, 2, 4])


@pytest.mark.parametrize("fed", [1, 2])
def test_integer_products_never_saturate(engine, fed):
    a, b = np.full((1, 4), 255, np.uint8), np.full((4, 1), 127, np.int8)
    assert apply(engine, "MatMulInteger", a, b, fed=fed).tolist() == [[129540]]


@pytest.mark.parametrize(
    ("logits", "zero", "expected"),
    [(np.uint8([0, 10, 20]), 0, [23, 63, 170]), (np.zeros(1000, np.int8), -128, [-128] * 1000)],
)
def test_8_bit_softmax(engine, logits, zero, expected):
    kind = logits.dtype.type
    parameters = np.float32(0.1), kind(0), np.float32(1 / 256), kind(zero)
    model, feeds = single("com.microsoft:QLinearSoftmax", logits, *parameters)
    model.graph.node[0].attribute.append(make_attribute("opset", 13))
    assert run(model, feeds, engine)[0].tolist() == expected


def test_8_bit_softmax_takes_the_last_axis_in_every_opset():
    parameters = np.float32(0.1), np.uint8(0), np.float32(1 / 256), np.uint8(0)
    model, feeds = single("com.microsoft:QLinearSoftmax", np.uint8([[[0, 9], [9, 5]]]), *parameters)
    model.graph.node[0].attribute.append(make_attribute("opset", 11))
    assert_like_peer(model, feeds)


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("operator", ["ArgMax", "ArgMin"])
def test_a_nan_wins_only_if_it_comes_first(engine, operator, last):
    x = f32([1, nan, 3, -2], [nan, 1, 3, -2], [nan] * 4, [-inf, nan] * 2, [inf, nan, inf, nan])
    assert_like_peer(*single(operator, x, axis=1, select_last_index=last), engine)


@pytest.mark.parametrize("fed", [1, 2])
def test_large_exponents_stay_odd(engine, fed):
    x = f32(-1, -1, -1, -1, -0.0, -2, 1 + 2**-23, nan)
    n = np.int64([2**24 + 1, 2**53 + 1, -(2**63) + 1, 2**40, -3, -3, 2**24 + 1, 0])
    y = apply(engine, "Pow", x, n, fed=fed)
    assert_allclose(y, [-1, -1, -1, 1, -inf, -0.125, np.e**2, 1], 1e-6)


def test_a_wide_exponent_does_not_wrap(engine):
    assert apply(engine, "Pow", np.int32([0, 1]), np.int64([2**32] * 2), fed=2).tolist() == [0, 1]


def test_the_power_of_a_half_is_no_square_root(engine):
    y = apply(engine, "Pow", f32(-inf, -0.0, 4), np.float32(0.5))
    assert y.tolist() == [inf, 0, 2] and not np.signbit(y).any()


@pytest.mark.parametrize("opset", [7, 13])
def test_bounds_that_are_left_out_clip_infinity(engine, opset):
    largest = np.finfo(np.float32).max
    y = apply(engine, "Clip", f32(inf, -inf, nan), opset=opset)
    assert_array_equal(y, [largest, -largest, nan])


@pytest.mark.parametrize("batch_dims", [0, 1])
def test_an_index_with_no_coordinates_picks_everything(engine, batch_dims):
    inputs = f32([1, 2], [3, 4]), np.zeros((2, 3, 0), np.int64)
    assert_like_peer(*single("GatherND", *inputs, fed=2, batch_dims=batch_dims), engine)


def test_an_empty_optional(engine):
    text = "g (float[1] x) => ({} y) {{ o = Optional<type=float[1]>() p = Identity(o) y = {}(p) }}"
    feeds = {"x": f32(1)}
    assert not run(parse(text.format("bool", "OptionalHasElement")), feeds, engine)[0]
    for reader in ("OptionalGetElement", "Neg", "SequenceLength"):
        with pytest.raises(FerruleError, match="empty"):
            run(parse(text.format("float[1]", reader)), feeds, engine)

"""Integer operators give the same bytes as LiteRT's reference kernels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import FerruleError
from ferrule.formats.tflite.rounding import requantize
from ferrule.graph import constant
from tests.tflite_format.models import Op, T, check, const, fed, options, run
from tests.tflite_format.quantized import CASES, I8, I16, U8, every, integers


@pytest.mark.parametrize("name", CASES)
def test_matches_litert(name, engine):
    # The importer's arithmetic is tried at many scales. Compiling takes longer, and needs fewer.
    for seed in range(10 if engine == "reference" else 1):
        op = CASES[name](np.random.default_rng(seed))
        check(engine, op, calls=3 if "lstm" in name or "svdf" in name else 1, tolerance=0)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("double", [-2, -1, -1, 0, 1, 1, 2, 2, 3]), ("f64", [-2, -1, -1, 0, 0, 1, 1, 2, 3])],
)
def test_rounding_rules(rule, expected):
    sums = constant([-6, -5, -2, -1, 1, 2, 5, 6, 10], np.int32)
    assert requantize(sums, 0.25, rule).data.tolist() == expected


@settings(max_examples=200)
@given(st.integers(-(2**20), 2**20), st.floats(1e-12, 100), st.sampled_from(["double", "f64"]))
def test_requantizing_is_within_a_step(total, ratio, rule):
    assert abs(requantize(constant(total, np.int32), ratio, rule).data - total * ratio) < 1


def test_quantize_rounds_ties_away_from_zero_and_saturates(engine):
    x = fed([0.25, 0.75, 1.25, 1.75, -0.25, 1e30, -np.inf])
    assert run(engine, Op("QUANTIZE", [x], T(I8, 0.5))).tolist() == [1, 2, 3, 4, -1, 127, -128]


def softmax(engine, x, out, beta=1.0):
    return run(engine, Op("SOFTMAX", [x], out, options("Softmax", beta=beta)))


def test_uint8_softmax(engine):
    assert softmax(engine, fed(U8([0, 10, 20]), 0.1), T(U8, 1 / 256)).tolist() == [23, 63, 170]


@pytest.mark.parametrize("width", [1000, 4096, 20000])
def test_wide_softmax(engine, width):
    x = fed(np.zeros(width, I8), 0.1)
    assert set(softmax(engine, x, T(I8, 1 / 256, -128))) == {-128}
    assert set(softmax(engine, x, T(I16, 2**-16, -32768))) == {round(65536 / width) - 32768}


def test_wide_log_softmax(engine):
    y = run(engine, Op("LOG_SOFTMAX", [fed(np.zeros(20000, I8), 0.1)], T(I8, 1 / 16, 127)))
    assert set(y) == {127 - round(16 * np.log(20000))}


@pytest.mark.parametrize(
    ("beta", "scale", "zero"), [(1, 1 / 100, -7), (-2, 1 / 256, -128), (0, 1 / 256, -128)]
)
def test_softmax_takes_any_output_scale_and_beta(engine, beta, scale, zero):
    powers = np.exp(beta * np.array([0, 1, 2]))
    y = softmax(engine, fed(I8([0, 10, 20]), 0.1), T(I8, scale, zero), beta)
    assert y.tolist() == (np.rint(powers / powers.sum() / scale) + zero).tolist()


def test_rsqrt(engine):
    def rsqrt(stored):
        return run(engine, Op("RSQRT", [fed(I8(stored), 0.25)], T(I8, 1 / 64, -128, name="root")))

    assert rsqrt([0, 1, 4, 100]).tolist() == [127, 0, -64, -115]
    with pytest.raises(FerruleError, match=r"'root'.*negative"):
        rsqrt([4, -1, 4, 4])


def test_small_quotients_are_zero_and_a_zero_divisor_is_an_error(engine):
    def divide(top, bottom):
        return run(engine, Op("DIV", [fed(I8(top), 0.1), fed(I8(bottom), 1.0)], T(I8, 0.1, 5)))

    assert divide([1, -1, 100], [127, 127, 10]).tolist() == [5, 5, 15]
    with pytest.raises(FerruleError, match="division by zero"):
        divide([1, 1, 1], [1, 0, 1])


@pytest.mark.parametrize(("kind", "function"), [("NEG", np.negative), ("SIN", np.sin)])
def test_operators_without_an_integer_rule_round_the_real_result(engine, kind, function):
    y = run(engine, Op(kind, [fed(every(I8), 2**-4, 3)], T(I8, 2**-5, -2)))
    expected = np.rint(function((every(I8) - 3.0) / 16) * 32) - 2
    np.testing.assert_array_equal(y, expected.clip(-128, 127))


def test_int8_concatenation_rescales(engine):
    parts = [fed(I8([-4, 100]), 0.5), fed(I8([3, 100]), 2.0, 1)]
    y = run(engine, Op("CONCATENATION", parts, T(I8, 1.0, 10), options("Concatenation")))
    assert y.tolist() == [8, 60, 14, 127]


def test_batch_matmul_scales_each_column(engine):
    a, b = fed(I16([[100, 200]]), 0.5), const(I8([[1, 2], [3, 4]]), [1.0, 0.25], axis=1)
    y = run(engine, Op("BATCH_MATMUL", [a, b], T(I16, 1.0), options("BatchMatMul")))
    assert y.tolist() == [[350, 125]]


def int4(values, scale):
    """A constant of two elements to a byte."""
    nibbles = np.append(values.ravel(), I8([0] * (values.size % 2))).view(U8) & 15
    packed = nibbles[::2] | nibbles[1::2] << 4
    return T(I8, scale, shape=values.shape, data=packed, fields={"type": 17})


def test_int4_weights(engine):
    rng = np.random.default_rng(0)
    weights = int4(rng.integers(-7, 8, (5, 9)).astype(I8), rng.uniform(0.1, 0.2, 5))
    x, dense = fed(integers(rng, (4, 9), I8), 0.1, 3), options("FullyConnected")
    check(engine, Op("FULLY_CONNECTED", [x, weights, None], T(I8, 0.5, -3), dense))
    check(engine, Op("FULLY_CONNECTED", [fed(np.float32(x.feed)), weights, None], T(), dense))
    check(engine, Op("DEQUANTIZE", [weights], T()), tolerance=0)


def test_int4_rows_may_start_inside_a_byte(engine):
    table = int4(I8([[1, -2, 3], [-8, 7, 0]]), [1.0, 0.5])
    y = run(engine, Op("EMBEDDING_LOOKUP", [fed([1, 0]), table], T()))
    assert y.tolist() == [[-4, 3.5, 0], [1, -2, 3]]

"""Cases that other engines get wrong, with the right values. More are in `test_quantized`."""

import numpy as np
import pytest

from tests.tflite_format.models import Op, T, const, fed, options, run
from tests.tflite_format.test_operators import INF, NAN, op, strided_slice


def lrn(values, beta):
    settings = {"radius": 1, "bias": 1, "alpha": 1, "beta": beta}
    x = fed(np.float32(values).reshape(1, 1, 1, -1))
    return op("LOCAL_RESPONSE_NORMALIZATION", x, table="LocalResponseNormalization", **settings)


def softmax(values, beta):
    return op("SOFTMAX", fed(np.float32(values)), table="Softmax", beta=beta)


def select(kind):
    return op(kind, fed([True, False]), [[1, 2], [3, 4]], [[10, 20], [30, 40]], out=np.int32)


def dilated():
    x, w = (np.float32(row).reshape(1, 1, -1, 1) for row in ([1, 2, 3, 4, 5], [1, 10, 100]))
    return op("CONV_2D", fed(x), w, [0.0], table="Conv2D", strideH=1, strideW=1, dilationWFactor=2)


CUBE = np.arange(16, dtype=np.float32).reshape(2, 2, 4)
KNOWN = {
    "beta_scales_the_logits": (softmax([0, 1, 2], 2), [0.0158762, 0.11731, 0.866813]),
    "negative_beta": (softmax([0, 100], -1), [1, 0]),
    "infinite_logits": (softmax([[0, -INF, 0], [-INF] * 3], 1), [[0.5, 0, 0.5], [NAN] * 3]),
    "log_softmax_is_not_the_log_of_softmax": (
        op("LOG_SOFTMAX", fed([[0, -200, -1000], [-1e7] * 3])),
        [[0, -200, -1000], [-1.098612] * 3],
    ),
    "lrn_window": (lrn([1, 2, 3, 4], 1), [[[[1 / 6, 2 / 15, 3 / 30, 4 / 26]]]]),
    "lrn_keeps_no_running_sum": (
        lrn([1e4, 1, 1, 1, 1, 1], 0.5),
        [[[[1, 1e-4, 0.5, 0.5, 0.5, 0.57735]]]],
    ),
    "rsqrt_of_a_subnormal": (op("RSQRT", fed([1e-40])), [1e20]),
    "folded_rsqrt_of_a_subnormal": (op("RSQRT", const([1e-40])), [1e20]),
    "same_pads_for_the_dilated_width": (dilated(), [[[[310], [420], [531], [42], [53]]]]),
    "select_picks_rows": (select("SELECT"), [[1, 2], [30, 40]]),
    "select_v2_broadcasts": (select("SELECT_V2"), [[1, 20], [3, 40]]),
    "shrinking_ignores_end": (strided_slice([10, 20, 30, 40], [-1], [0], shrinkAxisMask=1), 40),
    "mask_bits_count_entries": (
        strided_slice(CUBE, [0, 0, 2], [0, 1, 0], ellipsisMask=1, beginMask=2, endMask=4),
        [[[2, 3]], [[10, 11]]],
    ),
    "slice_by_offset": (strided_slice([10, 20, 30, 40], [1], [2], offset=True), [20, 30]),
}


@pytest.mark.parametrize("name", KNOWN)
def test_known_answers(name, engine):
    operator, expected = KNOWN[name]
    y = run(engine, operator)
    assert y.shape == np.shape(expected)
    np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-37)


def test_booleans_are_zero_or_one(engine):
    cast = op("CAST", fed([0, -0.0, 0.5, 256, NAN]), out=bool)
    y = run(engine, cast, op("LOGICAL_NOT", *cast.outputs))
    assert y.view(np.uint8).tolist() == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("make", [fed, const], ids=["run", "folded"])
def test_rsqrt_in_lanes_and_tail(dtype, make, engine):
    y = run(engine, op("RSQRT", make(np.array([0, -0.0, -1, INF, 4] * 7, dtype))))
    np.testing.assert_array_equal(y, np.array([INF, -INF, NAN, 0, 0.5] * 7, dtype), strict=True)


@pytest.mark.parametrize("make", [fed, const])
def test_integer_products_never_saturate(make, engine):
    """With its zero point, the first factor is 255."""
    a, b = fed(np.full((1, 4), 127, np.int8), 1.0, -128), make(np.full((4, 1), 127, np.int8), 1.0)
    y = run(engine, Op("BATCH_MATMUL", [a, b], T(np.int32), options("BatchMatMul")))
    assert y.tolist() == [[129540]]

"""Cases that other engines get wrong, with the right values. More are in `test_quantized`."""

import numpy as np
import pytest

import ferrule
from tests.tflite_format.models import Net, Op, T, call, const, fed, options, run, serialize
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


def pruned():
    x, w = np.int8([[[[10, 5]]]]), np.int8([2, 4, 0, 0]).reshape(2, 1, 1, 2)
    inputs = [fed(x, 0.5), const(w, [0.25, 0]), const([4, 0], [0.125, 0])]
    return Op("CONV_2D", inputs, T(np.int8, 0.25, 3), options("Conv2D", strideH=1, strideW=1))


LINE = [0, 1, 2, 3, 4]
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
    "offset_from_a_negative_start": (strided_slice(LINE, [-2], [2], offset=True), [3, 4]),
    "offset_from_a_clamped_start": (strided_slice(LINE, [-9], [2], offset=True), [0, 1]),
    "offset_from_a_masked_start": (strided_slice(LINE, [2], [2], offset=True, beginMask=1), [0, 1]),
    "offset_backwards": (strided_slice(LINE, [1], [-2], [-1], offset=True), [1, 0]),
    "floor_div_in_float64": (op("FLOOR_DIV", fed([1, 6, -1e-30]), [0.1, 0.2, 1e30]), [9, 29, -1]),
    "sign_of_nan": (op("SIGN", fed([NAN, -2, 0])), [NAN, -1, 0]),
    "arg_max_passes_over_nan": (op("ARG_MAX", fed([1, NAN, 3, -2]), 0, out=np.int32), 2),
    "arg_min_passes_over_nan": (op("ARG_MIN", fed([1, NAN, 3, -2]), 0, out=np.int32), 3),
    "reshape_of_no_rows": (op("RESHAPE", fed(CUBE[:0]), [0, -1]), np.zeros((0, 8))),
    "gather_with_no_coordinates": (
        op("GATHER_ND", fed(LINE), np.zeros((2, 0), np.int32)),
        [LINE, LINE],
    ),
    "zero_scale_for_a_pruned_channel": (pruned(), [[[[25, 3]]]]),
    **{
        f"{kind}_of_a_scalar": (op(kind, fed(3.0), [0], table="Reducer"), 3)
        for kind in ("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")
    },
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


def test_an_input_with_no_rank_takes_any(engine):
    x, out = fed(1.0, fields={"hasRank": False}), T(fields={"hasRank": False})
    model = ferrule.load(serialize(Net(Op("ADD", [x, fed(1.0)], out))), engine=engine)
    assert [info.shape for info in model.inputs + model.outputs] == [None, (), None]
    for array in (CUBE, np.float32(2)):
        np.testing.assert_array_equal(call(model, [array, np.float32(1)])[0], array + 1)


def test_a_converter_older_than_has_rank_writes_scalars():
    def aged(model):
        model.description = "TOCO Converted."
        for tensor in model.subgraphs[0].tensors:
            tensor.hasRank = False

    data = serialize(Net(op("ADD", fed(1.0), CUBE)), edit=aged)
    assert ferrule.load(data).inputs[0].shape == ()

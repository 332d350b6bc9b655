"""Layers with float inputs, and float or integer weights, against LiteRT's reference kernels."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from ferrule import FerruleError
from tests.tflite_format import quantized
from tests.tflite_format.models import (
    LiteRT,
    Net,
    Op,
    T,
    assert_same,
    check,
    const,
    fed,
    options,
    run,
    serialize,
    variable,
)
from tests.tflite_format.quantized import I8, activation, dilation, integers, pick, window


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def weights(rng, shape, hybrid, axis=None):
    """With an axis, integer weights may have a scale for each of its entries."""
    if not hybrid:
        return const(normal(rng, *shape) * 0.3)
    count = 1 if axis is None else pick(rng, 1, shape[axis])
    scales = rng.uniform(0.002, 0.006, count)
    return const(integers(rng, shape, I8).clip(-127), scales, axis=axis or 0)


def asymmetric(rng):
    return {"asymmetricQuantizeInputs": pick(rng, True, False)}


def conv(rng, hybrid):
    x = fed(normal(rng, 2, 9, 8, pick(rng, 3, 3, 3 if hybrid else 6)))
    inputs = [x, weights(rng, (10, 3, 2, 3), hybrid, 0), normal(rng, 10)]
    return Op("CONV_2D", inputs, T(), options("Conv2D", **window(rng), **dilation(rng)))


def depthwise(rng, hybrid):
    w = weights(rng, (1, 3, 3, 10), hybrid)
    w.scale, w.axis = (rng.uniform(0.002, 0.006, 10), 3) if hybrid else (None, 0)
    settings = options("DepthwiseConv2D", depthMultiplier=2, **window(rng), **dilation(rng))
    return Op(
        "DEPTHWISE_CONV_2D", [fed(normal(rng, 2, 9, 8, 5)), w, normal(rng, 10)], T(), settings
    )


def transpose_conv(rng, hybrid):
    settings = options("TransposeConv", **window(rng))
    size = pick(rng, 1, 2, 3, 4)
    sizes = [
        n * stride + (size - stride if settings.padding else -rng.integers(stride))
        for n, stride in ((4, settings.strideH), (5, settings.strideW))
    ]
    w = weights(rng, (6, size, size, 3), hybrid)
    w.scale = rng.uniform(0.002, 0.006, 6) if hybrid else None
    inputs = [np.int32([2, *sizes, 6]), w, fed(normal(rng, 2, 4, 5, 3)), normal(rng, 6)]
    return Op("TRANSPOSE_CONV", inputs, T(), settings)


def fully_connected(rng, hybrid):
    x = normal(rng, 2, 3, 21)
    x[0, 1] = 0  # a row with no range
    inputs = [fed(x), weights(rng, (9, 21), hybrid, 0), pick(rng, normal(rng, 9), None)]
    settings = {"keepNumDims": pick(rng, True, False), **activation(rng), **asymmetric(rng)}
    return Op("FULLY_CONNECTED", inputs, T(), options("FullyConnected", **settings))


def batch_matmul(rng, hybrid):
    adjoints = {"adjX": pick(rng, True, False), "adjY": pick(rng, True, False)}
    # With integer weights, LiteRT scales all but the last batch axis wrongly.
    x = fed(normal(rng, 1 if hybrid else 2, 3, 7, 7))
    inputs = [x, weights(rng, pick(rng, (7, 7), (3, 7, 7)), hybrid)]
    return Op("BATCH_MATMUL", inputs, T(), options("BatchMatMul", **adjoints, **asymmetric(rng)))


def embedding(rng, hybrid):
    return Op("EMBEDDING_LOOKUP", [fed([3, 0, 3, 8]), weights(rng, (9, 5), hybrid, 0)], T())


def svdf(rng, hybrid):
    rank = pick(rng, 1, 2)
    matrices = [weights(rng, shape, hybrid) for shape in ((8, 5), (8, 3))]
    inputs = [fed(normal(rng, 2, 5)), *matrices, normal(rng, 8 // rank), variable((2, 24))]
    return Op("SVDF", inputs, T(), options("SVDF", rank=rank, **activation(rng), **asymmetric(rng)))


def rnn(rng, hybrid):
    kind, table, shape, more = pick(
        rng,
        ("RNN", "RNN", (2, 5), {}),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN", (2, 4, 5), {"timeMajor": False}),
        ("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN", (4, 2, 5), {"timeMajor": True}),
    )
    matrices = [weights(rng, shape, hybrid) for shape in ((6, 5), (6, 6))]
    inputs = [fed(normal(rng, *shape)), *matrices, normal(rng, 6), variable((2, 6))]
    settings = options(table, fusedActivationFunction=pick(rng, 1, 4), **more, **asymmetric(rng))
    return Op(kind, inputs, T(), settings)


def lstm(rng, hybrid):
    kind, table, shape, more = pick(
        rng,
        ("LSTM", "LSTM", (2, 5), {}),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM", (2, 4, 5), {}),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM", (4, 2, 5), {"timeMajor": 1}),
    )
    inputs = quantized.lstm_inputs(
        rng,
        fed(normal(rng, *shape)),
        variable((2, pick(rng, 6, 4))),
        variable((2, 6)),
        matrix=lambda shape: weights(rng, shape, hybrid),
        vector=lambda n: weights(rng, (n,), hybrid),
        bias=lambda n: const(normal(rng, n)),
        norm=lambda n: const(normal(rng, n)),
    )
    clips = {"cellClip": pick(rng, 0, 0.5), "projClip": pick(rng, 0, 0.3)}
    more |= {"fusedActivationFunction": pick(rng, 4, 4, 1), **clips, **asymmetric(rng)}
    return Op(kind, inputs, T(), options(table, **more))


def bidirectional(rng, hybrid):
    """The two directions get the same optional parts, but their own weights."""
    merge, time_major, is_lstm, has_second = rng.random(4) < 0.5
    # In the other combinations LiteRT reads the wrong memory.
    is_lstm |= hybrid
    has_second &= is_lstm or time_major
    merge &= time_major or not is_lstm
    x, second = (fed(normal(rng, *((4, 2, 5) if time_major else (2, 4, 5)))) for _ in range(2))
    settings = {"mergeOutputs": merge, "timeMajor": time_major, "fusedActivationFunction": 4}
    seed, auxiliary = rng.integers(99), second if has_second else None

    def rnn_operands():
        matrices = [weights(rng, shape, hybrid) for shape in ((6, 5), (6, 6))]
        return [*matrices, normal(rng, 6), variable((2, 6))]

    def lstm_operands():
        makers = (lambda shape: weights(rng, shape, hybrid), lambda n: weights(rng, (n,), hybrid))
        states, bias = (variable((2, 6)), variable((2, 6))), lambda n: const(normal(rng, n))
        return quantized.lstm_inputs(np.random.default_rng(seed), x, *states, *makers, bias, bias)

    if is_lstm:
        a, b = lstm_operands(), lstm_operands()
        kind, inputs = "LSTM", [*a[:18], *b[1:18], *a[18:20], *b[18:20], auxiliary, *[None] * 8]
    else:
        kind, inputs = "RNN", [x, *rnn_operands(), *rnn_operands(), auxiliary, None, None]
    table = options(f"BidirectionalSequence{kind}", **settings, **asymmetric(rng))
    return Op(f"BIDIRECTIONAL_SEQUENCE_{kind}", inputs, [T() for _ in range(2 - merge)], table)


LAYERS = [
    conv,
    depthwise,
    transpose_conv,
    fully_connected,
    batch_matmul,
    embedding,
    svdf,
    rnn,
    lstm,
    bidirectional,
]


@pytest.mark.parametrize("hybrid", [False, True], ids=["float", "dynamic_range"])
@pytest.mark.parametrize("make", LAYERS)
def test_matches_litert(make, hybrid, engine):
    for seed in range(16 if engine == "reference" else 2):
        check(engine, make(np.random.default_rng(seed), hybrid), calls=3)


def integer_weights(operator):
    return [x for x in operator.inputs if x and x.dtype == np.int8]


@pytest.mark.parametrize("make", LAYERS)
def test_uint8_weights_hold_int8_bytes(make, engine):
    for seed in range(8 if engine == "reference" else 1):
        operator = make(np.random.default_rng(seed), True)
        net = Net(operator)
        expected = LiteRT(serialize(net))(net.arrays)[0]
        for x in integer_weights(operator):
            x.dtype, x.data = np.uint8, x.data.view(np.uint8)
        assert_same([run(engine, operator)], [expected])


@pytest.mark.parametrize("make", [conv, svdf, rnn, lstm, fully_connected, embedding])
def test_a_zero_point_of_uint8_weights_is_ignored_or_refused_as_in_litert(make):
    operator = make(np.random.default_rng(0), True)
    for x in integer_weights(operator):
        x.dtype, x.data, x.scale, x.zero = np.uint8, x.data.view(np.uint8), 0.004, 128
    if make in (fully_connected, embedding):
        with pytest.raises(FerruleError, match="cannot have a zero point"):
            run("reference", operator)
    else:
        check("reference", operator)


@pytest.mark.parametrize("make", LAYERS)
def test_pruned_weights_may_have_a_scale_of_zero(make):
    for seed in range(4):
        operator = make(np.random.default_rng(seed), True)
        x = integer_weights(operator)[0]
        pruned = 0 if np.size(x.scale) > 1 else ...
        np.moveaxis(x.data, x.axis, 0)[pruned] = x.scale[pruned] = 0
        check("reference", operator)


@pytest.mark.parametrize("kind", ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"])
def test_pooling(kind, engine):
    rng = np.random.default_rng(0)
    x, sizes = fed(normal(rng, 2, 7, 8, 3)), {"filterHeight": 3, "filterWidth": 2}
    check(
        engine, *(Op(kind, [x], T(), options("Pool2D", **sizes, **window(rng))) for _ in range(4))
    )


def test_a_window_far_larger_than_the_image(engine):
    """LiteRT refuses it, but takes a smaller one that covers the same pixels."""
    x = fed(normal(np.random.default_rng(0), 1, 4, 5, 2))

    def pool(height):
        settings = options("Pool2D", filterHeight=height, filterWidth=12, strideH=1, strideW=2)
        return Op("AVERAGE_POOL_2D", [x], T(), settings)

    assert_same([run(engine, pool(2**30))], LiteRT(serialize(Net(pool(8))))([x.feed]))


def test_conv_3d(engine):
    rng = np.random.default_rng(0)
    inputs = [fed(normal(rng, 1, 5, 6, 7, 2)), normal(rng, 2, 3, 2, 2, 4), normal(rng, 4)]
    settings = options("Conv3D", strideD=2, strideH=1, strideW=3, dilationHFactor=2)
    check(engine, Op("CONV_3D", inputs, T(), settings))


@pytest.mark.parametrize(("padding", "sizes"), [(0, [6, 4, 5]), (1, [6, 8, 7])])
def test_conv_3d_transpose(padding, sizes, engine):
    rng = np.random.default_rng(0)
    x, filters = fed(normal(rng, 1, 3, 4, 2, 2)), normal(rng, 2, 3, 4, 3, 2)
    settings = options(
        "Conv3D", padding=padding, strideD=2, strideH=1, strideW=3, dilationHFactor=2
    )
    inputs = [[1, *sizes, 3], filters, x, normal(rng, 3)]
    check(engine, Op("CONV_3D_TRANSPOSE", inputs, T(), settings))


@pytest.mark.parametrize(("mode", "size", "side"), [(1, 2, 8), (2, 3, 9)])
def test_mediapipe_transposed_convolution(engine, mode, size, side):
    rng = np.random.default_rng(0)
    inputs = [fed(normal(rng, 1, 4, 4, 3)), normal(rng, 2, size, size, 3), normal(rng, 2)]
    out, packed = T(shape=(1, side, side, 2)), struct.pack("<3i", mode, 2, 2)
    net = Net(Op("Convolution2DTransposeBias", inputs, out, packed))
    expected = LiteRT(serialize(net), OpResolverType.AUTO)(net.arrays)
    assert_same([run(engine, *net.operators)], expected)


def test_weight_only_and_float16_weights(engine):
    rng = np.random.default_rng(0)
    matrix, bias = T(shape=(9, 21)), T(shape=(9,))
    check(
        engine,
        Op("DEQUANTIZE", [const(integers(rng, (9, 21), I8), rng.uniform(0.1, 1, 9))], matrix),
        Op("DEQUANTIZE", [normal(rng, 9).astype(np.float16)], bias),
        Op(
            "FULLY_CONNECTED",
            [fed(normal(rng, 2, 21)), matrix, bias],
            T(),
            options("FullyConnected"),
        ),
    )

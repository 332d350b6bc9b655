"""One-operator quantized models at random scales. Each function takes a generator and a type."""

from functools import partial

import numpy as np

from tests.tflite_format.models import Op, T, const, fed, options, variable

U8, I8, I16 = np.uint8, np.int8, np.int16
CASES = {}


def case(*dtypes, name=None):
    def register(make):
        for dtype in dtypes:
            CASES[f"{name or make.__name__}-{np.dtype(dtype)}"] = partial(make, dtype=dtype)
        return make

    return register


def integers(rng, shape, dtype):
    """Uniform over the type, with its extremes more often."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    margin = (high - low) // 50
    return rng.integers(low - margin, high + margin, shape).clip(low, high).astype(dtype)


def every(dtype):
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)


def near(rng, typical, spread=4.0):
    """A scale. Powers of two make ties, and round decimals make ratios that only just miss them."""
    exponent = np.log2(typical) + rng.uniform(-1, 1) * np.log2(spread)
    factor = pick(rng, 2 ** (exponent % 1), 2 ** (exponent % 1), 1, 1.2, 1.6, 1.8, 1.92)
    return float(np.float32(factor * 2 ** np.floor(exponent)))


def grid(rng, dtype, span=8.0):
    """A scale and a zero point that cover about `span`."""
    zero = 0 if dtype == I16 else int(integers(rng, (), dtype))
    return near(rng, span / 256 ** np.dtype(dtype).itemsize), zero


def some(rng, shape, dtype, span=8.0):
    return fed(integers(rng, shape, dtype), *grid(rng, dtype, span))


def result(rng, dtype, span=8.0):
    return T(dtype, *grid(rng, dtype, span))


def like(x):
    return T(x.dtype, x.scale, x.zero)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def activation(rng):
    return {"fusedActivationFunction": pick(rng, 0, 0, 1, 2, 3)}


def window(rng):
    sizes = {"strideH": pick(rng, 1, 2), "strideW": pick(rng, 1, 2, 3), "padding": pick(rng, 0, 1)}
    return sizes | activation(rng)


def dilation(rng):
    return {"dilationHFactor": pick(rng, 1, 2), "dilationWFactor": pick(rng, 1, 1, 2)}


def layer(rng, x, shape, axis=0, bias_dtype=None):
    """Weights, a bias and an output that suit `x`."""
    count = shape[axis]
    if x.dtype == U8:
        weights = const(integers(rng, shape, U8), near(rng, 0.01), int(rng.integers(100, 156)))
    else:
        scales = [near(rng, 0.01) for _ in range(pick(rng, 1, count))]
        weights = const(integers(rng, shape, I8).clip(-127), scales, axis=axis)
    bias_dtype = bias_dtype or (np.int64 if x.dtype == I16 else np.int32)
    biases = rng.integers(-5000, 5000, count).astype(bias_dtype)
    bias = const(biases, np.float32(x.scale) * np.float32(weights.scale))
    return weights, bias, result(rng, x.dtype, 100)


@case(U8, I8, I16)
def conv(rng, dtype, bias_dtype=None):
    groups = pick(rng, 1, 1, 2)
    x = some(rng, (2, 11, 13, 5 * groups), dtype)
    weights, bias, out = layer(rng, x, (18, 3, pick(rng, 1, 2, 3), 5), bias_dtype=bias_dtype)
    return Op("CONV_2D", [x, weights, bias], out, options("Conv2D", **window(rng), **dilation(rng)))


case(I16, name="conv_with_int32_bias")(partial(conv, bias_dtype=np.int32))


@case(U8, I8, I16)
def depthwise(rng, dtype):
    x, times = some(rng, (2, 11, 13, 19), dtype), pick(rng, 1, 2)
    weights, bias, out = layer(rng, x, (1, 3, 3, 19 * times), axis=3)
    settings = options("DepthwiseConv2D", depthMultiplier=times, **window(rng), **dilation(rng))
    return Op("DEPTHWISE_CONV_2D", [x, weights, bias], out, settings)


@case(U8, I8, I16)
def transpose_conv(rng, dtype, bias_dtype=None):
    x, settings = some(rng, (1, 5, 6, 7), dtype), options("TransposeConv", **window(rng))
    weights, bias, out = layer(rng, x, (9, 3, 4, 7), bias_dtype=bias_dtype)
    height, width = 5 * settings.strideH, 6 * settings.strideW
    if settings.padding:
        height, width = height + 3 - settings.strideH, width + 4 - settings.strideW
    return Op("TRANSPOSE_CONV", [[1, height, width, 9], weights, x, bias], out, settings)


@case(U8, I8, I16)
def fully_connected(rng, dtype, bias_dtype=None):
    x = some(rng, (3, 40, 11), dtype)
    weights, bias, out = layer(rng, x, (37, 11), bias_dtype=bias_dtype)
    settings = options("FullyConnected", keepNumDims=pick(rng, True, False), **activation(rng))
    return Op("FULLY_CONNECTED", [x, weights, pick(rng, bias, bias, None)], out, settings)


case(I16, name="fully_connected_with_int32_bias")(partial(fully_connected, bias_dtype=np.int32))


@case(I8, I16)
def batch_matmul(rng, dtype):
    a, b = some(rng, (2, 3, 17, 17), dtype), some(rng, (3, 17, 17), dtype)
    settings = options("BatchMatMul", adjX=pick(rng, True, False), adjY=pick(rng, True, False))
    return Op("BATCH_MATMUL", [a, b], result(rng, dtype, 200), settings)


def binary(rng, dtype, kind, table=None, span=16):
    a, b = some(rng, (300, 67), dtype), some(rng, pick(rng, (300, 67), (67,), (300, 1)), dtype)
    settings = table and options(table, **activation(rng))
    return Op(kind, [a, b], result(rng, dtype, span), settings)


case(U8, I8, I16, name="add")(partial(binary, kind="ADD", table="Add"))
case(U8, I8, I16, name="sub")(partial(binary, kind="SUB", table="Sub"))
case(U8, I8, I16, name="mul")(partial(binary, kind="MUL", table="Mul"))
case(I8, name="squared_difference")(partial(binary, kind="SQUARED_DIFFERENCE", span=64))
case(U8, I8, name="prelu")(partial(binary, kind="PRELU"))


@case(U8, I8, I16)
def div(rng, dtype):
    """Quotients are not far below a step: there, LiteRT shifts by more than a word."""
    a, b = some(rng, 20000, dtype), some(rng, 20000, dtype)
    out = result(rng, dtype, 16)
    top, bottom = ((x.feed.astype(float) - x.zero) * x.scale for x in (a, b))
    kept = (bottom != 0) & (abs(top) > 2 * out.scale * abs(bottom))
    a, b = (fed(x.feed[kept], x.scale, x.zero) for x in (a, b))
    return Op("DIV", [a, b], out, options("Div", **activation(rng)))


@case(I16)
def sum_with_power_of_two_scales(rng, dtype):
    scales = rng.permutation([2.0**-10, 2.0 ** -rng.integers(10, 15)])
    a, b = (fed(integers(rng, 5000, dtype), scale) for scale in scales)
    name = pick(rng, "Add", "Sub")
    settings = options(name, potScaleInt16=pick(rng, True, True, False))
    return Op(name.upper(), [a, b], T(dtype, 2.0**-10), settings)


@case(U8, I8)
def comparison(rng, dtype):
    kind = pick(rng, "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
    a, b = (fed(x, *grid(rng, dtype, 2)) for x in (every(dtype), every(dtype)[:, None]))
    return Op(kind, [a, b], T(bool))


def unary(rng, dtype, kind, settings=None, span=8):
    x = fed(every(dtype), *grid(rng, dtype))
    if "SQRT" in kind:
        x.feed = x.feed.clip(x.zero)
    return Op(kind, [x], result(rng, dtype, span), settings and settings(rng))


for _kind in ("RELU", "RELU6"):
    case(U8, I8, I16, name=_kind.lower())(partial(unary, kind=_kind))
for _kind in ("RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH"):
    case(U8, I8, name=_kind.lower())(partial(unary, kind=_kind))
for _kind in ("ABS", "EXP", "LOG", "RSQRT", "SQRT"):
    case(I8, I16, name=_kind.lower())(partial(unary, kind=_kind))
case(I8, name="elu")(partial(unary, kind="ELU"))


@case(U8, I8, I16)
def leaky_relu(rng, dtype):
    alpha = pick(rng, 0.2, 0.01, 0.5, 1.7, -0.3)
    return unary(rng, dtype, "LEAKY_RELU", lambda _: options("LeakyRelu", alpha=alpha))


@case(U8, I8, I16)
def gelu(rng, dtype):
    return unary(rng, dtype, "GELU", lambda _: options("Gelu", approximate=pick(rng, True, False)))


@case(U8, I8, I16)
def logistic(rng, dtype):
    out = T(dtype, 2**-15) if dtype == I16 else T(dtype, 1 / 256, np.iinfo(dtype).min)
    return Op("LOGISTIC", [fed(every(dtype), *grid(rng, dtype, 16))], out)


@case(U8, I8, I16)
def tanh(rng, dtype):
    out = T(dtype, 2**-15) if dtype == I16 else T(dtype, 1 / 128, np.iinfo(dtype).min + 128)
    return Op("TANH", [fed(every(dtype), *grid(rng, dtype, 16))], out)


def rows(rng, dtype):
    width = pick(rng, 2, 10, 37, 300)
    return some(rng, (30000 // width, width), dtype, pick(rng, 2, 16, 64))


@case(U8, I8, I16)
def softmax(rng, dtype):
    out = T(dtype, 2**-15) if dtype == I16 else T(dtype, 1 / 256, np.iinfo(dtype).min)
    return Op("SOFTMAX", [rows(rng, dtype)], out, options("Softmax", beta=pick(rng, 1, 0.3, 2.5)))


@case(U8, I8)
def softmax_to_int16(rng, dtype):
    return Op("SOFTMAX", [rows(rng, dtype)], T(I16, 2**-16, -32768), options("Softmax", beta=1))


@case(U8, I8)
def log_softmax(rng, dtype):
    return Op("LOG_SOFTMAX", [rows(rng, dtype)], T(dtype, 1 / 16, np.iinfo(dtype).max))


@case(U8, I8)
def l2_normalization(rng, dtype):
    out = T(dtype, 1 / 128, np.iinfo(dtype).min + 128)
    return Op("L2_NORMALIZATION", [rows(rng, dtype)], out, options("L2Norm"))


def pool(rng, dtype, kind):
    x = some(rng, (2, 12, 13, 19), dtype)
    sizes = {"filterHeight": pick(rng, 2, 3, 12), "filterWidth": pick(rng, 2, 3, 13)}
    return Op(kind, [x], like(x), options("Pool2D", **sizes, **window(rng)))


case(U8, I8, I16, name="average_pool")(partial(pool, kind="AVERAGE_POOL_2D"))
case(U8, I8, I16, name="max_pool")(partial(pool, kind="MAX_POOL_2D"))


def reduction(rng, dtype, kind):
    x = some(rng, (9, 7, 6, 40), dtype)
    out = like(x) if kind.startswith("REDUCE") or rng.random() < 0.3 else result(rng, dtype, 16)
    axes = pick(rng, [1, 2], [-1], [0, 2], [1])
    return Op(kind, [x, axes], out, options("Reducer", keepDims=pick(rng, True, False)))


for _kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"):
    case(U8, I8, I16, name=_kind.lower())(partial(reduction, kind=_kind))


@case(U8, I8, I16)
def quantize(rng, dtype):
    out = result(rng, dtype)
    halves = rng.integers(-600, 600, 5000) / 2 * out.scale
    return Op("QUANTIZE", [fed(np.float32([*halves, *rng.normal(0, 4, 5000)]))], out)


@case(U8, I8, I16)
def requantize(rng, dtype):
    others = {U8: (U8, I8, I16), I8: (U8, I8, I16), I16: (I8, I16)}[dtype]
    return Op("QUANTIZE", [fed(every(dtype), *grid(rng, dtype))], result(rng, pick(rng, *others)))


@case(U8, I8, I16)
def dequantize(rng, dtype):
    return Op("DEQUANTIZE", [fed(every(dtype), *grid(rng, dtype))], T())


@case(U8)
def concatenation(rng, dtype):
    parts = [fed(every(dtype), *grid(rng, dtype)) for _ in range(3)]
    return Op("CONCATENATION", parts, like(parts[1]), options("Concatenation"))


@case(U8, I8, I16)
def pad(rng, dtype):
    x = some(rng, (1, 4, 5, 3), dtype)
    return Op("PAD", [x, [[0, 0], [1, 2], [0, 1], [2, 0]]], like(x))


def resize(rng, dtype, kind, table):
    x, mode = some(rng, (1, *rng.integers(1, 20, 2), 9), dtype), rng.integers(3)
    settings = options(table, alignCorners=mode == 1, halfPixelCenters=mode == 2)
    return Op(kind, [x, rng.integers(1, 40, 2).tolist()], like(x), settings)


case(U8, I8, I16, name="bilinear")(partial(resize, kind="RESIZE_BILINEAR", table="ResizeBilinear"))
case(U8, I8, I16, name="nearest")(
    partial(resize, kind="RESIZE_NEAREST_NEIGHBOR", table="ResizeNearestNeighbor")
)


@case(I8)
def svdf(rng, dtype):
    x, rank = some(rng, (3, 21), dtype), pick(rng, 1, 2)
    features = const(integers(rng, (40, 21), I8), near(rng, 0.01))
    times = const(integers(rng, (40, 6), I16) // 8, near(rng, 1e-4))
    bias = const(rng.integers(-50000, 50000, 40 // rank).astype(np.int32), 1.0)
    inputs = [x, features, times, bias, variable((3, 240), I16, near(rng, 4e-3))]
    settings = options("SVDF", rank=rank, fusedActivationFunction=1)
    return Op("SVDF", inputs, result(rng, dtype, 100), settings)


def lstm_inputs(rng, x, hidden, cell, matrix, vector, bias, norm):
    """The 24 inputs of an LSTM, with a random choice of its optional parts."""
    coupled, peepholes, normalized = rng.random(3) < 0.5
    units, outputs = cell.shape[1], hidden.shape[1]
    # LiteRT's integer kernel mistakes the number of outputs for the number of peepholes.
    peepholes &= x.scale is None or units == outputs

    def gates(make, count=4, present=True):
        return [make() if present and (i or not coupled) else None for i in range(count)]

    return [
        x,
        *gates(lambda: matrix((units, x.shape[-1]))),
        *gates(lambda: matrix((units, outputs))),
        *gates(lambda: vector(units), 3, peepholes),
        *gates(lambda: bias(units)),
        *([matrix((outputs, units)), bias(outputs)] if units != outputs else [None, None]),
        hidden,
        cell,
        *gates(lambda: norm(units), 4, normalized),
    ]


def lstm(rng, dtype, sequence):
    time_major, outputs = pick(rng, True, False), pick(rng, 20, 13)
    x = some(rng, ((9, 3, 7) if time_major else (3, 9, 7)) if sequence else (3, 7), dtype, 4)
    hidden = variable((3, outputs), dtype, near(rng, 1 / 64, 2), int(rng.integers(-20, 20)))
    inputs = lstm_inputs(
        rng,
        x,
        hidden,
        variable((3, 20), I16, 2.0 ** -rng.integers(9, 16)),
        matrix=lambda shape: const(integers(rng, shape, I8).clip(-127), near(rng, 0.004)),
        vector=lambda n: const(integers(rng, n, I16), near(rng, 2e-5)),
        bias=lambda n: const(rng.integers(-3000, 3000, n).astype(np.int32), 1.0),
        norm=lambda n: const(integers(rng, n, I16), near(rng, 4e-5)),
    )
    inner = [T(I16, near(rng, 2**-12)) for _ in range(4)]
    inner.append(like(hidden) if outputs == 20 else T(dtype, near(rng, 1 / 128, 2), 3))
    clips = {"cellClip": pick(rng, 0, 0.8, 10), "projClip": pick(rng, 0, 0.7)}
    if sequence:
        settings = options("UnidirectionalSequenceLSTM", timeMajor=time_major, **clips)
    else:
        settings = options("LSTM", **clips)
    settings.fusedActivationFunction = 4
    kind = "UNIDIRECTIONAL_SEQUENCE_LSTM" if sequence else "LSTM"
    return Op(kind, inputs, like(hidden), settings, inner)


case(I8, name="lstm")(partial(lstm, sequence=False))
case(I8, name="sequence_lstm")(partial(lstm, sequence=True))

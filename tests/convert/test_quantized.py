"""Quantized models come out as QDQ, with their integer weights."""

import numpy as np
import pytest

import ferrule
from tests.convert.peer import convert, session, stored_bytes
from tests.onnx_format.helpers import f32, noise, parse, run, single
from tests.tflite_format.models import Net, serialize
from tests.tflite_format.quantized import CASES

STATEFUL = ("lstm", "svdf", "rnn")
# TFLite reads these from a coarse table, or with 10-bit weights. QDQ computes the function itself.
INTERPOLATED = [f"{name}-int16" for name in "bilinear exp gelu log rsqrt softmax tanh".split()]  # noqa: SIM905


def steps_apart(result, source, feeds):
    (actual, *_), (expected, *_) = session(result.data).run(None, feeds), run(source, feeds)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    return abs(np.float64(actual) - expected).max()


@pytest.mark.parametrize("name", [n for n in CASES if not any(word in n for word in STATEFUL)])
def test_tflite_operators(name):
    net = Net(CASES[name](np.random.default_rng(0)))
    data = serialize(net)
    names = [x.name for x in ferrule.load(data, engine="reference").inputs]
    feeds = dict(zip(names, net.arrays, strict=True))
    most = 2**16 / 100 if name in INTERPOLATED else 1
    assert steps_apart(convert(data, feeds), data, feeds) <= most


U8, I8 = np.uint8, np.int8
X = np.float32(0.05), U8(120)
Y = np.float32(4), U8(100)
COLUMNS = f32(*np.linspace(0.01, 0.03, 16)), np.zeros(16, I8)
ROWS, MATRIX = noise(5, 64, dtype=U8), noise(64, 16, dtype=I8)
IMAGE, FILTERS = noise(1, 8, 5, 5, dtype=U8), noise(16, 8, 3, 3, dtype=I8)
BIAS = np.int32(noise(16) * 3000)
ONNX = {
    "QLinearConv": ((IMAGE, *X, FILTERS, *COLUMNS, *Y, BIAS), "Conv"),
    "QLinearMatMul": ((ROWS, *X, MATRIX, *COLUMNS, *Y), "MatMul"),
    "com.microsoft:QGemm": ((ROWS, *X, MATRIX, *COLUMNS, BIAS, *Y), "Gemm"),
    "com.microsoft:QLinearAdd": ((ROWS, *X, ROWS[::-1], *X, *Y), "QuantizeLinear"),
    "MatMulInteger": ((ROWS, MATRIX, U8(7)), "MatMulInteger"),
    "ConvInteger": ((IMAGE, FILTERS.view(U8), U8(7), U8(100)), "ConvInteger"),
}


@pytest.mark.parametrize("operator", ONNX)
def test_onnx_operators(operator):
    inputs, kind = ONNX[operator]
    model, feeds = single(operator, *inputs)
    result = convert(model, feeds)
    assert result.operators[kind] == 1
    assert steps_apart(result, model, feeds) <= ("Integer" not in operator)
    if "Add" not in operator:
        sizes = stored_bytes(result.data)
        assert sizes["int8"] + sizes["uint8"] >= 1024 > sizes["float32"]


def test_a_qdq_model_keeps_its_operators():
    model = parse(
        """m (float[1, 8, 5, 5] x) => (float[1, 16, 3, 3] y) {
            q = QuantizeLinear(x, s, z)
            a = DequantizeLinear(q, s, z)
            b = DequantizeLinear <axis = 0> (w, scales, zeros)
            y = Conv(a, b)
        }""",
        **dict(zip(["s", "z", "w", "scales", "zeros"], [*X, FILTERS, *COLUMNS], strict=True)),
    )
    feeds = {"x": noise(1, 8, 5, 5)}
    result = convert(model, feeds)
    assert result.operators == {"QuantizeLinear": 1, "DequantizeLinear": 2, "Conv": 1}
    assert stored_bytes(result.data)["int8"] == FILTERS.size + 16
    assert steps_apart(result, model, feeds) < 1e-4

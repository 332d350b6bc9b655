"""Quantized models come out as QDQ, with their integer weights."""

import numpy as np
import pytest

import ferrule
from ferrule.convert import table, tracing
from tests.convert.peer import convert, session, stored_bytes
from tests.onnx_format.helpers import f32, noise, parse, run, single
from tests.support import relative_error
from tests.tflite_format.models import Net, Op, T, const, fed, options, serialize
from tests.tflite_format.quantized import CASES
from tests.tflite_format.test_layers import (
    batch_matmul,
    conv,
    depthwise,
    fully_connected,
    transpose_conv,
)

STATEFUL = ("lstm", "svdf", "rnn")
# TFLite reads these from a coarse table, or with 10-bit weights, which QDQ cannot imitate.
INTERPOLATED = [f"{name}-int16" for name in "bilinear exp gelu log rsqrt softmax tanh".split()]  # noqa: SIM905
STATELESS = [name for name in CASES if not any(word in name for word in STATEFUL)]


def steps_apart(result, source, feeds):
    (actual, *_), (expected, *_) = session(result.data).run(None, feeds), run(source, feeds)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    return abs(np.float64(actual) - expected).max()


def with_feeds(net):
    data = serialize(net)
    names = [x.name for x in ferrule.load(data, engine="reference").inputs]
    return data, dict(zip(names, net.arrays, strict=True))


@pytest.mark.parametrize("name", STATELESS)
def test_tflite_operators(name):
    data, feeds = with_feeds(Net(CASES[name](np.random.default_rng(0))))
    result = convert(data, feeds)
    assert not result.not_qdq
    assert steps_apart(result, data, feeds) <= (name not in INTERPOLATED)


@pytest.mark.parametrize("name", STATELESS)
def test_the_sources_own_arithmetic_is_exact(name, monkeypatch):
    monkeypatch.setattr(tracing, "keep_qdq", tracing.lower_as_meant)
    data, feeds = with_feeds(Net(CASES[name](np.random.default_rng(0))))
    assert steps_apart(convert(data, feeds), data, feeds) == 0


@pytest.mark.parametrize("make", [conv, depthwise, transpose_conv, fully_connected, batch_matmul])
@pytest.mark.parametrize("seed", range(4))
def test_dynamic_range_layers_round_their_inputs(make, seed):
    """Even if the sample, all zeros here, cannot show the rounding."""
    data, feeds = with_feeds(Net(make(np.random.default_rng(seed), True)))
    result = convert(data, {name: 0 * x for name, x in feeds.items()})
    assert relative_error(session(result.data).run(None, feeds)[0], run(data, feeds)[0]) < 1e-6
    assert not stored_bytes(result.data)["int32"] > stored_bytes(result.data)["int8"] + 64


def halved_then_magnified(gain, ending):
    """TFLite rounds a half up where QDQ rounds it to even. The next layer magnifies that step."""
    layer, halves, y = options("FullyConnected"), T(np.int8, 2.0), T(np.int8, 1.0)
    x = fed(np.int8([[1], [2], [5]]), 1.0)
    nodes = [
        Op("FULLY_CONNECTED", [x, const(np.int8([[1]]), 1.0), None], halves, layer),
        Op("FULLY_CONNECTED", [halves, const(np.int8([[gain]]), 0.5), None], y, layer),
        Op("DEQUANTIZE", [y], real := T()),
        Op("NEG", [real], T()),
    ]
    return with_feeds(Net(*nodes[: {"stored": 2, "dequantized": 3, "float": 4}[ending]]))


@pytest.mark.parametrize("ending", ["stored", "dequantized"])
def test_qdq_is_written_only_within_eight_steps(ending):
    data, feeds = halved_then_magnified(8, ending)
    result = convert(data, feeds)
    assert not result.not_qdq and steps_apart(result, data, feeds) == 8
    data, feeds = halved_then_magnified(9, ending)
    result = convert(data, feeds)
    assert "off by 9 steps" in result.not_qdq and steps_apart(result, data, feeds) == 0


def test_floats_computed_from_quantized_tensors_have_the_floats_bound():
    data, feeds = halved_then_magnified(1, "float")
    result = convert(data, feeds)
    assert "relative error" in result.not_qdq and steps_apart(result, data, feeds) == 0


def test_a_result_that_is_wrong_in_both_forms_is_refused(monkeypatch):
    monkeypatch.setitem(table.FUNCTIONS, "neg", "Abs")
    with pytest.raises(ferrule.FerruleError, match="checking the converted model: the output"):
        convert(*halved_then_magnified(1, "float"))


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
    assert result.operators[kind] == 1 and not result.not_qdq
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

"""bfloat16 and the floats of 8 and 4 bits, judged by `ml_dtypes`."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import ferrule
from ferrule.formats.onnx import tensors
from tests.onnx_format.helpers import apply, noise, parse, run, single

SMALL_FLOATS = {kind: np.dtype(name) for kind, name in tensors.SMALL_FLOATS.items()}
BFLOAT16 = SMALL_FLOATS["BFLOAT16"]
ROUNDED = [dtype for name, dtype in SMALL_FLOATS.items() if name != "FLOAT8E8M0"]


def every(dtype):
    count = 2 ** ml_dtypes.finfo(dtype).bits
    return np.arange(count).astype(f"u{dtype.itemsize}").view(dtype)


def cast(engine, x, dtype, **attributes):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return apply(engine, "Cast", x, to=code, opset=24, **attributes)


@pytest.mark.parametrize("dtype", SMALL_FLOATS.values(), ids=str)
def test_every_code_has_its_value(engine, dtype):
    x = every(dtype)
    np.testing.assert_array_equal(cast(engine, x, np.float32), x.astype(np.float32))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("dtype", ROUNDED, ids=str)
def test_rounding_at_and_beside_every_tie(engine, dtype, saturate):
    values = np.unique(every(dtype).astype(np.float32))
    ties = values[1:] / 2 + values[:-1] / 2
    beyond = float(ml_dtypes.finfo(dtype).max) * np.linspace(-3, 3, 601, dtype=np.float32)
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate([values, ties, *near, beyond, np.float32([-0.0, np.inf, -np.inf])])
    largest = float(ml_dtypes.finfo(dtype).max) if saturate and dtype != BFLOAT16 else np.inf
    y, expected = cast(engine, x, dtype, saturate=saturate), x.clip(-largest, largest).astype(dtype)
    assert y.dtype == dtype
    y, expected = y.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(y, expected)
    assert np.array_equal(np.signbit(y[y == 0]), np.signbit(expected[y == 0]))


def test_a_bfloat16_model_computes_in_float32_and_rounds_its_outputs(engine):
    w, x = noise(300, 70).astype(BFLOAT16), noise(5, 300).astype(BFLOAT16)
    text = "g (bfloat16[n, 300] x) => (bfloat16[n, 70] y) {p = MatMul(x, w) y = Relu(p)}"
    model = ferrule.load(parse(text, w=w).SerializeToString(), engine=engine)
    assert model.inputs[0].dtype == model.outputs[0].dtype == BFLOAT16
    for _ in range(2):
        y = model.run({"x": x})["y"]
        assert y.dtype == BFLOAT16
        exact = np.maximum(x.astype(float) @ w.astype(float), 0)
        np.testing.assert_allclose(y.astype(float), exact, 2**-8, 1e-4)
    with pytest.raises(ferrule.FerruleError, match="expected dtype bfloat16, got uint16"):
        model.run({"x": x.view(np.uint16)})


@pytest.mark.parametrize(("block", "scales"), [(0, [256]), (32, [8, 256])])
@pytest.mark.parametrize("name", ["FLOAT8E4M3FN", "FLOAT8E5M2FNUZ", "FLOAT4E2M1"])
def test_weights_keep_their_width(name, block, scales):
    w, scale = noise(256, 256).astype(SMALL_FLOATS[name]), abs(noise(*scales)) + 0.1
    node = f"DequantizeLinear <axis = {int(not block)}, block_size = {block}> (w, s)"
    text = f"g (float[3, 256] x) => (float[3, 256] y) {{d = {node} y = MatMul(x, d)}}"
    model, x = ferrule.load(parse(text, 23, w=w, s=scale).SerializeToString()), noise(3, 256)
    weights = w.astype(float) * (scale.repeat(block, 0) if block else scale)
    np.testing.assert_allclose(model.run({"x": x})["y"], x @ weights, 1e-4, 1e-4)
    assert model.plan({"x": x}).weight_bytes < 1.3 * w.size


def test_a_float_that_was_tiny_is_not_rounded_again(engine):
    nodes = "f = Cast <to = 1> (w) y = CastLike(x, f)"
    w, x = noise(3).astype(ml_dtypes.float8_e4m3fn), noise(9)
    (y,) = run(parse(f"g (float[9] x) => (float[9] y) {{{nodes}}}", w=w), {"x": x}, engine)
    assert np.array_equal(y, x)


@pytest.mark.parametrize("dtype", [BFLOAT16, SMALL_FLOATS["FLOAT8E5M2"]], ids=str)
def test_bit_casts_keep_every_bit(engine, dtype):
    x, bits = every(dtype), np.dtype(f"i{dtype.itemsize}")
    for source, goal in [(x, bits), (x.view(bits), dtype)]:
        to = helper.np_dtype_to_tensor_dtype(goal)
        model, feeds = single("BitCast", source, to=to, opset=26)
        model.graph.output[0].type.tensor_type.elem_type = to
        (y,) = run(model, feeds, engine)
        assert y.dtype == goal and y.tobytes() == x.tobytes()


def test_a_tiny_float_keeps_its_type_when_it_is_moved(engine):
    nodes = "t = Transpose(z) c = CastLike(x, t) y = Cast <to = 1> (c)"
    model = parse(f"g (float[2] x, float8e4m3fn[2, 3] z) => (float[2] y) {{{nodes}}}")
    feeds = {"x": np.float32([1.03, 1000]), "z": np.zeros((2, 3), ml_dtypes.float8_e4m3fn)}
    assert run(model, feeds, engine)[0].tolist() == [1, 448]


def test_other_models_never_pay_for_importing_these_types(tmp_path):
    text = '<ir_version: 9, opset_import: ["": 20]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    script = """import sys, numpy, ferrule, ferrule.cli, ferrule.compat.onnxruntime
import ferrule.formats.tensorflow, ferrule.formats.tflite, ferrule.generation
ferrule.load(sys.argv[1]).run({"x": numpy.ones(2, "float32")})
assert "ml_dtypes" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.onnx"], check=True)

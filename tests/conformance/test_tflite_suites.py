"""Other projects' small TFLite models against LiteRT's reference kernels."""

import re
from functools import partial

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

import ferrule
from ferrule import FerruleError
from tests.support import relative_error, suite
from tests.tflite_format.models import LiteRT, assert_same, call

SUITES = ["aeq_tflite_ops", "litert_ops", "litert_control_flow"]
MODELS = {
    f"{name}/{path.stem}": path
    for name in SUITES
    for path in sorted(suite(name).rglob("*"))
    if path.suffix in (".tflite", ".bin")
}
SEANET = sorted(suite("tflm_seanet_int16x8").rglob("*.tflite"))

# What each refusal must say.
GAPS = {
    "litert_control_flow/while_op_with_forwarding_input": "STRING",
    "litert_ops/blockwise_quantized": "only weights can be quantized in blocks",
    "litert_ops/gather_string": "STRING",
}
MALFORMED = {
    "aeq_tflite_ops/single_slice": "1 sizes for rank 3",
    "litert_control_flow/add_shared_tensors": "neither fed nor computed",
    "litert_control_flow/sparse_tensor": "FakeOp",
    "litert_ops/max_unpooling_2d": "LiteRtMaxUnpooling2D",
    "litert_ops/max_unpooling_2d_valid": "LiteRtMaxUnpooling2D",
    "litert_ops/simple_squeeze": "out of range",
}
BLOCKWISE = "litert_ops/qwen_fc_blockwise_quantized"  # LiteRT's reference kernels refuse it
# LiteRT's 16-bit BATCH_MATMUL gives all zeros where the weights have a scale for each column.
PER_COLUMN = [name for name in MODELS if re.search(r"static_w8_a16_quantized_.*_einsum", name)]


def feed(rng, info, shape=None, integer=1):
    """Positive numbers, so that roots and quotients are defined."""
    shape = [1 if dim == "?" else dim for dim in info.shape] if shape is None else shape
    if info.quantization:
        low, high = info.quantization.zero_point[0], np.iinfo(info.dtype).max
        return rng.integers(low, high + 1, shape).astype(info.dtype)
    if info.dtype.kind == "f":
        return rng.uniform(0.1, 2, shape).astype(info.dtype)
    return rng.random(shape) < 0.5 if info.dtype == bool else np.full(shape, integer, info.dtype)


def assert_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind == "f":
            assert relative_error(ours, theirs) <= 1e-4
        else:
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "name", [n for n in MODELS if n not in (*GAPS, *MALFORMED, *PER_COLUMN, BLOCKWISE)]
)
def test_operator_models(name, engine):
    data, rng = MODELS[name].read_bytes(), np.random.default_rng(0)
    model, peer = ferrule.load(data, engine=engine), LiteRT(data)
    shapes = [details["shape"] for details in peer.interpreter.get_input_details()]
    integer = 0 if "scatter" in name else 1  # its indices are for an axis of size 1
    for _ in range(2):
        arrays = [feed(rng, *pair, integer) for pair in zip(model.inputs, shapes, strict=True)]
        assert_close(call(model, arrays), peer(arrays))


@pytest.mark.parametrize(("name", "message"), (GAPS | MALFORMED).items())
def test_the_rest_are_refused_by_name(name, message):
    with pytest.raises(FerruleError, match=message):
        model = ferrule.load(MODELS[name], engine="reference")
        shapes = [[1] if info.shape is None else None for info in model.inputs]
        call(model, list(map(partial(feed, np.random.default_rng(0)), model.inputs, shapes)))


def test_blockwise_weights_agree_with_the_default_kernels(engine):
    """Those round the input to 8 bits."""
    data = MODELS[BLOCKWISE].read_bytes()
    model = ferrule.load(data, engine=engine)
    arrays = [feed(np.random.default_rng(0), model.inputs[0])]
    (expected,) = LiteRT(data, OpResolverType.AUTO)(arrays)
    assert relative_error(call(model, arrays)[0], expected) < 1e-2


@pytest.mark.parametrize("name", PER_COLUMN)
def test_per_column_products_agree_with_their_float_originals(name, engine):
    model = ferrule.load(MODELS[name], engine=engine)
    original = LiteRT(MODELS[name.replace("static_w8_a16_quantized_", "")].read_bytes())
    (given,), (made,) = model.inputs, model.outputs
    x = np.random.default_rng(0).integers(-4000, 4000, given.shape).astype(np.int16)
    (expected,) = original([np.float32(x * given.quantization.scale[0])])
    assert relative_error(call(model, [x])[0] * made.quantization.scale[0], expected) < 2e-2


@pytest.mark.parametrize("path", SEANET, ids=lambda path: path.stem)
def test_seanet(path, engine):
    def recorded(pattern, info):
        (csv,) = path.parent.glob(f"{path.stem}_{pattern}_*.csv")
        return np.fromfile(csv, info.dtype, sep=",").reshape(info.shape)

    model = ferrule.load(path, engine=engine)
    arrays = [recorded(f"input{i}", info) for i, info in enumerate(model.inputs)]
    (y,) = call(model, arrays)
    assert_same([y], LiteRT(path.read_bytes())(arrays))
    slack = int(path.parent.name == "leaky_relu")  # four recordings are one step off LiteRT
    assert (
        np.abs(np.int64(y) - recorded("golden", model.outputs[0]).reshape(y.shape)).max() <= slack
    )

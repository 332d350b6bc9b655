"""TFLite's weights in blocks and in 16-bit floats."""

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType

import ferrule
from ferrule import FerruleError
from tests.convert.peer import convert, session
from tests.onnx_format.helpers import noise
from tests.support import relative_error
from tests.tflite_format.models import (
    LiteRT,
    Net,
    Op,
    T,
    assert_same,
    call,
    const,
    fed,
    options,
    serialize,
)
from tests.weights.stored import BLOCK, COLUMNS, ROWS, codes, packed, spread
from tests.weights.test_widths import assert_held_once

X = noise(3, COLUMNS)
INDICES = np.int32([5, ROWS - 1, 0])


def layer(use, weights):
    if use == "product":
        inputs = [fed(X, name="x"), weights, None]
        return Op("FULLY_CONNECTED", inputs, T(shape=(3, ROWS)), options("FullyConnected"))
    return Op("EMBEDDING_LOOKUP", [fed(INDICES, name="x"), weights], T(shape=(3, COLUMNS)))


def answer(use, w):
    return np.float32(X @ w.T if use == "product" else w[INDICES])


def in_blocks(use, has_zeros=False, block=BLOCK):
    """The file, its input, its weights as floats, and their stored bytes."""
    stored, shape = codes(ROWS, COLUMNS, bits=4, signed=True), (ROWS, COLUMNS // BLOCK)
    scales = const(np.float16(2.0 ** codes(*shape, bits=2, signed=True)))
    zeros = const(codes(*shape, bits=3, signed=True) * np.int8(has_zeros))
    details = schema.BlockwiseQuantizationT(blockSize=block)
    quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details
    )
    fields = {"type": schema.TensorType.INT4, "quantization": quantization}
    net = Net(layer(use, T(np.int8, shape=stored.shape, data=packed(stored, 4), fields=fields)))
    details.scales, details.zeroPoints = len(net.tensors), len(net.tensors) + 1 if has_zeros else -1
    net.tensors += [scales, zeros]
    scale, zero = (spread(p.data, stored, 1, BLOCK) for p in (scales, zeros))
    size = stored.size // 2 + scales.data.nbytes + zeros.data.nbytes * has_zeros
    return serialize(net), net.arrays[0], (stored - zero) * scale, size


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("use", ["product", "gather"])
def test_blocks(engine, use, has_zeros, tmp_path):
    data, x, w, size = in_blocks(use, has_zeros)
    model = ferrule.load(data, 1, engine, cache=tmp_path)
    assert_same(call(model, [x]), [answer(use, w)])
    if engine == "native":
        assert_held_once(model, {"x": x}, size, tmp_path)


@pytest.mark.parametrize("use", ["product", "gather"])
def test_blocks_beside_litert(use):
    data, x, _, _ = in_blocks(use)
    peer = LiteRT(data, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)  # no reference kernel
    # It rounds a product's input to 8 bits, which moves each element by up to half a step.
    bound = abs(X).max() / 127 / 2 / X.std() if use == "product" else 0
    assert relative_error(call(ferrule.load(data), [x])[0], peer([x])[0]) <= bound


@pytest.mark.parametrize("use", ["product", "gather"])
def test_blocks_convert(use):
    data, x, w, size = in_blocks(use, has_zeros=True)
    converted = convert(data, {"x": x}).data
    assert_same(session(converted).run(None, {"x": x}), [answer(use, w)])
    assert len(converted) < 1.25 * size


@pytest.mark.parametrize("block", [0, 64])
def test_blocks_that_do_not_fit_their_scales(block):
    with pytest.raises(FerruleError, match="tensor 't1'"):
        ferrule.load(in_blocks("product", block=block)[0])


@pytest.mark.parametrize("use", ["product", "gather"])
@pytest.mark.parametrize(
    ("dtype", "kind"), [(np.float16, "DEQUANTIZE"), (ml_dtypes.bfloat16, "CAST")]
)
def test_16_bit_floats(dtype, kind, use, tmp_path):
    w = noise(ROWS, COLUMNS).astype(dtype)
    widen = Op(kind, [const(w)], wide := T(shape=w.shape))
    net = Net(widen, layer(use, wide))
    model = ferrule.load(data := serialize(net), 1, cache=tmp_path)
    assert_same(call(model, net.arrays), [answer(use, np.float32(w))])
    assert_same(call(model, net.arrays), LiteRT(data)(net.arrays))
    assert_held_once(model, {"x": net.arrays[0]}, w.nbytes, tmp_path)

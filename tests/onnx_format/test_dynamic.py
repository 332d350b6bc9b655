"""The layers that ONNX Runtime's dynamic quantizer writes whole, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import ferrule
from ferrule.ops.control import all_nodes
from tests.onnx_format.helpers import assert_like_peer, f32, imported, noise, single
from tests.onnx_format.test_fused import flags, masks


def codes(dtype, *shape):
    """Signed ones have 7 bits, since ONNX Runtime's sums saturate on AVX2."""
    return noise(*shape, dtype=dtype) >> (dtype == np.int8)


def lstm(direction, dtype, per_column, full, **options):
    count = 2 if direction == "bidirectional" else 1
    shape = (count, 32) if per_column else (count,)
    w, r = codes(dtype, count, 6, 32), codes(dtype, count, 8, 32)
    scales = [(abs(noise(*shape, seed=i)) + 1) / 500 for i in range(2)]
    zero = np.full(shape, 0 if dtype == np.int8 else 120, dtype)
    states = [noise(count, 2, 8, seed=i) for i in range(2)]
    extras = [noise(count, 64), None, *states, noise(count, 24)] if full else [None] * 5
    inputs = noise(5, 2, 6), w, r, *extras, scales[0], zero, scales[1], zero
    options |= {"direction": direction, "hidden_size": 8, "outputs": 3}
    return single("com.microsoft:DynamicQuantizeLSTM", *inputs, **options)


@pytest.mark.parametrize(
    "case",
    [
        ("forward", np.int8, False, False),
        ("reverse", np.uint8, True, True),
        ("bidirectional", np.int8, True, True),
        ("bidirectional", np.uint8, False, False),
    ],
)
def test_lstm(engine, case):
    assert_like_peer(*lstm(*case), engine)


def test_lstm_with_short_rows_and_other_options(engine):
    """ONNX Runtime finds each step's range over other rows, so the two agree within a step."""
    model, feeds = lstm("bidirectional", np.int8, True, True, clip=2.0, input_forget=1)
    model.graph.node[0].input[4] = "lengths"
    model.graph.initializer.append(numpy_helper.from_array(np.int32([5, 3]), "lengths"))
    assert_like_peer(model, feeds, engine, 0.02)


def attention(mask, past, dtype, per_column):
    scale = (abs(noise(24)) + 1) / 900 if per_column else np.float32(0.002)
    zero = np.full(scale.shape, 0 if dtype == np.int8 else 120, dtype)
    x, w, cache = noise(2, 3, 8, dtype=np.uint8), codes(dtype, 8, 24), noise(2, 2, 2, past, 4)
    return (
        x,
        w,
        noise(24),
        np.float32(0.02),
        scale,
        mask,
        np.uint8(99),
        zero,
        cache if past else None,
    )


@settings(max_examples=30)
@given(st.sampled_from([0, 2]), st.sampled_from([np.int8, np.uint8]), flags, flags, st.data())
def test_attention(past, dtype, per_column, causal, data):
    inputs = attention(data.draw(masks(3 + past)), past, dtype, per_column)
    options = {"num_heads": 2, "unidirectional": causal, "outputs": 1 + bool(past)}
    assert_like_peer(*single("com.microsoft:QAttention", *inputs, **options))


def test_the_projections_are_integer_products():
    inputs = attention(None, 0, np.int8, True)
    model, _ = single("com.microsoft:QAttention", *inputs, num_heads=2)
    for graph in map(imported, (model, lstm("forward", np.int8, True, True)[0])):
        products = [node for node in all_nodes(graph) if node.op.name == "matmul"]
        assert {node.output.dtype.name for node in products} == {"int32"}


def embeddings(dtype, segments, scale=0.01):
    ids = np.int32([[1, 2, 0], [3, 3, 1]])
    shapes = (4, 8), (5, 8), (2, 8), (8,), (8,)
    tables = [noise(*shape, dtype=dtype, seed=i) for i, shape in enumerate(shapes)]
    scales, zeros = [np.float32(scale * i) for i in range(1, 6)], [dtype(9 * i) for i in range(5)]
    if not segments:
        tables[2] = scales[2] = zeros[2] = None
    inputs = ids, ids % 2 if segments else None, *tables, np.int32(ids > 0), *scales, *zeros
    return single("com.microsoft:QEmbedLayerNormalization", *inputs, outputs=2)


@pytest.mark.parametrize(("dtype", "segments"), [(np.uint8, True), (np.int8, False)])
def test_embeddings(engine, dtype, segments):
    assert_like_peer(*embeddings(dtype, segments), engine)


def test_bad_scales_are_refused_at_load():
    layer, _ = lstm("forward", np.int8, False, False)
    next(x for x in layer.graph.initializer if x.name == "x10").raw_data = f32(-1).tobytes()
    inputs = [*attention(None, 0, np.int8, True)]
    inputs[4] = inputs[4][:5]
    fused, _ = single("com.microsoft:QAttention", *inputs, num_heads=2)
    for model, name in ((layer, "x10"), (fused, "x4"), (embeddings(np.int8, True, 0)[0], "x8")):
        with pytest.raises(ferrule.FerruleError, match=f"the scale '{name}'"):
            ferrule.load(model.SerializeToString())

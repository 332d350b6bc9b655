"""float16 is computed in float32. Outputs, loop states and the file's own casts round."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.onnx_format.helpers import assert_close, noise, parse, peer, run, single

STEP = 2e-3  # two float16 roundings


def f16(*values):
    return np.array(values, np.float16)


def large(*shape, scale=300.0, seed=0):
    return (noise(*shape, seed=seed).clip(-2, 2) * scale).astype(np.float16)


def assert_finite_like_peer(model, feeds, engine):
    results = run(model, feeds, engine)
    assert all(np.isfinite(y).all() for y in results)
    assert_close(results, peer(model, feeds, optimise=False), STEP)


def graph(nodes, outputs="float16[] y", **weights):
    return parse(f"g (float16[?] x) => ({outputs}) {{ {nodes} }}", **weights)


NEAR_TOP = abs(large(1, 2, 8, scale=1e4)) + np.float16(4e4)
GAIN = large(8, scale=1)
NODES = {
    "Gemm": ([large(3, 16), large(16, 4), large(4)], {"alpha": 1e-4, "beta": 0.01}),
    "com.microsoft:FusedMatMul": ([large(3, 16), large(16, 4)], {"alpha": 1e-4}),
    "com.microsoft:SkipLayerNormalization": ([NEAR_TOP, NEAR_TOP, GAIN, GAIN], {}),
    "com.microsoft:SkipSimplifiedLayerNormalization": ([NEAR_TOP, NEAR_TOP, GAIN], {}),
    "Sum": ([NEAR_TOP, NEAR_TOP, -NEAR_TOP], {}),
    "Mean": ([NEAR_TOP, NEAR_TOP, NEAR_TOP], {}),
    "ReduceL2": ([large(4, 8)], {}),
    "LayerNormalization": ([large(4, 8), GAIN], {}),
    "Gelu": ([large(9)], {"approximate": "tanh"}),
    "LSTM": ([large(20, 1, 3, scale=1), large(1, 8, 3, scale=1), large(1, 8, 2, scale=1)], {}),
    "GRU": ([large(20, 1, 3), large(1, 6, 3), large(1, 6, 2)], {}),
}


@pytest.mark.parametrize("operator", NODES)
def test_no_node_overflows_inside(engine, operator):
    inputs, attributes = NODES[operator]
    attributes = {"hidden_size": 2} if operator in ("LSTM", "GRU") else attributes
    model, feeds = single(operator, *inputs, **attributes)
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT16
    assert_finite_like_peer(model, feeds, engine)


CHAINS = {
    "masked row": "a = Add(x, lowest) b = Add(a, lowest) y = Softmax(b)",
    "spelled norm": "s = Mul(x, x) m = ReduceMean(s) r = Sqrt(m) y = Div(x, r)",
    "folded constants": "c = Mul(big, big) d = Div(x, c) y = Mul(d, big)",
}


@pytest.mark.parametrize("nodes", CHAINS.values(), ids=CHAINS)
def test_nothing_overflows_between_nodes(engine, nodes):
    model = graph(nodes, lowest=f16(-65504), big=f16(1000))
    assert_finite_like_peer(model, {"x": f16(-400, -401, -399.5, -402)}, engine)


def test_a_cast_and_an_output_round(engine):
    nodes = """w = Cast<to=1>(x) a = Add(w, small) h = Cast<to=10>(a) y = Sub(h, x)
        z = Mul(x, x)"""
    model = graph(nodes, "float16[] y, float16[] z", small=np.float32(0.25))
    feeds = {"x": f16(1, 1024)}
    results = run(model, feeds, engine)
    assert [y.tolist() for y in results] == [[0.25, 0], [1, np.inf]]
    assert_close(results[1:], peer(model, feeds, optimise=False)[1:], 0)  # it skips the cast


TURNS = {
    "native": "t = Add(s, small)",
    "growing": "a = Slice(s, last, far) b = Add(a, small) t = Concat<axis=0>(s, b)",
    "unrolled": "a = Add(s, small) t = Unsqueeze(a, last)",
}


@pytest.mark.parametrize("turn", TURNS.values(), ids=TURNS)
def test_a_loops_state_rounds(engine, turn):
    nodes = f"""y = Loop(eight, yes, x) <body = b (int64 i, bool c, float16[] s)
        => (bool more, float16[] t) {{ more = Identity(c) {turn} }}>"""
    model = graph(nodes, eight=8, yes=True, small=np.float16(0.25), last=[-1], far=[2**40])
    (y,) = run(model, {"x": f16(1024)}, engine)
    assert set(y.flat) == {1024}
    assert_close([y], peer(model, {"x": f16(1024)}, optimise=False), 0)


def test_bits_and_steps_are_those_of_the_rounded_value(engine):
    nodes = """c = Add(big, small) y = BitCast<to=4>(c)
        a = Add(x, small) z = QuantizeLinear(a, small, zero)"""
    text = f"g (float16[?] x) => (uint16[] y, int16[] z) {{ {nodes} }}"
    model = parse(text, 26, big=f16(1024), small=np.float16(0.25), zero=np.int16(0))
    y, z = run(model, {"x": f16(1024, 1)}, engine)
    assert (y.view(np.float16).tolist(), z.tolist()) == ([1024], [4096, 5])

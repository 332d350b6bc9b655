"""The cheaper forms of quantized arithmetic apply, and keep their results."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from ferrule import ops
from ferrule.codegen import Target
from ferrule.compiler import compile_graph
from ferrule.graph import Graph, Scope, constant, placeholder
from tests.onnx_format.helpers import noise, parse, peer, run
from tests.passes.test_rewrites import names


def rectified(x, q, n, zero):
    sums = ops.cast(x, np.int32) * 2 + 777
    return ops.cast(ops.clip(ops.rescale(sums, q, n) + zero, zero, zero + 255), np.int16)


@settings(max_examples=40)
@given(q=st.integers(2**30, 2**31 - 1), n=st.integers(1, 31), zero=st.sampled_from([-128, 0, 9]))
def test_a_rescale_in_floats_is_exact_for_every_sum(q, n, zero):
    x, every = placeholder("i2", (65536,)), np.arange(65536).astype("i2")
    graph = Graph([x], [rectified(x, q, n, zero)])
    (y,) = compile_graph(graph, Target.host()).run([every])
    np.testing.assert_array_equal(y, graph.evaluate([every])[0])


@pytest.mark.skipif(not Target.host().has_fma, reason="it takes a fused multiply-add")
def test_a_usual_rescale_is_in_floats():
    (step,) = names(lambda x: rectified(x, 1_518_500_250, 6, -128), (64,), "i2")
    assert "rounded_line" in step


SILU = """g (int8[256] x) => (int8[256] y) {
    a = DequantizeLinear(x, s, z)  b = Sigmoid(a)  c = QuantizeLinear(b, t, low)
    d = DequantizeLinear(c, t, low)  e = Mul(a, d)  y = QuantizeLinear(e, s, low)
}"""


def steps(model, feeds):
    return [step.name for step in model.plan(feeds).steps]


def test_an_8_bit_chain_is_one_table():
    scales = {"s": np.float32(0.05), "t": np.float32(1 / 256)}
    data = parse(SILU, **scales, z=np.int8(3), low=np.int8(-128)).SerializeToString()
    model, feeds = ferrule.load(data), {"x": np.arange(256).astype("i1")}
    assert steps(model, feeds) == ["lookup"]
    expected = ferrule.load(data, engine="reference").run(feeds)["y"]
    np.testing.assert_array_equal(model.run(feeds)["y"], expected)


LAYER = """g (uint8[1, 16, 20, 20] x) => (uint8[1, 24, 20, 20] y) {
    a = DequantizeLinear(x, s, z)  b = DequantizeLinear<axis=0>(w, t)
    c = DequantizeLinear<axis=0>(bias, u)  d = Conv(a, b, c)  y = QuantizeLinear(d, v, z)
}"""


def test_a_qdq_layer_rescales_once_as_onnx_runtime_does(engine):
    s, t = np.float32(0.02), abs(noise(24)) / 500 + np.float32(1e-3)
    stored = {"w": noise(24, 16, 1, 1, dtype="i1") // 2, "bias": np.int32(noise(24) * 3000)}
    proto = parse(LAYER, **stored, s=s, t=t, u=s * t, v=np.float32(0.007), z=np.uint8(120))
    model = ferrule.load(proto.SerializeToString(), engine=engine)
    feeds = {"x": noise(1, 16, 20, 20, dtype="u1")}
    y, (expected,) = model.run(feeds)["y"], peer(proto, feeds)
    assert len(np.unique(y)) > 100 and abs(np.int32(y) - expected).max() <= 1
    assert (y != expected).mean() < 1e-3
    assert engine == "reference" or not any("div" in step for step in steps(model, feeds))


def test_one_output_channel_is_a_sum_of_depthwise_ones():
    def layer(x):
        return ops.conv(x, constant(noise(7, 32, 1)), ops.Window.of([7]))

    x, sound = placeholder("f4", (2, 50, 32)), noise(2, 50, 32)
    assert names(layer, x.shape) == ["conv", "reduce_add"]
    graph = Graph([x], [layer(x)])
    (y,) = compile_graph(graph, Target.host()).run([sound])
    np.testing.assert_allclose(y, graph.evaluate([sound])[0], atol=2e-5)


def test_a_bias_never_makes_large_integers_wrap(engine):
    text = """g (int32[3] x) => (int8[3] y) {
        a = Cast<to=1>(x)  b = Mul(a, step)  c = Add(b, bias)  y = QuantizeLinear(c, s, z)
    }"""
    numbers = {"step": np.float32(2**-31), "bias": np.float32(2**-10), "s": np.float32(0.01)}
    (y,) = run(parse(text, **numbers, z=np.int8(0)), {"x": np.int32([2**31 - 1, 2**30, 0])}, engine)
    assert y.tolist() == [100, 50, 0]


def test_a_chain_that_reads_each_value_twice_is_tabulated_quickly():
    def squarings(x):
        y = ops.cast(x, "f4") / 255
        for _ in range(30):
            y = y * y
        return ops.cast(y * 100, "u1")

    assert names(squarings, (64,), "u1") == ["lookup"]


@pytest.mark.parametrize("columns", [16, 21])
def test_a_long_epilogue_checks_no_lane_past_the_end(columns):
    scope = Scope()
    shape = (12, scope.symbol("n", 9))
    a, b, valid = placeholder("f4", (12, 12)), placeholder("f4", shape), placeholder("?", shape)
    graph = Graph([a, b, valid], [ops.check(ops.tanh(ops.matmul(a, b)), valid, "it is wrong")])
    arrays = [noise(12, 12), noise(12, columns), np.ones((12, columns), bool)]
    (y,) = compile_graph(graph, Target.host(), scope).run(arrays)
    np.testing.assert_allclose(y, np.tanh(arrays[0] @ arrays[1]), atol=1e-5)

"""Whole models: their names, their sizes, the operators that come out, and refusals."""

import numpy as np
import pytest

import ferrule
from ferrule import FerruleError
from ferrule.convert import table, writer
from ferrule.formats import custom
from tests.convert.peer import convert, converter, session
from tests.onnx_format.helpers import assert_close, f32, noise, parse, run
from tests.tflite_format.models import Net, Op, T, const, fed, options, schema, serialize, variable


def assert_serves(result, model, *calls):
    peer = session(result.data)
    for feeds in calls:
        assert_close(peer.run(None, feeds), run(model, feeds), 1e-4)


def assert_fails(result, feeds, message="needs"):
    with pytest.raises(Exception, match=message):
        session(result.data).run(None, feeds)


def test_a_channels_last_network_comes_out_as_natural_onnx():
    def conv(x, depth, activation):
        settings = options("Conv2D", strideH=1, strideW=1, fusedActivationFunction=activation)
        return Op("CONV_2D", [x, noise(4, 3, 3, depth), noise(4)], T(), settings)

    def pool(kind, x):
        settings = options("Pool2D", strideH=2, strideW=2, filterHeight=3, filterWidth=3)
        return Op(kind, [x], T(), settings)

    nodes = [conv(fed(noise(1, 9, 9, 3), name="image"), 3, 1)]
    lrn = options("LocalResponseNormalization", radius=1, bias=1.0, alpha=0.1, beta=0.75)
    for make in (
        lambda x: Op("LOCAL_RESPONSE_NORMALIZATION", [x], T(), lrn),
        lambda x: pool("MAX_POOL_2D", x),
        lambda x: conv(x, 4, 3),
        lambda x: pool("AVERAGE_POOL_2D", x),
        lambda x: Op("MEAN", [x, [1, 2]], T(), options("Reducer")),
        lambda x: Op("FULLY_CONNECTED", [x, noise(5, 4), noise(5)], T(), options("FullyConnected")),
        lambda x: Op("SOFTMAX", [x], T(name="scores"), options("Softmax", beta=1.0)),
    ):
        nodes.append(make(nodes[-1].outputs[0]))
    model, feeds = serialize(Net(*nodes)), {"image": noise(1, 9, 9, 3)}
    result = convert(model, feeds)
    once = "Transpose Relu LRN MaxPool Clip AveragePool GlobalAveragePool Reshape Gemm Softmax"
    assert result.operators == {"Conv": 2} | dict.fromkeys(once.split(), 1)
    assert [x.name for x in result.inputs + result.outputs] == ["image", "scores"]
    assert_serves(result, model, feeds)


def test_sizes_keep_their_names_and_stay_free():
    model = parse(
        """m (float[batch, 2, height, width] x) => (float[batch, rest] y) {
            c = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)
            y = Flatten(c)
        }""",
        w=noise(3, 2, 3, 3),
    )
    result = convert(model, {"x": noise(1, 2, 8, 8)})
    assert result.inputs[0].shape == ("batch", 2, "height", "width")
    assert result.outputs[0].shape == ("batch", "rest")
    assert not result.fixed and not result.conditions
    assert_serves(result, model, {"x": noise(3, 2, 7, 12)}, {"x": noise(2, 2, 1, 5)})
    assert convert(model, {"x": noise(1, 2, 8, 8)}, fixed=True).outputs[0].shape == (1, 48)


def test_a_size_that_cannot_vary_is_fixed_and_reported():
    model = parse("m (float[n, k] x) => (float[n, 2] y) { y = MatMul(x, w) }", w=noise(3, 2))
    result = convert(model, {"x": noise(1, 3)})
    assert (result.fixed, result.inputs[0].shape) == ({"x.shape[1]": 3}, ("n", 3))
    assert result.operators == {"MatMul": 1}


BRANCH = """m (float[n] x) => (float[k] y) {{
    n = Size(x)
    c = {}(n, limit)
    y = If (c) <
        then_branch = a () => (float[k] t) {{ t = Concat <axis = 0> (x, ones) }},
        else_branch = b () => (float[k] e) {{ e = Neg(x) }}
    >
}}"""


@pytest.mark.parametrize(
    ("test", "limit", "text", "good", "bad"),
    [("Greater", 5, "x.shape[0] >= 6", 6, 5), ("Equal", 0, "x.shape[0] >= 1", 1, 0)],
)
def test_a_size_that_takes_another_branch_fails_loudly(test, limit, text, good, bad):
    model = parse(BRANCH.format(test), limit=np.int64(limit), ones=f32(1, 1))
    result = convert(model, {"x": noise(8)})
    assert result.conditions == [text]
    assert_serves(result, model, {"x": noise(good)}, {"x": noise(100)})
    assert_fails(result, {"x": noise(bad)})


def test_sizes_that_were_equal_must_stay_so():
    model = parse(
        "m (float[a] x, float[b] z) => (float[a] y) { s = Add(x, z) y = Mul(s, x) }",
    )
    result = convert(model, {"x": noise(3), "z": noise(3)})
    assert result.conditions == ["z.shape[0] == x.shape[0]"]
    assert_serves(result, model, {"x": noise(5), "z": noise(5, seed=1)})
    assert_fails(result, {"x": noise(1), "z": noise(4)})


def test_an_input_that_decides_a_shape_is_held_to_its_sample():
    model = parse("m (float[6] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }")
    feeds = {"x": noise(6), "s": np.array([2, 3])}
    result = convert(model, feeds)
    assert result.conditions == ["s == [2, 3]"]
    assert_serves(result, model, feeds)
    assert_fails(result, feeds | {"s": np.array([3, 2])})


@pytest.mark.parametrize("sample", [f32(-1, -1, -1, -1), f32(1, -1, 2, 3)])
def test_a_count_of_hits_stays_free_whatever_the_sample_finds(sample):
    model = parse(
        """m (float[4] x) => (float[hits] y, float total) {
            c = Greater(x, zero)
            y = Compress(x, c)
            total = ReduceSum <keepdims = 0> (y)
        }""",
        zero=np.float32(0),
    )
    calls = ({"x": np.where(np.arange(4) < hits, f32(1, 2, 3, 4), -1)} for hits in range(5))
    assert_serves(convert(model, {"x": sample}), model, *calls)


def test_a_loop_on_data_stays_a_loop():
    model = parse(
        """m (float x) => (float y) {
            go = Less(x, limit)
            y = Loop ("", go, x) <body = b (int64 i, bool c, float v) => (bool on, float w) {
                w = Add(v, v)
                on = Less(w, limit)
            }>
        }""",
        limit=np.float32(100),
    )
    result = convert(model, {"x": np.float32(3)})
    assert result.operators["Loop"] == 1
    assert_serves(result, model, *({"x": np.array(x, np.float32)} for x in (0.01, 60, 200)))


def test_small_scores_keep_their_digits():
    model = parse("m (float[3] x) => (float[3] y) { y = Sigmoid(x) }")
    feeds = {"x": f32(-30, -200, 200)}
    (actual,) = session(convert(model, feeds).data).run(None, feeds)
    np.testing.assert_allclose(actual, [np.exp(-30), 0, 1], 1e-6)


def test_outputs_may_be_inputs_constants_or_each_other():
    model = parse(
        """m (float[2] x) => (float[2] x, float[2] constant, float[2] a, float[2] b) {
            constant = Neg(w)
            a = Add(x, w)
            b = Identity(a)
        }""",
        w=f32(1, 2),
    )
    result = convert(model, {"x": noise(2)})
    assert [y.name for y in result.outputs] == ["x", "constant", "a", "b"]
    assert_serves(result, model, {"x": noise(2)})


def test_an_output_with_the_name_of_an_input_is_renamed():
    def sign(model):
        signature = schema.SignatureDefT()
        signature.signatureKey = "step"
        signature.inputs, signature.outputs = [schema.TensorMapT()], [schema.TensorMapT()]
        for index, (entry,) in enumerate([signature.inputs, signature.outputs]):
            entry.name, entry.tensorIndex = "cache", index
        model.signatureDefs = [signature]

    data = serialize(Net(Op("NEG", [fed([1.0])], T())), edit=sign)
    result = converter(data, signature="step").convert({"cache": f32(1)})
    assert result.renamed == {"cache": "cache_out"}
    assert session(result.data).run(["cache_out"], {"cache": f32(2)})[0].tolist() == [-2]


def test_state_is_refused_by_name():
    state = variable((1, 2))
    state.name = "memory"
    inputs = [fed(noise(1, 3)), const(noise(2, 3)), const(noise(2, 2)), const(noise(2)), state]
    with pytest.raises(FerruleError, match=r"cannot keep state.*'memory'"):
        converter(serialize(Net(Op("RNN", inputs, T(), options("RNN")))))


def test_a_custom_operator_converts_only_as_a_lowering(monkeypatch):
    monkeypatch.setattr(custom, "REGISTERED", {})
    model = parse("m (float[2] x) => (float[2] y) { y = local.Twice(x) }")
    ferrule.operator("local:Twice")(lambda x: x + x)
    assert convert(model, {"x": noise(2)}).operators == {"Add": 1}
    ferrule.operator("local:Twice", result=lambda x: (x.dtype, x.shape))(lambda x: x + x)
    with pytest.raises(FerruleError, match=r"node 'y': ONNX has no operator for .*Twice"):
        convert(model, {"x": noise(2)})


def test_a_wrong_result_is_refused(monkeypatch):
    monkeypatch.setitem(table.FUNCTIONS, "sin", "Cos")
    with pytest.raises(FerruleError, match="the output 'y' has a relative error of"):
        convert(parse("m (float[2] x) => (float[2] y) { y = Sin(x) }"), {"x": noise(2)})


def test_weights_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(writer, "MOST_BYTES", 7)
    model = parse("m (float[2] x) => (float[2] y) { y = Add(x, w) }", w=f32(1, 2))
    with pytest.raises(FerruleError, match="2 GiB"):
        convert(model, {"x": noise(2)})

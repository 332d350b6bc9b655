"""Model files: bad ones, side files, cuts, functions and control flow."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from ferrule import formats
from ferrule.errors import FerruleError
from ferrule.graph import Graph, placeholder
from tests.onnx_format.helpers import assert_like_peer, f32, noise, parse, read, run, single


def body(nodes, opset=21, **weights):
    return parse(f"g (float[2] x) => (float[2] y) {{ {nodes} }}", opset, **weights)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x89PNG\r\n\x1a\n" * 9, "not an ONNX, TFLite or TensorFlow model"),
        (body("y = Relu(x)").SerializeToString()[:30], "cut short"),
    ],
)
def test_files_that_are_no_model(data, message):
    with pytest.raises(FerruleError, match=message):
        ferrule.load(data)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("[n] y = Relu<alpha=1.0>(x)", r"node 'n' \(Relu\).*'alpha' is not supported"),
        ("y = LeakyRelu<alpha=1>(x)", "'alpha' must be FLOAT, not INT"),
        ("y = Concat(x, x)", "'axis' is missing"),
        ("y = Add(x)", r"input 1 \(b\) is missing"),
        ("y = Relu(x, x)", "takes at most 1"),
        ("y = Add(x, z)", "reads 'z'"),
        ("z = Relu(x)", "no tensor named 'y'"),
        ("y = Relu(x) y = Neg(x)", "'y' is made twice"),
        ("z = Add(x, y) y = Relu(z)", "cycle"),
        ("y = Relu(y)", "cycle"),
    ],
)
def test_malformed_nodes_are_refused_at_load(nodes, message):
    with pytest.raises(FerruleError, match=message):
        read(body(nodes))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("[n] y = Softmax<axis=3>(x)", r"node 'n' \(Softmax\): axis 3 is out of range"),
        ("y = Cast<to=8>(x)", "STRING"),
        ("y = Cast<to=7>(x)", "declared as float32, but is int64"),
        ("y, z = Relu(x)", "only 1 of its outputs"),
        ("y = Conv(x, x)", r"weights of \[2\]"),
    ],
)
def test_nodes_that_do_not_fit_their_inputs(engine, nodes, message):
    with pytest.raises(FerruleError, match=message):
        run(body(nodes), {"x": f32(1, 2)}, engine)


def test_the_unsupported_operators_that_are_needed_are_listed_at_once():
    nodes = "[one] a = local.Fold(x) [two] b = local.Fold(a) [text] y = StringNormalizer(b)"
    with pytest.raises(FerruleError) as caught:
        read(body(nodes + " unused = local.Spindle(x)"))
    assert str(caught.value) == (
        "unsupported operators: local:Fold (node 'one', 'two'); StringNormalizer (node 'text')"
        "; to add one, see `ferrule help custom-operators`"
    )


def test_a_tensor_whose_data_does_not_match_its_shape():
    model = body("y = Add(x, w)", w=f32(1, 2))
    model.graph.initializer[0].dims[0] = 3
    with pytest.raises(FerruleError, match="tensor 'w': its data is damaged"):
        read(model)


def test_a_deep_graph_in_any_order():
    chain = [f"t{i + 1} = Neg(t{i})" for i in range(3001)]
    model = body(" ".join(["y = Identity(t3001)", *reversed(chain), "t0 = Identity(x)"]))
    assert run(model, {"x": f32(1, 2)})[0].tolist() == [-1, -2]


def test_declared_types():
    text = "g (float[batch,?,3] x, float[3] w) => (float[n,m,3] y) { y = Add(x, w) }"
    source = read(parse(text, w=f32(1, 2, 3)))
    assert source.inputs == [formats.TensorInfo("x", np.dtype("f4"), ("batch", "?", 3))]
    assert source.outputs == [formats.TensorInfo("y", np.dtype("f4"), ("n", "m", 3))]
    assert source.operators == {"Add": 1}


def test_there_are_no_signatures():
    with pytest.raises(FerruleError, match="no signatures"):
        ferrule.load(body("y = Relu(x)").SerializeToString(), signature="serve")


@pytest.mark.parametrize("first", ["Gelu", "com.microsoft.Gelu"], ids=["inferred", "imported"])
def test_cuts(engine, first):
    data = body(f"a = {first}(x) b = Neg(a) y = local.Unknown(b)").SerializeToString()
    model = ferrule.load(data, engine=engine, inputs=["a"], outputs=["b"])
    assert [(x.name, x.dtype, x.shape) for x in model.inputs] == [("a", np.float32, (2,))]
    assert model.run({"a": f32(1, -2)})["b"].tolist() == [-1, 2]


def test_a_cut_that_leaves_out_an_input():
    model = body("a = Neg(x) [sum] y = Add(a, x)")
    with pytest.raises(FerruleError, match="'sum' reads 'x', which is not among the inputs"):
        run(model, {"a": f32(1, 2)}, inputs=["a"])


def test_a_cut_at_an_unknown_name():
    with pytest.raises(FerruleError, match="no tensor named 'z'"):
        run(body("y = Neg(x)"), {}, inputs=["x", "z"])


def test_an_input_may_decide_a_shape(engine):
    text = "g (float[6] x, int64[2] shape) => (float[?,?] y) { y = Reshape(x, shape) }"
    model = ferrule.load(parse(text).SerializeToString(), engine=engine)
    for shape in [(2, 3), (6, 1)]:
        assert model.run({"x": noise(6), "shape": np.array(shape)})["y"].shape == shape


def with_side_file(folder, weights):
    path = folder / "model.onnx"
    (folder / "weights.bin").unlink(missing_ok=True)
    options = {"location": "weights.bin", "size_threshold": 0}
    model = body("a = Add(x, v) y = Mul(a, w)", v=f32(1, 1), w=weights)
    onnx.save(model, path, save_as_external_data=True, **options)
    return path


def test_side_files_are_read_and_hashed(engine, tmp_path):
    digests = set()
    for weights in [f32(2, 3), f32(4, 5)]:
        path = with_side_file(tmp_path, weights)
        assert run(path, {"x": f32(0, 0)}, engine)[0].tolist() == weights.tolist()
        digests.add(ferrule.load(path).network.side_digest)
    assert len(digests) == 2


def test_side_files_that_cannot_be_read(tmp_path):
    path = with_side_file(tmp_path, f32(2, 3))
    with pytest.raises(FerruleError, match="load the model by its path"):
        ferrule.load(path.read_bytes())
    (tmp_path / "weights.bin").write_bytes(bytes(12))
    with pytest.raises(FerruleError, match=r"tensor 'w'.*cut short"):
        ferrule.load(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(FerruleError, match=r"'weights\.bin': it is missing"):
        ferrule.load(path)


@pytest.mark.parametrize("absolute", [False, True])
def test_side_files_outside_the_folder(tmp_path, absolute):
    model = onnx.load(with_side_file(tmp_path, f32(2, 3)), load_external_data=False)
    location = str(tmp_path / "weights.bin") if absolute else "../weights.bin"
    model.graph.initializer[0].external_data[0].value = location
    (path := tmp_path / "inner" / "model.onnx").parent.mkdir()
    path.write_bytes(model.SerializeToString())
    with pytest.raises(FerruleError, match="outside the model's folder"):
        ferrule.load(path)


FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def test_functions_take_attributes_defaults_and_optional_inputs(engine):
    text = f"""g (float[2] x) => (float[2] y) {{
        a = local.Leak(x)
        y = local.Leak<slope=0.25>(a, top)
    }}
    {FUNCTION} Leak <slope: float = 0.5> (x, high) => (y) {{
        leaked = LeakyRelu<alpha: float = @slope>(x)
        y = Clip(leaked, , high)
    }}"""
    (y,) = run(parse(text, top=np.float32(3)), {"x": f32(-8, 8)}, engine)
    assert y.tolist() == [-1, 3]


def test_a_function_that_calls_itself():
    text = f"""g (float[2] x) => (float[2] y) {{ y = local.Again(x) }}
    {FUNCTION} Again (x) => (y) {{ y = local.Again(x) }}"""
    with pytest.raises(FerruleError, match="nest more than 32 deep"):
        read(parse(text))


def test_an_operator_that_the_standard_defines_by_a_body(engine):
    x, cos, sin = noise(1, 2, 5, 4), noise(1, 5, 2), noise(1, 5, 2, seed=1)
    assert_like_peer(*single("RotaryEmbedding", x, cos, sin, opset=23, fed=3), engine)


NETWORK = parse(
    """g (float[1,2,4,4] x) => (float[1,3] y) {
        a = Conv<pads=[1,1,1,1], strides=[1,1]>(x, w)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
        r = Resize<mode="linear">(p, , scales)
        q = QuantizeLinear(r, step)
        d = DequantizeLinear(q, step)
        m = ReduceMean<keepdims=0>(d, axes)
        y = Softmax<axis=1>(m)
    }""",
    w=noise(3, 2, 1, 1),
    scales=f32(1, 1, 2, 2),
    step=np.float32(0.1),
    axes=[2, 3],
).SerializeToString()


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(NETWORK) - 1), st.integers(0, 255)), max_size=3))
def test_damage_gives_an_answer_or_a_clear_error(changes):
    data = bytearray(NETWORK)
    for place, byte in changes:
        data[place] = byte
    try:
        source = formats.read(formats.fetch(bytes(data)), formats.Selection())
        feeds = {x.name: placeholder(x.dtype, (1, 2, 4, 4), x.name) for x in source.inputs}
        Graph(feeds.values(), source.build(feeds)).verify()
    except FerruleError:
        assert data != NETWORK

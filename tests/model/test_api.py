"""What `load` and `Model` promise."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule
from ferrule import FerruleError
from ferrule.variants.interface import Interface
from tests.onnx_format.helpers import noise, parse
from tests.support import compilations

TWO_OUTPUTS = parse(
    "g (float[n, 3] x, int64[1] k) => (float[n, 3] z, float[n, 3] a) {"
    "a = Relu(x) f = Cast<to=1>(k) z = Mul(x, f)}"
).SerializeToString()
FEEDS = {"x": noise(2, 3), "k": np.array([2])}


def wide_product():
    text = "g (float[n, 200] x) => (float[n, 200] y) {h = MatMul(x, w) y = Softmax(h)}"
    return parse(text, w=noise(200, 200)).SerializeToString()


def test_it_describes_its_inputs_and_outputs(engine):
    model = ferrule.load(TWO_OUTPUTS, engine=engine)
    assert model.inputs[0] == ferrule.TensorInfo("x", np.dtype("float32"), ("n", 3), None)
    assert [info.name for info in model.outputs] == list(model.run(FEEDS)) == ["z", "a"]


def test_outputs_belong_to_the_caller(engine):
    text = "g (float[3] x) => (float[3] y, float[3] c) {y = Identity(x) c = Identity(w)}"
    model, x = (
        ferrule.load(parse(text, w=noise(3)).SerializeToString(), engine=engine),
        noise(3) + 1,
    )
    first = model.run({"x": x})
    model.run({"x": x * 2})
    assert_array_equal(first["y"], x)
    first["y"][:] = first["c"][:] = 0
    assert_array_equal(x, noise(3) + 1)
    assert_array_equal(model.run({"x": x})["c"], noise(3))


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    ],
    ids=["fortran", "strided", "reversed", "big-endian", "read-only and unaligned"],
)
def test_any_layout_gives_the_same_answer(engine, disguise):
    model = ferrule.load(TWO_OUTPUTS, engine=engine)
    model.run(FEEDS)
    assert_array_equal(model.run(FEEDS | {"x": disguise(FEEDS["x"])})["z"], FEEDS["x"] * 2)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": FEEDS["x"]}, r"missing input 'k': expected int64 \[1\]"),
        (FEEDS | {"y": 0}, "unknown input 'y': expected 'x', 'k'"),
        (FEEDS | {"x": np.zeros((2, 3))}, "'x': expected dtype float32, got float64"),
        (FEEDS | {"x": noise(3)}, r"'x': expected rank 2, \[n, 3\], got rank 1"),
        (FEEDS | {"x": noise(2, 4)}, r"'x': expected shape \[n, 3\], got \[2, 4\]"),
        (FEEDS | {"x": [[1], [2, 3]]}, "'x': expected an array"),
        (FEEDS["x"], "expected a dict"),
    ],
)
def test_a_wrong_call_says_what_was_expected(engine, feeds, message):
    model = ferrule.load(TWO_OUTPUTS, engine=engine)
    model.run(FEEDS)
    with pytest.raises(FerruleError, match=message):
        model.run(feeds)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "fast"}, "unknown engine 'fast'"),
        ({"threads": 0}, "threads must be"),
        ({"target": "z80"}, "unknown target 'z80'"),
        ({"outputs": [1]}, "list of tensor names"),
        ({"cache": True}, "cache must be a folder or False"),
        ({"compile": 0}, "compile must be True or False"),
        ({"shapes": {"x": (-1, 3)}}, "shapes must map inputs"),
        ({"shapes": {"y": (1, 3)}}, "unknown input 'y'"),
        ({"shapes": {"x": (1, 4)}}, r"input 'x' is \[n, 3\], not \[1, 4\]"),
        ({"shapes": {"x": (1,)}}, r"input 'x' is \[n, 3\], not \[1\]"),
        ({"source": "no/such.onnx"}, "no/such.onnx: cannot read"),
        ({"source": 3}, "not int"),
        ({"source": "hf://owner"}, "owner/repo/path"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(FerruleError, match=message):
        ferrule.load(**{"source": TWO_OUTPUTS} | options)


def test_the_first_call_compiles_for_every_size():
    model, reference = (ferrule.load(wide_product(), engine=e) for e in ("native", "reference"))
    counts = []
    for rows in (5, 5, 9, 1, 33, 5, 700):
        feeds = {"x": noise(rows, 200) / 8}
        with compilations() as seen:
            result = model.run(feeds)["y"]
        counts.append(len(seen))
        np.testing.assert_allclose(result, reference.run(feeds)["y"], rtol=1e-4)
    assert counts == [1, 0, 0, 1, 0, 0, 0]  # a small model has a variant for a batch of one
    assert model.run({"x": noise(0, 200)})["y"].shape == (0, 200)


def test_shapes_pins_some_sizes(engine):
    text = "g (float[b, n] x, float[b, n] m) => (float[b, n] y) {y = Add(x, m)}"
    model = ferrule.load(parse(text).SerializeToString(), engine=engine, shapes={"x": (2, None)})
    assert model.inputs[0].shape == pickle.loads(pickle.dumps(model)).inputs[0].shape == (2, "n")
    with compilations() as seen:
        for x in (noise(2, 5), noise(2, 9)):
            assert_array_equal(model.run({"x": x, "m": x})["y"], x + x)
    assert len(seen) == (engine == "native")
    with pytest.raises(FerruleError, match=r"expected shape \[2, n\], got \[3, 5\]"):
        model.run({"x": noise(3, 5), "m": noise(3, 5)})
    if engine == "native":
        assert model._engine._executables[0].program.pattern.shapes == [[2, "n"], [2, "n"]]


def test_an_input_may_decide_a_shape(engine):
    text = "g (float[12] x, int64[2] shape) => (float[a, b] y) {y = Reshape(x, shape)}"
    model, shape = ferrule.load(parse(text).SerializeToString(), engine=engine), np.zeros(2, int)
    for wanted in [(3, 4), (2, 6), (3, 4)]:
        shape[:] = wanted
        assert_array_equal(
            model.run({"x": noise(12), "shape": shape})["y"], noise(12).reshape(wanted)
        )


def test_inputs_like_the_last_are_not_checked_again(monkeypatch):
    """An unpickled array has a dtype object of its own."""
    text = "g (float[2] x) => (float[2] y) {y = Neg(x)}"
    model, feeds = ferrule.load(parse(text).SerializeToString()), {"x": np.float32([1, 2])}
    for _ in range(2):
        model.run(feeds)
    monkeypatch.delattr(Interface, "check")
    assert model.run(pickle.loads(pickle.dumps(feeds)))["y"].tolist() == [-1, -2]


def test_the_memory_of_attention_grows_with_the_length_and_not_its_square():
    text = """g (float[2, n, 8] x) => (float[2, n, 8] y) {
        k = Transpose<perm=[0, 2, 1]>(x) s = MatMul(x, k) p = Softmax(s) y = MatMul(p, x)}"""
    data = parse(text).SerializeToString()
    model, arenas = ferrule.load(data), []
    for x in (noise(2, n, 8) for n in (5, 128, 1280, 1)):
        expected = ferrule.load(data, engine="reference").run({"x": x})["y"]
        np.testing.assert_allclose(model.run({"x": x})["y"], expected, atol=1e-4)
        arenas.append(model.plan({"x": x}).arena_bytes)
    assert arenas[2] <= 10 * arenas[1]

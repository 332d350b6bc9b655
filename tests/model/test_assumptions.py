"""What holds for the call that a variant was compiled for need not hold for the next."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule
from ferrule import FerruleError
from ferrule.ops.ordering import Accumulate
from tests.onnx_format.helpers import noise, parse
from tests.support import compilations


def load(text, engine="native", **constants):
    return ferrule.load(parse(text, **constants).SerializeToString(), engine=engine)


@pytest.mark.parametrize("size", [2.0**41, 2.0**61, 2.0**62])
def test_a_measured_size_past_the_limit_is_refused(engine, size):
    text = """g (float[1] x) => (float y) {
        n = Cast<to=7>(x) c = Expand(x, n) d = CumSum(c, zero) y = ReduceSum<keepdims=0>(d)}"""
    model = load(text, engine, zero=np.array(0))
    assert model.run({"x": np.float32([5])})["y"] == 75
    with pytest.raises(FerruleError, match="past the limits"):
        model.run({"x": np.float32([size])})


def test_an_input_compiled_in_when_short_is_data_when_long():
    text = "g (int64[n] mask, float[n] x) => (float[k] y) {s = ReduceSum(mask) y = Slice(x, z, s)}"
    model = load(text, z=np.array([0]))

    def check(length, kept):
        mask, x = (np.arange(length) < kept).astype(np.int64), noise(length)
        assert_array_equal(model.run({"mask": mask, "x": x})["y"], x[:kept])

    check(8, 3)
    check(8, 4)
    check(100, 30)
    with compilations() as seen:
        check(100, 40)
        check(2000, 50)
        check(8, 3)
    assert not seen


@pytest.mark.parametrize(
    "term",
    [
        "v = Gather(x, i)",
        "v = GatherElements(x, i)",
        "t = ScatterElements(x, i, a) v = ReduceSum(t)",
    ],
)
def test_a_loop_that_takes_no_turn_cannot_fail(engine, term):
    text = f"""g (int64 n, int64[1] i, float[3] x, float[1] a) => (float[1] y) {{
        y = Loop(n, yes, a) <body = b (int64 turn, bool c, float[1] s) => (bool d, float[1] r) {{
            d = Identity(c) {term} r = Add(s, v)}}>}}"""
    model = load(text, engine, yes=np.array(True))
    feeds = {"i": np.array([7]), "x": np.float32([1, 0, 0]), "a": np.float32([1])}
    assert model.run(feeds | {"n": np.array(0)})["y"] == 1
    assert model.run(feeds | {"n": np.array(2), "i": np.array([0])})["y"] == 3
    with pytest.raises(FerruleError, match="out of range"):
        model.run(feeds | {"n": np.array(1)})


def test_text_is_the_wrong_dtype():
    model = load("g (float[1] x) => (float[1] y) {y = Relu(x)}")
    with pytest.raises(FerruleError, match="expected dtype float32"):
        model.run({"x": np.array(["1"], np.dtypes.StringDType())})


def test_an_error_gives_sizes_and_not_symbols():
    model = load("g (float[n] x, float[m] y) => (float[n] z) {z = Add(x, y)}")
    model.run({"x": noise(2), "y": noise(2)})
    with pytest.raises(FerruleError, match=r"shapes \[3\] and \[4\] do not"):
        model.run({"x": noise(3), "y": noise(4)})


def test_running_out_of_memory_while_measuring_is_an_error(engine, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(Accumulate, "evaluate", exhausted)
    text = "g (float[n] x) => (int64[1, k] y) {d = CumSum(x, zero) y = NonZero(d)}"
    with pytest.raises(FerruleError, match="not enough memory"):
        load(text, engine, zero=np.array(0)).run({"x": noise(3)})


SHORTENED = {
    "f = Cast<to=1>(n) g = Mul(f, part) h = Floor(g) k = Cast<to=7>(h)": lambda n: n * 3 // 4,
    "k = Div(n, three)": lambda n: n // 3,
    "r = Mod(n, three) k = Sub(n, r)": lambda n: n - n % 3,
}


@pytest.mark.parametrize("nodes", SHORTENED)
def test_arithmetic_on_a_size_serves_every_size(nodes):
    text = f"g (float[n] x) => (float[k] y) {{n = Shape(x) {nodes} y = Slice(x, zero, k)}}"
    model = load(text, zero=np.array([0]), three=np.array([3]), part=np.float32([0.75]))
    with compilations() as seen:
        for x in map(noise, (21, 24, 25, 29, 300, 11)):
            assert_array_equal(model.run({"x": x})["y"], x[: SHORTENED[nodes](len(x))])
    assert len(seen) == 1

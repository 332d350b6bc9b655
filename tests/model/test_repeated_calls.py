"""A call like the last ones takes a shortcut, which must act just as the usual path does."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ferrule
from ferrule import FerruleError
from ferrule.variants.interface import Interface
from tests.model.test_serving import counter
from tests.onnx_format.helpers import parse

TABLE = np.arange(12, dtype="f4").reshape(3, 4)
PICK = "g (float[n, m] x, int64[2] i) => (float[] y) {y = Gather(x, i)}"


def warm(data, feeds):
    model = ferrule.load(data if isinstance(data, bytes) else parse(data).SerializeToString())
    for _ in range(3):
        model.run(feeds)
    with patch.object(Interface, "check", side_effect=AssertionError("it took the usual path")):
        model.run(feeds)
    return model


@pytest.fixture(scope="module")
def picker():
    return ferrule.load(parse(PICK).SerializeToString())


LOOKALIKES = [TABLE, TABLE + 1, TABLE.reshape(4, 3), TABLE[::-1], np.asfortranarray(TABLE)]
LOOKALIKES += [TABLE.astype(">f4"), pickle.loads(pickle.dumps(TABLE)), TABLE.view(np.matrix)]


@given(calls=st.lists(st.tuples(st.sampled_from(LOOKALIKES), st.integers(1, 4)), max_size=6))
def test_any_order_of_lookalikes(picker, calls):
    results = [
        (picker.run({"x": x, "i": np.array([2, 0])})["y"], np.asarray(x)[[2, 0]])
        for x, times in calls
        for _ in range(times)
    ]
    for y, expected in results:  # later calls have not written over earlier results
        np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": TABLE.view("i4")}, "expected dtype float32"),
        ({"x": TABLE[None]}, "expected rank 2"),
        ({"x": None}, "input 'x'"),
        ({"z": TABLE}, "unknown input 'z'"),
        ({"i": np.array([0, 3])}, "out of range"),
    ],
)
def test_mistakes_are_still_named(change, message):
    model = warm(PICK, feeds := {"x": TABLE, "i": np.array([2, 0])})
    with pytest.raises(FerruleError, match=message):
        model.run(feeds | change)
    with pytest.raises(FerruleError, match="unknown input 'z'"):
        model.run({"x": TABLE, "z": feeds["i"]})


def test_contents_that_decide_a_size_are_compared():
    text = "g (float[12] x, int64[2] shape) => (float[] y) {y = Reshape(x, shape)}"
    model = warm(text, feeds := {"x": TABLE.ravel(), "shape": np.array([3, 4])})
    feeds["shape"][:] = 6, 2
    assert model.run(feeds)["y"].shape == (6, 2)


def test_no_reference_leaks():
    model = warm(PICK, feeds := {"x": TABLE.copy(), "i": np.array([2, 0])})
    before = sys.getrefcount(feeds["x"])
    results = [model.run(feeds) for _ in range(100)]
    with pytest.raises(FerruleError):
        model.run(feeds | {"i": 0})
    y = results.pop()["y"]
    fresh = np.empty(1)
    assert (sys.getrefcount(feeds["x"]), sys.getrefcount(y)) == (before, sys.getrefcount(fresh))


def test_state_survives_copies_resets_and_threads():
    data, feeds = counter()
    model = warm(data, feeds)
    *_, state = model.arguments(feeds)
    seen, stored = state.copy(), pickle.dumps(model)
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: model.run(feeds)["y"].item(), range(200))
    assert sorted(counts) == list(range(5, 205))
    assert (state == seen).all() and pickle.loads(stored).run(feeds)["y"].item() == 5
    for _ in range(2):
        model.reset()
        assert [model.run(feeds)["y"].item() for _ in range(5)] == [1, 2, 3, 4, 5]

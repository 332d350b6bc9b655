import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

from ferrule import FerruleError, ops
from tests.control.traced import Traced

SHAPES = arrays.array_shapes(min_dims=1, max_dims=3, min_side=0, max_side=19)
DTYPES = st.sampled_from(["float16", "float32", "float64", "int8", "uint16", "int64"])
SEEDS = st.integers(0, 2**16)


def both(function, *inputs):
    native, reference = (Traced(function, engine, 2)(*inputs) for engine in ("native", "reference"))
    assert_array_equal(native, reference, strict=True)
    return native


def small(seed, shape, dtype):
    return np.random.default_rng(seed).integers(0, 4, shape).astype(dtype)


@settings(max_examples=30)
@given(SHAPES, DTYPES, SEEDS, st.booleans(), st.data())
def test_sorting_is_stable(shape, dtype, seed, descending, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    count = data.draw(st.integers(0, shape[axis]))
    x = small(seed, shape, dtype)
    keys = -x.astype(np.float64) if descending else x
    expected = np.argsort(keys, axis, kind="stable").take(range(count), axis)
    assert_array_equal(both(lambda x: ops.argsort(x, axis, descending, count), x), expected)


def test_nan_sorts_as_the_largest():
    x = np.array([1, np.nan, np.inf, np.nan, -1], np.float32)
    assert both(lambda x: ops.argsort(x), x).tolist() == [4, 0, 2, 1, 3]
    assert both(lambda x: ops.argsort(x, descending=True), x).tolist() == [1, 3, 2, 0, 4]


@settings(max_examples=25)
@given(SHAPES, DTYPES, SEEDS, st.data())
def test_running_sums(shape, dtype, seed, data):
    axis, x = data.draw(st.integers(0, len(shape) - 1)), small(seed, shape, dtype)
    assert_array_equal(both(lambda x: ops.accumulate("add", x, axis), x), x.cumsum(axis))


@settings(max_examples=25)
@given(st.integers(0, 9), st.integers(0, 35), DTYPES, SEEDS, st.sampled_from([None, "add", "max"]))
def test_scatter_applies_updates_in_order(count, width, dtype, seed, function):
    x, updates = small(seed, (4, width), dtype), small(seed + 1, (count, width), dtype)
    indices, expected = small(seed + 2, count, np.int32), x.copy()
    for i, update in zip(indices, updates, strict=True):
        options = {
            None: update,
            "add": expected[i] + update,
            "max": np.maximum(expected[i], update),
        }
        expected[i] = options[function]
    result = both(lambda x, i, u: ops.scatter(x, i, u, function), x, indices, updates)
    assert_array_equal(result, expected)


@pytest.mark.parametrize("index", [-1, 3])
def test_scatter_checks_its_indices(engine, index):
    with pytest.raises(FerruleError, match="out of range"):
        Traced(lambda x, i: ops.scatter(x, i, ops.narrow(x, 0, 0, 1)), engine)([1, 2, 3], [index])


@settings(max_examples=15)
@given(SHAPES, SEEDS)
def test_nonzero(shape, seed):
    x = small(seed, shape, np.float32)
    assert_array_equal(both(lambda x: ops.nonzero(x), x), np.argwhere(x))


def test_only_a_kept_box_suppresses():
    boxes = np.array([[[0, 0, 1, 4], [0, 1, 1, 5], [0, 2, 1, 6], [0, 2, 0, 6]]], np.float32)
    kept = both(lambda b, ok: ops.suppress(b, ok, 0.5, 9), boxes, np.ones((1, 4), bool))
    assert kept.tolist() == [[True, False, True, True]]


@settings(max_examples=10)
@given(st.integers(0, 90), st.integers(0, 60), SEEDS)
def test_suppression_agrees_with_its_reference(count, most, seed):
    rng = np.random.default_rng(seed)
    corners = rng.random((3, count, 2), np.float32)
    boxes = np.concatenate([corners, corners + rng.random(corners.shape, np.float32) / 3], -1)
    kept = both(lambda b, ok: ops.suppress(b, ok, 0.2, most), boxes, rng.random((3, count)) < 0.9)
    assert (kept.sum(-1) <= most).all()

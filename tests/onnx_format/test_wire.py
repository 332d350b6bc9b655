"""Finding a model's large weights in its bytes, without protobuf."""

import tracemalloc

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from ferrule.formats.onnx.wire import LARGE, without_weights
from tests.onnx_format.helpers import noise, parse


def holding(*sizes):
    weights = {f"w{i}": noise(size, dtype=np.uint8, seed=i) for i, size in enumerate(sizes)}
    return parse("g (uint8[n] x) => (uint8[n] y) {y = Add(x, w0)}", **weights)


def restored(data):
    rest, places = without_weights(data)
    model = onnx.load_from_string(rest)
    for tensor in model.graph.initializer:
        if place := places.get(tensor.doc_string):
            tensor.raw_data = data[place.start : place.stop]
            tensor.ClearField("doc_string")
    return model, len(places)


@settings(max_examples=30)
@given(st.lists(st.sampled_from([0, 200, LARGE - 1, LARGE, 2**21]), min_size=1, max_size=4))
def test_only_large_weights_are_left_out(sizes):
    model = holding(*sizes)
    model.doc_string = "x" * LARGE
    assert restored(model.SerializeToString()) == (model, sum(size >= LARGE for size in sizes))


def test_a_graph_in_several_parts():
    """Protobuf merges messages that follow one another."""
    data = holding(LARGE).SerializeToString() + holding(3, LARGE + 1).SerializeToString()
    assert restored(data) == (onnx.load_from_string(data), 2)


def test_listed_numbers_stay():
    model = holding(1)
    model.graph.initializer.add(name="listed", float_data=range(LARGE))
    assert restored(model.SerializeToString()) == (model, 0)


@pytest.mark.parametrize("kept", [LARGE + 1, 2 * LARGE, -1])
def test_a_file_that_is_cut_short(kept):
    with pytest.raises(ferrule.FerruleError, match="damaged or cut short"):
        ferrule.load(holding(2 * LARGE).SerializeToString()[:kept])


def test_weights_of_the_wrong_length():
    (model := holding(LARGE)).graph.initializer[0].dims[0] += 1
    with pytest.raises(ferrule.FerruleError, match="tensor 'w0': its data is damaged"):
        ferrule.load(model.SerializeToString())


def test_a_download_that_left_zeros_takes_no_memory():
    data = holding(LARGE, 2**20).SerializeToString()
    data = data[:LARGE].ljust(len(data), b"\0")
    tracemalloc.start()
    try:
        without_weights(data)
        assert tracemalloc.get_traced_memory()[1] < len(data)
    finally:
        tracemalloc.stop()

"""Random models at changing shapes, beside ONNX Runtime and the reference engine."""

import numpy as np
import onnx
import pytest

import ferrule
from tests.kernels.effort import EFFORT
from tests.onnx_format.helpers import peer
from tests.onnx_format.random_models import random_model

SEEDS = range(max(round(30 * EFFORT), 1))
TOLERANCE = 1e-4  # of an output's largest element, or of 1


def assert_near(actual, expected, judge):
    for a, b in zip(actual, expected, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), judge
        assert abs(a - b).max() <= TOLERANCE * np.max(abs(b), initial=1), judge


@pytest.mark.parametrize("seed", SEEDS)
def test_one_model_serves_every_call(seed):
    data, calls = random_model(seed)
    native, reference = (ferrule.load(data, 2, engine) for engine in ("native", "reference"))
    for i, feeds in enumerate(calls):
        actual = native.run(feeds).values()
        expected = peer(onnx.load_from_string(data), feeds, optimise=False)
        assert_near(actual, expected, f"call {i}, against ONNX Runtime")
        assert_near(actual, reference.run(feeds).values(), f"call {i}, against the reference")


def test_the_seeds_have_recurrent_layers_and_control_flow():
    graphs = (onnx.load_from_string(random_model(seed)[0]).graph for seed in range(30))
    kinds = {node.op_type for graph in graphs for node in graph.node}
    assert kinds >= {"RNN", "GRU", "LSTM", "If", "Loop", "Scan"}

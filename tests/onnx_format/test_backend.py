"""ONNX's standard backend interface."""

import numpy as np
import pytest
from onnx import helper

from ferrule.compat import onnx_backend
from ferrule.errors import FerruleError
from tests.onnx_format.helpers import f32, parse

MODEL = parse("g (float[2] a, float[2] b) => (float[2] d, float[2] n) { d = Sub(a, b) n = Neg(a) }")


def test_inputs_and_outputs_go_by_position_or_by_name():
    prepared = onnx_backend.prepare(MODEL, "CPU", threads=1)
    for inputs in [[f32(5, 7), f32(1, 2)], {"b": f32(1, 2), "a": f32(5, 7)}]:
        results = prepared.run(inputs)
        assert (results[0].tolist(), results["n"].tolist()) == ([4, 5], [-5, -7])
    with pytest.raises(FerruleError, match="expected 2 inputs"):
        prepared.run(f32(5, 7))


def test_one_node_at_any_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert (onnx_backend.run_node(node, [x])[0] == 0.5).all()
    assert (onnx_backend.run_node(node, [x], opset_version=11)[0] == 0.25).all()


def test_what_it_supports():
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CUDA:1")
    assert onnx_backend.is_compatible(MODEL) and not onnx_backend.is_compatible(MODEL, "CUDA")
    assert not onnx_backend.is_compatible(parse("g () => (float[2] y) { y = RandomNormal() }"))

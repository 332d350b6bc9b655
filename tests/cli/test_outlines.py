"""`ferrule inspect` on models that are refused."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.onnx_format.helpers import parse
from tests.tensorflow_format.graphs import FLOAT, Graph, Type
from tests.tflite_format.models import Net, Op, T, fed, serialize


def onnx_model():
    return parse(
        """g (string[n] text, bool c) => (float[n, 2] y) {
            unused = Other(text)
            a = Mystery(text)
            y = If(c) <then_branch = p () => (float[n, 2] p) {p = Mystery(a)},
                       else_branch = q () => (float[n, 2] q) {q = Mish(a)}>
        }"""
    ).SerializeToString()


def tflite_model():
    def as_text(model):
        model.subgraphs[0].tensors[0].type = schema.TensorType.STRING

    a, b, y = T(name="a"), T(name="b"), T(name="y", shape=(1, 2))
    steps = Op("Mystery", [fed([1.0], name="text")], a), Op("Mystery", [a], b), Op("NEG", [b], y)
    return serialize(Net(*steps), edit=as_text)


def tensorflow_model():
    g = Graph()
    body = g.function("f", "x", lambda f, x: [f"{f.Mystery(x)}:y:0"])
    inner = g.PartitionedCall(g.Mystery(g.input("text", "string", [-1])), f=body)
    g.Neg(inner, T=FLOAT, name="y")
    return g.data


@pytest.mark.parametrize("make", [onnx_model, tflite_model, tensorflow_model])
def test_what_is_missing_is_marked(cli, make):
    Path("model").write_bytes(make())
    outcome = cli("inspect", "model")
    assert re.search("unsupported operators: Mystery|type STRING are not supported", outcome.error)
    marked = [line.split()[:2] for line in outcome.out.splitlines() if "not supported" in line]
    assert marked[1:] == [["Mystery", "2"]] and marked[0][0] == "text"
    assert re.search(r"y +float32\[", outcome.out)

    report = json.loads(cli("inspect", "model", "--json").out)
    assert report["missing"] == {"operators": ["Mystery"], "types": ["string"]}
    assert len(report["operators"]) > 1 and report["error"] in outcome.error


def test_an_operator_that_is_missing_for_one_type(cli):
    g = Graph()
    g.Identity(g.input("x", "string"), T=Type("string"), name="y")
    Path("model").write_bytes(g.data)
    report = json.loads(cli("inspect", "model", "--json").out)
    assert report["operators"] == {"Identity on string": 1}
    assert report["missing"]["operators"] == ["Identity on string"]


def test_json_describes_a_model_that_refuses_the_inputs(cli, onnx_file):
    weights = {"w": np.ones((3, 2), np.float32)}
    model = onnx_file({"x": ("float32", [1, "n"])}, ("MatMul", "x", "w", "y"), constants=weights)
    outcome = cli("inspect", model, "--json")
    report = json.loads(outcome.out)
    assert report["operators"] == {"MatMul": 1} and "--shape" in report["error"] and outcome.error


def test_a_file_that_is_no_model_has_no_outline(cli):
    Path("model").write_bytes(b'{"a": 1}')
    outcome = cli("inspect", "model")
    assert "this is JSON" in outcome.error and not outcome.out

"""`ferrule convert`."""

from pathlib import Path

import numpy as np
import pytest

from tests.convert.peer import session
from tests.convert.test_quantized import halved_then_magnified
from tests.onnx_format.helpers import noise, parse


@pytest.fixture
def convert(cli):
    model = parse(
        "m (float[n, k] x) => (float[n, 2] y) { p = MatMul(x, w) y = Tanh(p) }", w=noise(3, 2)
    )
    Path("in.onnx").write_bytes(model.SerializeToString())
    return lambda line: cli("convert", "in.onnx", *line.split())


def test_it_writes_the_file_and_says_what_it_fixed(convert):
    text = convert("-o out.onnx --shape 2,3").out
    assert all(part in text for part in ("Wrote out.onnx", "float32[n,3]", "x.shape[1]", "Error"))
    (y,) = session(Path("out.onnx").read_bytes()).run(["y"], {"x": noise(7, 3)})
    assert y.shape == (7, 2)


def test_json_for_a_fixed_cut(convert):
    report = convert("-o out.onnx --shape 2,3 --fixed --to p --json").json
    assert (report["outputs"][0]["name"], report["outputs"][0]["shape"]) == ("p", [2, 2])
    assert report["operators"] == {"MatMul": 1}
    assert report["errors"] == [{"output": "p", "largest": 0, "relative": 0}]


def test_it_says_why_a_quantized_model_is_not_qdq(cli):
    data, feeds = halved_then_magnified(9, "stored")
    Path("in.tflite").write_bytes(data)
    np.savez("x.npz", **feeds)
    line = "convert", "in.tflite", "x.npz", "-o", "out.onnx"
    assert "As QDQ, the output 't4' is off by 9 steps" in cli(*line).out
    report = cli(*line, "--json").json
    assert "9 steps" in report["not_qdq"] and report["errors"][0]["largest"] == 0


def test_a_failure_leaves_the_old_file(convert):
    Path("out.onnx").write_text("old")
    assert "Set them with --shape" in convert("-o out.onnx").error
    assert Path("out.onnx").read_text() == "old"
    assert "cannot write" in convert("-o missing/out.onnx --shape 2,3").error

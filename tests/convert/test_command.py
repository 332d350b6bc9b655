"""`ferrule convert`."""

import json

import pytest
import typer
from typer.testing import CliRunner

from ferrule import FerruleError
from ferrule.cli.convert import convert
from tests.convert.peer import session
from tests.onnx_format.helpers import noise, parse

app = typer.Typer()
app.command()(convert)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse(
        "m (float[n, k] x) => (float[n, 2] y) { p = MatMul(x, w) y = Tanh(p) }", w=noise(3, 2)
    )
    (tmp_path / "in.onnx").write_bytes(model.SerializeToString())
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


def test_it_writes_the_file_and_says_what_it_fixed(command, tmp_path):
    text = command("in.onnx -o out.onnx --shape 2,3")
    assert all(part in text for part in ("Wrote out.onnx", "float32[n,3]", "x.shape[1]", "Error"))
    (y,) = session((tmp_path / "out.onnx").read_bytes()).run(["y"], {"x": noise(7, 3)})
    assert y.shape == (7, 2)


def test_json_for_a_fixed_cut(command):
    report = json.loads(command("in.onnx -o out.onnx --shape 2,3 --fixed --to p --json"))
    assert (report["outputs"][0]["name"], report["outputs"][0]["shape"]) == ("p", [2, 2])
    assert report["operators"] == {"MatMul": 1}
    assert report["errors"] == [{"output": "p", "largest": 0, "relative": 0}]


def test_a_failure_leaves_the_old_file(command, tmp_path):
    (tmp_path / "out.onnx").write_text("old")
    with pytest.raises(FerruleError, match="Set them with --shape"):
        command("in.onnx -o out.onnx")
    assert (tmp_path / "out.onnx").read_text() == "old"
    with pytest.raises(FerruleError, match="cannot write"):
        command("in.onnx -o missing/out.onnx --shape 2,3")

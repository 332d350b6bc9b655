"""`ferrule check` passes sound models, and finds and names planted faults."""

import json
import runpy
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from ferrule import ops
from ferrule.compiler import arena
from ferrule.graph import apply
from tests.support import corpus
from tests.validate import faults

EXAMPLE = Path(__file__).parents[2] / "examples/operators/with_kernel.py"


def failure(cli, *arguments):
    status, out, err = cli("check", *arguments, "--json")
    assert status == 1 and not err
    return json.loads(out)


def replayed(monkeypatch, *arguments):
    """The exit status of the saved reproducer, run here, where the fault is planted."""
    monkeypatch.setattr(sys, "argv", ["fault.zip", *map(str, arguments)])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(Path("fault.zip").absolute()), run_name="__main__")
    return int(stop.value.code)


def test_a_sound_model_passes(cli, network):
    report = cli("check", network, "--json", "--reproducer", "fault.zip").json
    assert report["passed"] and not Path("fault.zip").exists()
    assert [step["name"] for step in report["steps"]] == [
        "matmul",
        "matmul+tanh",
        "matmul",
        "softmax",
    ]
    assert all(0 < step["own"] < 1e-6 and 0 < step["of_tolerance"] < 1 for step in report["steps"])
    assert [step["inherited"] > 0 for step in report["steps"]] == [False, True, True, True]


def test_a_wrong_kernel_is_told_from_the_steps_that_inherit_its_error(cli, network, monkeypatch):
    faults.inexact_tanh(monkeypatch)
    report = failure(cli, network)
    assert (report["first_wrong_step"], report["pass"]) == (2, None)
    assert [bool(step["fault"]) for step in report["steps"]] == [False, True, False, False]
    _, wrong, heir, _ = report["steps"]
    assert wrong["own"] == pytest.approx(1e-4, rel=0.05) and wrong["inherited"] < 1e-6
    assert heir["inherited"] == pytest.approx(1e-4, rel=0.05) and heir["own"] < 1e-6
    assert "first wrong step is 2, matmul+tanh, from second, squash" in cli("check", network).out


def test_an_unwritten_row_is_found(cli, network, monkeypatch):
    faults.first_row_unwritten(monkeypatch)
    report = failure(cli, network, "--reproducer", "fault.zip")
    assert report["first_wrong_step"] and " at [0, " in report["findings"][0]
    assert replayed(monkeypatch) == 1


def test_an_integer_may_not_be_one_off(cli, onnx_file, monkeypatch):
    path = onnx_file({"x": ("i8", [4])}, ("Neg", "x", "y"))
    np.save("x.npy", np.full(4, 2**62))
    faults.wrong_function(monkeypatch, "neg", lambda y: y + 1)
    assert "4 of 4 elements" in failure(cli, path, "x.npy")["findings"][0]


def test_a_fault_that_spoils_an_index_is_still_named(cli, onnx_file, monkeypatch):
    inputs = {"x": ("f4", [5]), "i": ("i8", [20])}
    path = onnx_file(inputs, ("Abs", "i", "place"), ("Gather", "x", "place", "y"))
    faults.wrong_function(monkeypatch, "abs", lambda y: y + 9)
    report = failure(cli, path)
    assert report["first_wrong_step"] == 1 and "place" in report["steps"][0]["sources"]


def test_a_steps_reproducer_fails_until_the_kernel_is_mended(cli, network, monkeypatch):
    faults.inexact_tanh(monkeypatch)
    failure(cli, network, "--reproducer", "fault.zip")
    assert replayed(monkeypatch) == 1
    mended = subprocess.run([sys.executable, "fault.zip"], capture_output=True, text=True)
    assert (mended.returncode, mended.stdout) == (0, "The fault is gone.\n"), mended.stderr


def test_a_wrong_pass_is_blamed_at_its_nodes(cli, network, monkeypatch):
    with monkeypatch.context() as patch:
        faults.wrong_beta(patch)
        report = failure(cli, network, "--reproducer", "fault.zip")
        assert replayed(patch) == 1
    assert replayed(monkeypatch) == 0 and report["first_wrong_step"] is None
    assert (report["pass"]["name"], report["pass"]["sources"]) == ("fold_beta", ["scale", "scores"])


def test_a_pass_that_breaks_the_graph_is_blamed(cli, network, monkeypatch):
    def rule(node, inputs):
        return ops.narrow(inputs[0], 1, 0, 3) if node.op.name == "tanh" else None

    faults.after_pass(monkeypatch, "expand_power", rule)
    culprit = failure(cli, network)["pass"]
    assert culprit["name"] == "expand_power" and "squash" in culprit["sources"]


def test_tensors_that_overlap_are_blamed_on_the_schedule(cli, onnx_file, monkeypatch):
    products = [("MatMul", "x", "x", "a"), ("MatMul", "y", "y", "b"), ("MatMul", "a", "b", "c")]
    path = onnx_file(dict.fromkeys("xy", ("f4", [4, 4])), *products)
    monkeypatch.setattr(arena, "_conflicts", lambda lives: {buffer: [] for buffer in lives})
    report = failure(cli, path)
    assert report["pass"]["name"] == "schedule" and report["first_wrong_step"] is None


@pytest.fixture
def quantizer(onnx_file):
    """Quotients that lie within a rounding of a tie."""
    np.save("x.npy", ((np.arange(250) + 0.5) * 0.3).astype("f4"))
    node = "QuantizeLinear", "x", "scale", "zero", "stored"
    constants = {"scale": np.float32(0.3), "zero": np.uint8(0)}
    return onnx_file({"x": ("f4", [250])}, node, constants=constants)


def test_a_pass_is_not_blamed_for_flipping_a_rounding(cli, quantizer, monkeypatch):
    def reciprocal(node, inputs):
        return inputs[0] * (1 / inputs[1]) if node.op.name == "div" else None

    faults.after_pass(monkeypatch, "expand_power", reciprocal)
    report = cli("check", quantizer, "x.npy", "--json").json
    assert report["passed"] and report["outputs"][0]["differing"] > 0


def test_a_pass_is_blamed_for_an_integer_after_a_rounding(cli, quantizer, monkeypatch):
    def rule(node, inputs):
        return apply(node.op, *inputs) ^ 1 if node.output.dtype == np.uint8 else None

    faults.after_pass(monkeypatch, "simplify_rescales", rule)
    assert failure(cli, quantizer, "x.npy")["pass"]["name"] == "simplify_rescales"


def test_a_custom_kernel_is_held_to_its_reference(cli, onnx_file, monkeypatch):
    path = onnx_file({"x": ("f4", [3, 30])}, ("MedianOfThree", "x", "y"))
    right = EXAMPLE.read_text().replace("example:", "")
    Path("right.py").write_text(right)
    Path("wrong.py").write_text(right.replace("b), c)", "b), a)"))
    assert cli("check", path, "--operators", "right.py").status == 0
    report = failure(cli, path, "--operators", "wrong.py", "--reproducer", "fault.zip")
    assert "1, MedianOfThree, from y" in report["findings"][0]
    assert (replayed(monkeypatch, "wrong.py"), replayed(monkeypatch, "right.py")) == (1, 0)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_in_the_page_and_the_terminal(cli, onnx_file, monkeypatch):
    name = '"><script src=x>\x1b[2J&amp;'
    path = onnx_file({f"{name}x": ("f4", [9])}, ("Tanh", f"{name}x", name))
    faults.inexact_tanh(monkeypatch)
    status, out, _ = cli("check", path, "--html", "report.html")
    page = Page(Path("report.html").read_text())
    assert status == 1 and "\x1b" not in out and f"from {name}" in page.text
    assert not any(tag == "script" or {"src", "href"} & found.keys() for tag, found in page.tags)
    assert [found["class"] for tag, found in page.tags if tag == "circle"] == ["own", "past"]


def test_against_onnxruntime(cli, network, monkeypatch):
    def error():
        report = json.loads(cli("check", network, "--against", "onnxruntime", "--json").out)
        return report["peer"]["outputs"][0]["error"]

    assert error() < 1e-6
    monkeypatch.setenv("FERRULE_CACHE_DIR", "elsewhere")
    faults.wrong_beta(monkeypatch, 1.1)
    assert error() > 1e-2


@pytest.mark.parametrize("options", [[], ["--signature", "serving_default"]])
def test_against_litert(cli, options):
    path = corpus() / "tflite/tflm_hello_world_int8.tflite"
    report = cli("check", path, "--against", "litert", "--json", *options).json
    assert [(y["differing"], y["size"]) for y in report["peer"]["outputs"]] == [(0, 1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--against", "torch"], "unknown peer 'torch': choose from onnxruntime, litert"),
        (["--against", "litert"], "litert runs tflite models, and this is onnx"),
        (["--against", "onnxruntime", "--to", "first"], "runs whole models"),
    ],
)
def test_peers_that_cannot_run(cli, network, options, message):
    assert message in cli("check", network, *options).error


def test_a_peer_that_is_not_installed(cli, network, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    error = cli("check", network, "--against", "onnxruntime").error
    assert "onnxruntime is not installed: pip install onnxruntime" in error


def test_the_page_folds_a_long_name_which_stays_text(cli, onnx_file, tmp_path):
    path = onnx_file({"x": ("f4", [2])}, ("Neg", "x", "<i>" * 30))
    assert cli("check", path, "--html", "report.html").status == 0
    page = (tmp_path / "report.html").read_text()
    assert f"</summary>{'&lt;i&gt;' * 30}</details>" in page and "<i>" not in page

"""`ferrule profile`, and the code listings of `ferrule inspect`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

QUICK = "--seconds", "0", "--threads", "1"
ODD_NAME = "\x1b[31m[bold]\n"


@pytest.fixture
def layers(onnx_file):
    """Two steps: a product with its activation, and another product."""
    weights = {"v": np.ones((16, 32), np.float32), "w": np.ones((32, 8), np.float32)}
    nodes = ("MatMul", "x", "v", ODD_NAME), ("Relu", ODD_NAME, "h"), ("MatMul", "h", "w", "y")
    return onnx_file({"x": ("float32", [5, 16])}, *nodes, constants=weights)


def test_the_figures_agree_with_each_other_and_with_inspect(cli, layers):
    report = cli("profile", layers, *QUICK, "--json").json
    steps, peaks = report["steps"], report["peaks"]
    planned = cli("inspect", layers, "--json").json["plan"]["steps"]
    for key in ("name", "output", "sources"):
        assert [step[key] for step in steps] == [step[key] for step in planned]
    assert [step["operations"] for step in steps] == [2 * 5 * 16 * 32, 2 * 5 * 32 * 8]
    assert sum(step["share"] for step in steps) == pytest.approx(1)
    assert sum(step["ms"] for step in steps) == pytest.approx(report["steps_ms"])
    assert report["runs"] == 3 and min(peaks.values()) > 0
    for step in steps:
        assert step["gflops"] * step["ms"] * 1e6 == pytest.approx(step["operations"])
        assert step["gbps"] * step["ms"] * 1e6 == pytest.approx(step["bytes"])
        assert step["of_arithmetic_peak"] * peaks["float_gflops"] == pytest.approx(step["gflops"])
        assert step["of_memory_peak"] * peaks["memory_gbps"] == pytest.approx(step["gbps"])


def test_the_table_shows_names_as_text(cli, layers):
    out = cli("profile", layers, *QUICK).out
    assert "\x1b" not in out and r"\x1b[31m[bold]\n" in out
    assert all(word in out for word in ("GFLOP/s", "GB/s", "float32[5,8]", "Winograd"))


def test_the_trace_has_the_steps_of_the_report(cli, layers):
    steps = cli("profile", layers, *QUICK, "--json", "--trace", "trace.json").json["steps"]
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["dur"] / 1e3 for event in events] == pytest.approx([x["ms"] for x in steps])
    assert {event["ph"] for event in events} == {"X"}
    assert ODD_NAME in events[0]["args"]["sources"]


@pytest.mark.parametrize("path", [".", "missing/trace.json"])
def test_a_trace_that_cannot_be_written_is_named(cli, layers, path):
    assert f"cannot write {Path(path)}" in cli("profile", layers, *QUICK, "--trace", path).error


def test_a_model_with_no_steps_has_an_empty_profile(cli, negate):
    assert cli("profile", negate(0), *QUICK, "--json").json["steps"] == []
    assert cli("profile", negate(0), *QUICK).status == 0


def test_a_fault_while_running_names_the_file(cli, onnx_file):
    table = {"table": np.ones((2, 4), np.float32)}
    model = onnx_file({"ids": ("int64", [3])}, ("Gather", "table", "ids", "y"), constants=table)
    assert "model.onnx" in cli("profile", model, "ids=9", *QUICK).error


@pytest.mark.parametrize("command", ["bench", "profile"])
def test_the_time_must_be_finite(cli, layers, command):
    assert "finite" in cli(command, layers, "--seconds", "inf").error


def test_a_steps_assembly_is_that_of_its_ir(cli, layers):
    first, second = (cli("inspect", layers, "--ir", step).out for step in (1, 2))
    name = re.search(r"define i64 @(\w+)", first)[1]
    assert name not in second and "bold" not in first
    assert f"{name}:" in cli("inspect", layers, "--assembly", 1).out
    assert cli("inspect", layers, "--ir", 1, "--json").json == {"step": 1, "ir": first.rstrip()}


def test_a_listing_needs_one_step_that_exists(cli, layers):
    assert "no step 3: the model has 2" in cli("inspect", layers, "--assembly", 3).error
    assert "not both" in cli("inspect", layers, "--ir", 1, "--assembly", 1).error
    assert cli("inspect", layers, "--ir", 0).status == 2

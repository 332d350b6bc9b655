"""`ferrule selftest` and `ferrule.testing` can fail, and say how."""

import json
import runpy
import time
from pathlib import Path

import pytest

from ferrule import ops
from ferrule.testing import runner
from ferrule.testing.runner import Case
from tests.support import needs_fork
from tests.validate import faults

EXAMPLE = Path(__file__).parents[2] / "examples/operators/with_kernel.py"
MANUAL = Path(__file__).parents[2] / "docs/validation.md"
PRODUCT = Case("product", lambda t: [ops.matmul(t.input("f4", [3, 5]), t.input("f4", [5, 7]))], 1)


def test_a_sound_kernel_passes_and_states_its_tolerance(cli):
    report = cli("selftest", "log_softmax", "--effort", 0.15, "--json").json
    ((name, passed, tolerances),) = [
        (c["name"], c["passed"], c["tolerances"]) for c in report["cases"]
    ]
    assert report["passed"] and (name, passed) == ("log_softmax", 3)
    assert tolerances and tolerances.items() <= {"float16": 1, "float32": 8, "float64": 8}.items()


def test_a_wrong_value_is_named(cli, monkeypatch):
    faults.inexact_tanh(monkeypatch)
    status, out, _ = cli("selftest", "TANH")
    assert status == 1
    assert "tanh: output 0 is wrong in" in out and "target host" in out and "0 of 1 cases" in out


@needs_fork
@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (lambda p: faults.stray_write(p, lambda size: size), "wrote past the end of output 0"),
        (lambda p: faults.stray_write(p, lambda size: -1), "crashed with SIGSEGV"),
        (faults.first_row_unwritten, r"output 0 unwritten in 7 of 21 elements, first at \[0, 0\]"),
    ],
)
def test_faults_of_memory_are_named(monkeypatch, plant, message):
    PRODUCT.verify()
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=f"product: .*{message}"):
        PRODUCT.verify()


@needs_fork
def test_the_workspace_is_guarded(monkeypatch):
    def overrun(k, out):
        k.scratch("i4", 16)[200] = k.constant(1, "i4", 1)

    faults.wrong_product(monkeypatch, overrun)
    assert PRODUCT.run().fault == "it wrote past the end of the workspace"


@needs_fork
def test_a_crash_fails_only_its_own_case(cli, monkeypatch):
    faults.wrong_function(monkeypatch, "log1p", lambda y: (y.f.call_c("abort"), y)[1])
    status, out, _ = cli("selftest", "softmax", "--effort", 0.1, "--json")
    found = {case["name"]: case["fault"] for case in json.loads(out)["cases"]}
    assert status == 1 and (found["softmax"], found["log_softmax"]) == (None, "it crashed: Aborted")


@needs_fork
def test_an_endless_example_is_stopped(monkeypatch):
    monkeypatch.setattr(runner, "PATIENCE", 0.05)
    assert "did not finish" in Case("endless", lambda t: time.sleep(600), 1).run().fault


def test_a_wrong_pass_fails_the_cases_that_it_touches(monkeypatch):
    faults.wrong_beta(monkeypatch)
    case = Case("scaled", lambda t: [ops.softmax(t.input("f4", [9]) * 2)], 1)
    assert "output 0 is wrong" in case.run().fault


def users_file(folder, kernel):
    """The example's operator, with the manual's case for it."""
    case = MANUAL.read_text().split("```python\n")[1].split("```")[0]
    (path := folder / "mine.py").write_text(f"{kernel}\n{case}")
    return path


def test_the_manuals_case_judges_a_custom_kernel(cli, tmp_path):
    path = users_file(tmp_path, EXAMPLE.read_text())
    report = cli("selftest", "median_of_three", "--operators", path, "--effort", 0.2, "--json").json
    assert [case["passed"] for case in report["cases"]] == [10]


@needs_fork
def test_a_custom_kernel_that_reads_too_far_is_caught(tmp_path):
    too_far = EXAMPLE.read_text().replace("start + i)", "start + i + 1)")
    with pytest.raises(AssertionError, match="median_of_three: "):
        runpy.run_path(str(users_file(tmp_path, too_far)))["median_of_three"].verify()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing"], "no case is named after 'nothing': choose from abs, "),
        (["--effort", "nan"], "--effort must be from 0"),
        (["--target", "z80"], "unknown target"),
    ],
)
def test_bad_options(cli, arguments, message):
    assert message in cli("selftest", *arguments).error

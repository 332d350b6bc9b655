"""Ferrule works once installed, away from its checkout, with only the packages that it declares."""

import json
import shutil
import subprocess
import sys

import pytest

from benchmarks.models import CHECKOUT
from tests.support import unavailable


def call(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT)
    (path,) = folder.glob("ferrule-*.whl")
    return path


def git_url(folder):
    """This installs the last commit, not the work tree."""
    if not (shutil.which("git") and (CHECKOUT / ".git").exists()):
        unavailable("this is not a Git checkout")
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_an_installed_ferrule_benchmarks_models(requirement, corpus, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))
    programs = tmp_path / "venv/bin"
    call(sys.executable, "-m", "venv", programs.parent)
    call(programs / "pip", "install", "--no-compile", requirement(tmp_path), cwd=tmp_path)
    where = call(programs / "python", "-c", "import ferrule; print(ferrule.__file__)", cwd=tmp_path)
    assert where.startswith(str(programs.parent))

    for model in ("onnx/mnist-8.onnx", "tflite/mlperf_pretrainedResnet.tflite"):
        command = programs / "ferrule", "bench", corpus / model, "--seconds", "0", "--json"
        report = json.loads(call(*command, cwd=tmp_path))
        assert report["engine"] == "native" and report["median_ms"] > 0

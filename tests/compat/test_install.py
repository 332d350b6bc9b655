"""`install()` puts each stand-in under the names that libraries import."""

import subprocess
import sys

import pytest

from tests.compat.environments import ENGINES, without
from tests.onnx_format.helpers import noise, parse

INSTALL = """
from ferrule.compat import litert, onnxruntime as standin
standin.install()
litert.install()
"""


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A Python with neither real engine."""
    return without(ENGINES, tmp_path_factory.mktemp("bare")).path("scripts") / "python"


@pytest.fixture
def run(tmp_path):
    """A hook lasts as long as its process, so each script gets its own."""

    def call(script, python=sys.executable, warnings="error::UserWarning"):
        (tmp_path / "script.py").write_text(script)
        command = [python, "-W", warnings, "script.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done

    return call


NAMES = """
standin.install()
import os, sys
from importlib.metadata import distributions, version
from importlib.util import find_spec

import onnxruntime as ort
import tflite_runtime.interpreter as tflite
from ai_edge_litert import __version__, interpreter
from onnxruntime.capi import _pybind_state as C
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import *

assert os.path.samefile(sys.path[0], ".")
assert ort is standin and interpreter is tflite is litert
assert ort.capi.onnxruntime_pybind11_state.NoSuchFile is NoSuchFile is standin.errors.NoSuchFile
assert InferenceSession is ort.InferenceSession and C.get_available_providers()
assert ort.__spec__.name == ort.__name__
assert find_spec("onnxruntime") and find_spec("tflite_runtime")
assert not find_spec("onnxruntime.training") and not find_spec("ai_edge_litert.compiled_model")
assert version("onnxruntime") == ort.__version__ and version("ai-edge-litert") == __version__
assert version("tflite_runtime") and "tflite-runtime" not in [x.name for x in distributions()]
files = [str(getattr(x, "__file__", "")) for x in list(sys.modules.values())]
assert not [x for x in files if "pybind11" in x or "pywrap" in x]
print(hasattr(ort, "datasets"), bool(find_spec("ai_edge_litert.schema_py_generated")))
"""


def test_the_names_with_and_without_the_real_packages(run, bare):
    assert run(INSTALL + NAMES).stdout == "True True\n"
    assert run(INSTALL + NAMES, bare).stdout == "False False\n"


TOOLS = """
import numpy, onnx, onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.transformers.onnx_model import OnnxModel

class Reader(list):
    def get_next(self):
        return self.pop() if self else None

x = numpy.linspace(-1, 3, 64, dtype="f4").reshape(2, 32)
quantization.quantize_static("m.onnx", "static.onnx", Reader([{"x": x}]))
(blocks := MatMulBnb4Quantizer(onnx.load("m.onnx"), 1, 32)).process()
for model in onnx.load("static.onnx"), blocks.model.model:
    weights = map(onnx.numpy_helper.to_array, OnnxModel(model).model.graph.initializer)
    print([x.op_type for x in model.graph.node], [f"{w.sum():.4g}" for w in weights])
print(ort.InferenceSession.__module__.split(".")[0])
"""


def test_the_real_tools_quantize_as_they_do_on_their_own_engine(run, tmp_path):
    model = parse("g (float[2,32] x) => (float[2,8] y) {y = MatMul(x, w)}", w=noise(32, 8))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    *ours, engine = run(INSTALL + TOOLS, warnings="default").stdout.splitlines()
    *theirs, peer = run(TOOLS, warnings="default").stdout.splitlines()
    assert (engine, peer) == ("ferrule", "onnxruntime")
    assert ours == theirs and "MatMulBnb4" in ours[1]


WORKERS = """
import multiprocessing

def engines():
    import onnxruntime
    from ai_edge_litert.interpreter import Interpreter
    import tflite_runtime.interpreter
    return onnxruntime.__name__, Interpreter.__module__, tflite_runtime.interpreter.__name__

if __name__ == "__main__":
    exec(%r)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.apply(engines))
"""


def test_spawned_workers_get_the_stand_ins(run):
    names = run(WORKERS % INSTALL).stdout.split()
    assert [name.startswith("ferrule.compat.") for name in names] == [True] * 3


def test_installing_too_late_warns_and_one_engine_leaves_the_other(run):
    script = """
import onnxruntime as real, ferrule.compat.onnxruntime as standin
standin.install()
import onnxruntime.capi._pybind_state, ai_edge_litert.interpreter
assert onnxruntime is standin and onnxruntime.capi._pybind_state.OrtValue is standin.OrtValue
assert ai_edge_litert.interpreter.__name__ == "ai_edge_litert.interpreter"
"""
    assert "onnxruntime is already imported" in run(script, warnings="default").stderr

"""`install()` puts each stand-in under the names that libraries import."""

import importlib.util
import sys

import pytest

from ferrule.compat import litert, onnxruntime

PACKAGES = "onnxruntime", "ai_edge_litert", "tflite_runtime"


@pytest.fixture(autouse=True)
def nothing_imported():
    def take_out():
        names = [name for name in sys.modules if name.split(".")[0] in PACKAGES]
        return {name: sys.modules.pop(name) for name in names}

    real = take_out()
    yield
    take_out()
    sys.modules.update(real)


@pytest.mark.filterwarnings("error")
def test_onnxruntime():
    onnxruntime.install()
    onnxruntime.install()
    import onnxruntime as ort
    from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile

    assert ort is onnxruntime and importlib.util.find_spec("onnxruntime")
    assert ort.capi.onnxruntime_pybind11_state.NoSuchFile is NoSuchFile
    with pytest.raises(NoSuchFile):
        ort.InferenceSession("missing.onnx")
    with pytest.raises(ImportError):
        importlib.import_module("onnxruntime.quantization")


@pytest.mark.filterwarnings("error")
def test_litert():
    litert.install()
    import ai_edge_litert.interpreter
    import tflite_runtime.interpreter as tflite
    from ai_edge_litert import interpreter
    from tflite_runtime.interpreter import Interpreter

    assert ai_edge_litert.interpreter is interpreter is tflite is litert
    assert Interpreter is litert.Interpreter and importlib.util.find_spec("tflite_runtime")


def test_installing_too_late_warns():
    sys.modules["onnxruntime"] = type(sys)("onnxruntime")
    with pytest.warns(UserWarning, match="onnxruntime is already imported"):
        onnxruntime.install()
    assert sys.modules["onnxruntime"] is onnxruntime

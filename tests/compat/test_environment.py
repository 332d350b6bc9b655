"""The options that the stand-ins take from the environment, and their warm starts."""

import numpy as np
import onnxruntime as real
import pytest
from numpy.testing import assert_array_equal

import ferrule.compat.onnxruntime as ort
from ferrule import FerruleError, formats
from ferrule.compat import litert, onnx_backend
from tests.compat.alike import assert_refused
from tests.compat.test_onnxruntime import FEEDS, MODEL, PROTO, described
from tests.model.compiling import entries, in_new_process
from tests.support import compilations
from tests.tflite_format.models import Net, Op, T, fed, serialize

X = FEEDS["x"]
NEGATE = serialize(Net(Op("NEG", [fed(X, name="x", fields={"shapeSignature": [-1, 2]})], T())))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(MODEL)
    (tmp_path / "m.tflite").write_bytes(NEGATE)
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def session(is_file, x=X):
    (y,) = ort.InferenceSession("m.onnx" if is_file else MODEL).run(["y"], FEEDS | {"x": x})
    assert_array_equal(y, x * np.float32([2, 3]))


def interpreter(is_file, x=X):
    it = litert.Interpreter(*["m.tflite"] if is_file else [None, NEGATE])
    it.resize_tensor_input(0, x.shape)
    it.allocate_tensors()
    assert tuple(it.get_output_details()[0]["shape"]) == x.shape
    it.set_tensor(0, x)
    it.invoke()
    assert_array_equal(it.get_tensor(1), -x)


def backend(is_file, x=X):
    assert_array_equal(onnx_backend.run_model(PROTO, FEEDS | {"x": x})[0], x * np.float32([2, 3]))


def compiles(run, *arguments):
    with compilations() as seen:
        run(*arguments)
    return len(seen)


USES = [(session, True), (session, False), (interpreter, True), (interpreter, False)]
USES += [(backend, False)]


@pytest.mark.parametrize(("run", "is_file"), USES)
@pytest.mark.parametrize("choice", ["", "all", "none"])
def test_bytes_are_cached_only_on_request(monkeypatch, folder, run, is_file, choice):
    monkeypatch.setenv("FERRULE_CACHE", choice)
    is_cached = {"": is_file, "all": True, "none": False}[choice]
    assert [compiles(run, is_file), compiles(run, is_file)] == [1, not is_cached]
    assert folder.exists() == is_cached


@pytest.mark.parametrize("run", [session, interpreter, backend])
def test_a_warm_start_needs_neither_the_compiler_nor_the_graph(monkeypatch, run):
    monkeypatch.setenv("FERRULE_CACHE", "all")
    monkeypatch.setenv("FERRULE_COMPILE", "0")
    with pytest.raises(FerruleError, match="compile=False"):
        run(True)
    monkeypatch.setenv("FERRULE_COMPILE", "1")
    run(True)
    monkeypatch.setenv("FERRULE_COMPILE", "0")
    monkeypatch.delattr(formats, "read")
    run(True, np.tile(X, (5, 1)))


@pytest.mark.parametrize("run", [session, interpreter, backend])
def test_shapes_pins_the_inputs_that_a_model_has(monkeypatch, folder, run):
    monkeypatch.setenv("FERRULE_CACHE", "all")
    run(True)
    monkeypatch.setenv("FERRULE_SHAPES", "input_ids=1,?; x=3,?;")
    assert [compiles(run, True), compiles(run, True)] == [1, 0]
    assert len(entries(folder, "program")) == 2


@pytest.mark.parametrize("run", [session, interpreter, backend])
@pytest.mark.parametrize(
    "setting", ["FERRULE_CACHE=off", "FERRULE_COMPILE=no", "FERRULE_SHAPES=x", "FERRULE_SHAPES=x=3"]
)
def test_a_wrong_variable_is_named(monkeypatch, run, setting):
    name, value = setting.split("=", 1)
    monkeypatch.setenv(name, value)
    with pytest.raises(FerruleError, match=name):
        run(True)


def test_an_override_of_a_free_dimension_pins_it():
    def script(package):
        options = package.SessionOptions()
        options.add_free_dimension_override_by_name("N", 2)
        package.InferenceSession(MODEL, options).run(None, FEEDS)

    def kind(package):
        errors = ort.errors if package is ort else real.capi.onnxruntime_pybind11_state
        return errors.InvalidArgument

    assert_refused(script, ort, real, kind, r"expected shape \[2, \?\]")


def test_a_warm_session_is_the_same_and_imports_no_parser():
    script = """
import sys, numpy, ferrule.compat.onnxruntime as ort
del sys.modules["ferrule.formats"].ModelFile.whole
s = ort.InferenceSession("m.onnx")
s.run(None, {"x": numpy.ones((5, 2), "f4"), "k": numpy.array(5)})
heavy = "onnx", "google.protobuf", "ferrule.kernels", "ferrule.passes", "importlib.metadata"
print(s.get_modelmeta(), s.get_overridable_initializers(), sys.modules.keys() & heavy)"""
    (s := ort.InferenceSession("m.onnx")).run(None, FEEDS)
    assert described(ort.InferenceSession("m.onnx")) == described(s)
    expected = f"{s.get_modelmeta()} {s.get_overridable_initializers()} set()"
    assert in_new_process(script) == expected


def test_another_format_is_not_onnx_even_when_it_is_cached():
    interpreter(True)
    with pytest.raises(ort.errors.InvalidProtobuf):
        ort.InferenceSession("m.tflite")

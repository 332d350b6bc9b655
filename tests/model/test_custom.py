"""Operators that users register."""

import functools
import math
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers
from numpy.testing import assert_allclose, assert_array_equal

import ferrule
from ferrule import FerruleError, formats, ops
from ferrule.formats.custom import REGISTERED
from tests.onnx_format.helpers import noise, parse
from tests.support import compilations
from tests.tensorflow_format import graphs as tensorflow
from tests.tflite_format import models as tflite

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "examples" / "operators").glob("*.py"))


@pytest.fixture(autouse=True)
def examples():
    for path in EXAMPLES:
        runpy.run_path(path)
    yield
    REGISTERED.clear()


def onnx_model(nodes, outputs="float[a, b] y"):
    model = parse(f"g (float[n, m] x) => ({outputs}) {{ {nodes} }}")
    model.opset_import.add(domain="example", version=1)
    return model.SerializeToString()


def steps(model, x):
    return [step.name for step in model.plan({"x": x}).steps]


def same_type(x, **attributes):
    return x.dtype, x.shape


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_are_short_and_are_those_in_the_manual(path):
    text = path.read_text()
    assert len(text.splitlines()) < 30
    assert text.split('"""\n\n')[1] in (ROOT / "docs" / "custom-operators.md").read_text()


def test_a_lowering_is_fused(engine):
    data, x = onnx_model("s = example.Snake<alpha=2.0>(x) y = Neg(s)"), noise(3, 37)
    y = ferrule.load(data, engine=engine).run({"x": x})["y"]
    assert_allclose(y, -x - np.sin(2 * x) ** 2 / 2, atol=1e-6)
    assert len(steps(ferrule.load(data), x)) == 1


def test_a_numpy_step_runs_between_native_ones_at_any_size(engine):
    nodes = "a = Abs(x) t = Transpose(a) m = example.Median(t) y = Neg(m)"
    model = ferrule.load(onnx_model(nodes, "float[m] y"), engine=engine)
    for x in (noise(3, 5), noise(7, 9), noise(5, 40)):
        assert_array_equal(model.run({"x": x})["y"], -np.median(abs(x), axis=0))
    if engine == "native":
        assert steps(model, x) == ["abs", "numpy:example:Median", "neg"]


def test_a_kernel_takes_an_epilogue_and_any_strides(engine):
    nodes = "t = Transpose(x) m = example.MedianOfThree(t) y = Relu(m)"
    model = ferrule.load(onnx_model(nodes), engine=engine, threads=2)
    for x in (noise(37, 3), noise(4, 2), noise(900, 700)):
        windows = np.lib.stride_tricks.sliding_window_view(x.T, 3, axis=1)
        assert_array_equal(model.run({"x": x})["y"], np.median(windows, -1).clip(0))
    if engine == "native":
        assert steps(model, x) == ["example:MedianOfThree+max"]


def test_a_numpy_function_with_two_results(engine):
    ferrule.operator("example:Modf", result=lambda x: [same_type(x)] * 2)(lambda x: np.modf(x))
    model = onnx_model("y, z = example.Modf(x)", "float[a, b] y, float[a, b] z")
    results = ferrule.load(model, engine=engine).run({"x": noise(2, 3) * 9})
    assert_array_equal(list(results.values()), np.modf(noise(2, 3) * 9))


def test_tflite_options_and_quantized_tensors(engine):
    ferrule.operator("Scale")(lambda x, *, factor: x * factor)
    x, options = tflite.fed(np.int8([-8, 0, 7]), 0.5), bytes(flexbuffers.Dumps({"factor": 3}))
    net = tflite.Net(tflite.Op("Scale", [x], tflite.T(np.int8, 0.25, 1, shape=(3,)), options))
    (y,) = tflite.call(ferrule.load(tflite.serialize(net), engine=engine), net.arrays)
    assert y.tolist() == [-47, 1, 43]


def test_tensorflow_attributes(engine):
    @ferrule.operator("Rotate", result=same_type)
    def rotate(x, *, shifts, label):
        assert label == "left"
        return np.roll(x, shifts, (0, 1))

    g, x = tensorflow.Graph(), noise(3, 4)
    y = g.Rotate(g.input("x"), shifts=[1, 2], label="left", T=tensorflow.FLOAT)
    assert_array_equal(g.run(engine, [y], x=x)[0], np.roll(x, (1, 2), (0, 1)))


def test_the_error_for_an_unknown_operator_names_the_manual():
    g = tensorflow.Graph()
    g.Unknown(g.input("x"), T=tensorflow.FLOAT)
    net = tflite.Net(tflite.Op("Unknown", [tflite.fed([1.0])], tflite.T()))
    for data in (onnx_model("y = example.Unknown(x)"), g.data, tflite.serialize(net)):
        with pytest.raises(FerruleError, match=r"Unknown.*ferrule help custom-operators"):
            ferrule.load(data)


def register_scale(kind, settings):
    """An operator whose own code never changes, but which reads `settings`."""

    def scale(x):
        return x * np.float32(settings["factor"])

    def kernel(k, out, x):
        *outer, count = out.shape
        for place, start, span in k.vector_tasks(outer, count, k.lanes(x.dtype), cost=1):
            out.store((*place, start), span, x.load((*place, start), span) * settings["factor"])

    result = None if kind == "lowering" else same_type
    ferrule.operator("example:Scale", result=result, kernel=kernel if kind == "kernel" else None)(
        scale
    )


@pytest.mark.parametrize("kind", ["lowering", "numpy", "kernel"])
def test_an_operator_starts_warm_and_any_change_is_noticed(kind, tmp_path, monkeypatch):
    def count(factor):
        register_scale(kind, {"factor": factor})
        with compilations() as seen:
            assert_array_equal(ferrule.load(data, cache=tmp_path).run({"x": x})["y"], x * factor)
        return len(seen)

    data, x = onnx_model("y = example.Scale(x)"), noise(2, 3)
    assert [count(2.0), count(3.0)] == [1, kind != "numpy"]  # that kind is called as it now is
    monkeypatch.delattr(formats, "read")
    assert count(3.0) == 0


def test_a_new_kind_or_result_of_an_operator_is_noticed(tmp_path):
    def run():
        return ferrule.load(data, cache=tmp_path).run({"x": x})["y"]

    data, x = onnx_model("y = example.Scale(x)"), noise(2, 3)
    for factor, kind in enumerate(["numpy", "kernel", "lowering", "numpy"], 2):
        register_scale(kind, {"factor": float(factor)})
        assert_array_equal(run(), x * factor)
    ferrule.operator("example:Scale", result=lambda x: (x.dtype, x.shape[::-1]))(lambda x: x.T)
    assert_array_equal(run(), x.T)
    del REGISTERED["example:Scale"]
    with pytest.raises(FerruleError, match="example:Scale"):
        run()


def test_a_model_keeps_the_operators_that_it_was_loaded_with(tmp_path):
    (data := tmp_path / "model.onnx").write_bytes(onnx_model("y = Relu(x)"))
    x = noise(2, 3)
    ferrule.load(data).run({"x": x})
    before = ferrule.load(data)
    ferrule.operator("Relu")(lambda x: -x)
    assert_array_equal(ferrule.load(data).run({"x": x})["y"], -x)
    assert_array_equal(before.run({"x": x.T})["y"], x.T.clip(0))


def test_a_pickle_keeps_to_the_operators_that_its_model_had():
    data, x = onnx_model("y = Relu(x)"), noise(2, 3)
    plain = pickle.dumps(ferrule.load(data))
    ferrule.operator("Relu")(lambda x: -x)
    replaced = pickle.dumps(ferrule.load(data))
    assert_array_equal(pickle.loads(plain).run({"x": x})["y"], x.clip(0))
    assert_array_equal(pickle.loads(replaced).run({"x": x})["y"], -x)
    del REGISTERED["Relu"]
    with pytest.raises(FerruleError, match=r"register the custom operators \['Relu'\]"):
        pickle.loads(replaced)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: x, {}, "unexpected keyword argument 'k'"),
        (lambda x, *, k: 1, {}, "must return graph values"),
        (lambda x, *, k: 1 / 0, {}, "ZeroDivisionError"),
        (lambda x, *, k: 1 / 0, {"result": same_type}, "ZeroDivisionError"),
        (lambda x, *, k: x[0], {"result": same_type}, r"gave float32\[3\], but.*float32\[2,3\]"),
        (lambda x, *, k: x, {"result": lambda x, k: ("U1", [1])}, "a result cannot be"),
    ],
)
def test_a_faulty_operator_is_named(engine, function, options, message):
    ferrule.operator("example:Bad", **options)(function)
    with pytest.raises(FerruleError, match=f"node 'y'.*{message}"):
        ferrule.load(onnx_model("y = example.Bad<k=1>(x)"), engine=engine).run({"x": noise(2, 3)})


def test_a_kernel_with_no_tasks_is_refused():
    ferrule.operator("example:Idle", result=same_type, kernel=lambda k, out, x: None)(lambda x: x)
    with pytest.raises(FerruleError, match="must loop over"):
        ferrule.load(onnx_model("y = example.Idle(x)")).run({"x": noise(2, 3)})


NUMBERS = {
    "power": lambda n: n**-0.5,
    "inverse": lambda n: 1 / n,
    "quarter": lambda n: math.ceil(n / 4),
    "half": lambda n: 0.5 * n,
    "bits": lambda n: (n >> 1) + (n & 1) + n.bit_length(),
    "divmod": lambda n: divmod(n, 3)[1],
    "arange": lambda n: np.arange(n).sum(),
    "window": lambda n: np.hanning(n).sum(),
    "root": lambda n: np.sqrt(n),
    "array": lambda n: n * np.array(0.5),
    "float": lambda n: n == 4.0,
    "set": lambda n: n in {4, 8},
    "get": lambda n: {4: 2}.get(n, 3),
    "memo": functools.cache(lambda n: n + 1),
}


@pytest.mark.parametrize("kind", ["lowering", "result", "kernel"])
@pytest.mark.parametrize("number", NUMBERS.values(), ids=NUMBERS)
def test_a_size_does_all_that_an_int_does(number, kind, tmp_path):
    def scale(x):
        return x * float(number(x.shape[1]))

    def kernel(k, out, x):
        *outer, count = out.shape
        for place, start, span in k.vector_tasks(outer, count, k.lanes(x.dtype), cost=1):
            out.store((*place, start), span, x.load((*place, start), span) * float(number(count)))

    def length(x):
        return int(4 * number(x.shape[1]))

    function, options = {
        "lowering": (scale, {}),
        "result": (lambda x: np.ones(length(x), "f"), {"result": lambda x: ("f", [length(x)])}),
        "kernel": (scale, {"result": same_type, "kernel": kernel}),
    }[kind]
    ferrule.operator("example:Sized", **options)(function)
    for may_compile in (True, False):
        model = ferrule.load(
            onnx_model("y = example.Sized(x)"), cache=tmp_path, compile=may_compile
        )
        for x in (noise(2, 5), noise(2, 4)):
            assert_allclose(model.run({"x": x})["y"], function(x), 1e-6, strict=True)


def busy(x):
    rows, columns = x.shape
    y = ops.matmul(ops.softmax(x / columns, -1), ops.transpose(x, [1, 0]))
    y = ops.concat([ops.pad(y, [(0, 0), (1, 2)]), ops.slice_axis(x, 1, 0, columns // 2)], 1)
    means = ops.broadcast_to(ops.mean(y, 1, True), y.shape)
    return ops.reshape(ops.stack([y, ops.where(y > 0, means, y)], 0), [2 * rows, -1])


@pytest.mark.parametrize("name", ["Snake", "Median", "MedianOfThree", "Busy"])
def test_plain_arithmetic_on_sizes_needs_no_further_compiles(name):
    ferrule.operator("example:Busy")(busy)
    model = ferrule.load(onnx_model(f"y = example.{name}(x)"))
    with compilations() as seen:
        for shape in [(3, 9), (5, 20), (4, 31)]:
            model.run({"x": noise(*shape)})
    assert len(seen) == 1

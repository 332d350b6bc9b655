"""An option that would change a result is honoured, as on ONNX Runtime, or refused."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as real
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ferrule.compat.onnxruntime as standin
from ferrule.compat.onnxruntime import process
from tests.compat.alike import assert_alike, assert_refused
from tests.compat.test_onnxruntime import FEEDS, MODEL, X, described, on_both, session
from tests.onnx_format.helpers import f32, noise, parse

ONES = {"x": f32(1, 1)}


def scaling(is_external=False, w=None):
    w = f32(2, 3) if w is None else w
    model = parse("g (float[N] x) => (float[M] y) {y = Mul(x, w)}", w=w)
    if is_external:
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], "w.bin")
        model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


def with_weight(ort, how, w, name="w"):
    """ONNX Runtime holds no reference to a value, so that comes back too."""
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(w)
    options.log_severity_level = 4
    if how == "initializer":
        options.add_initializer(name, value)
    elif how == "external":
        options.add_external_initializers([name], [value])
    else:
        options.add_external_initializers_from_files_in_memory([f"./{name}.bin"], [w], [w.nbytes])
    return options, value


WAYS = ["initializer", "external", "file"]


@settings(max_examples=9)
@given(st.sampled_from(WAYS), st.sampled_from([1, 5, 20_000]))
def test_given_weights_replace_the_models(how, size):
    model, w = scaling(how != "initializer", np.zeros(size, np.float32)), noise(size)
    for ort in (standin, real):
        options, _kept = with_weight(ort, how, w)
        assert_array_equal(ort.InferenceSession(model, options).run(None, {"x": f32(2)})[0], 2 * w)


@on_both
def test_weights_in_branches_and_constants_are_replaced_and_others_ignored(ort):
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        k = Constant<value = float[2] {1, 1}>()
        y = If(c) <
            then_branch = a () => (float[2] p) <float[2] w = {2, 3}> {p = Mul(x, w)},
            else_branch = b () => (float[2] q) {q = Add(x, k)}>
    }""").SerializeToString()
    options = ort.SessionOptions()
    values = {name: ort.OrtValue.ortvalue_from_numpy(f32(5, 7)) for name in ("w", "k", "other")}
    for name, value in values.items():
        options.add_initializer(name, value)
    s = ort.InferenceSession(model, options)
    return [s.run(None, ONES | {"c": np.array(c)}) for c in (True, False)]


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("choice", ["files", "all"])
def test_given_weights_reach_the_disk_only_on_request(tmp_path, monkeypatch, how, choice):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("FERRULE_CACHE", choice)
    (tmp_path / "m.onnx").write_bytes(scaling(how != "initializer"))
    for w in (f32(5, 7), f32(8, 9)):
        s = standin.InferenceSession(tmp_path / "m.onnx", with_weight(standin, how, w)[0])
        assert_array_equal(s.run(None, ONES)[0], w)
    assert (tmp_path / "cache").exists() == (choice == "all")


def replacing(how, w, name="w", is_external=True):
    def script(ort):
        options, _kept = with_weight(ort, how, w, name)
        ort.InferenceSession(scaling(is_external), options)

    return script


def twice(ort):
    options, value = with_weight(ort, "initializer", f32(1))
    options.add_initializer("w", value)


def canceled(ort):
    (options := ort.SessionOptions()).set_load_cancellation_flag(True)
    ort.InferenceSession(MODEL, options)


@pytest.mark.parametrize(
    ("script", "kind", "message"),
    [
        (replacing("external", f32(1)), "Fail", r"'w'.*float32 \[2\], got float32 \[1\]"),
        (replacing("external", np.ones(2)), "Fail", "'w'.*got float64"),
        (replacing("external", f32(1, 2), "q"), "Fail", "no initializer 'q'"),
        (replacing("external", f32(1, 2), is_external=False), "Fail", "'w'.*side file"),
        (replacing("file", f32(1, 2), "q"), "Fail", "w.bin"),
        (replacing("file", f32(1)), "Fail", "w.bin.*cut short"),
        (twice, RuntimeError, "'w' already"),
        (canceled, "ModelLoadCanceled", "cancel"),
    ],
)
def test_wrong_options_fail_alike(script, kind, message):
    def kind_in(ort):
        errors = ort.capi.onnxruntime_pybind11_state
        return getattr(errors, kind) if isinstance(kind, str) else kind

    assert_refused(script, standin, real, kind_in, message)


@on_both
def test_a_size_may_be_fixed_by_its_denotation(ort):
    model = parse("g (float[N,2] x) => (float[?,2] y) {y = Neg(x)}")
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    (options := ort.SessionOptions()).add_free_dimension_override_by_denotation("data_batch", 3)
    s = ort.InferenceSession(model.SerializeToString(), options)
    return described(s)[0], s.run(None, {"x": X})


def test_an_entry_that_changes_results_is_refused_unless_it_is_off():
    (options := standin.SessionOptions()).add_session_config_entry(
        "session.set_denormal_as_zero", "0"
    )
    s = standin.InferenceSession(scaling(), options)
    assert s.run(None, {"x": f32(1e-40)})[0].all()
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.raises(standin.errors.Fail, match="set_denormal_as_zero=1"):
        standin.InferenceSession(scaling(), options)


@pytest.mark.parametrize(
    "use",
    [
        standin.LoraAdapter,
        lambda: standin.AdapterFormat.read_adapter("a"),
        lambda: standin.RunOptions().add_active_adapter(None),
        lambda: standin.ModelCompiler(standin.SessionOptions(), MODEL),
        lambda: standin.SparseTensor.sparse_coo_from_numpy(),
        lambda: standin.register_execution_provider_library("a", "a.so"),
    ],
)
def test_what_ferrule_lacks_is_refused(use):
    with pytest.raises(standin.errors.Fail, match="Ferrule"):
        use()


def test_the_seed_and_the_global_threads_are_honoured(monkeypatch):
    def draws():
        s = standin.InferenceSession(model)
        return [s.run(None, {})[0].tolist() for _ in range(2)]

    monkeypatch.setattr(process.settings, "seed", None)
    monkeypatch.setattr(process.settings, "threads", 0)
    model = parse("g () => (float[4] y) {y = RandomNormal<shape=[4]>()}").SerializeToString()
    assert draws() != draws()
    standin.set_seed(-3)
    first = draws()
    assert draws() == first and first[0] != first[1]
    standin.set_seed(4)
    assert draws() != first

    standin.set_global_thread_pool_sizes(3, 1)
    (options := standin.SessionOptions()).use_per_session_threads = False
    assert standin.InferenceSession(model, options)._model.threads == 3


@on_both
def test_dlpack_shares_memory(ort):
    x = X.copy()
    value, legacy = ort.OrtValue.from_dlpack(x), ort.OrtValue.from_dlpack(x.__dlpack__())
    copy = ort.OrtValue.ortvalue_from_shape_and_type(x.shape, x.dtype)
    copy.update_inplace(value)
    x += 1
    is_shared = legacy.data_ptr() == np.from_dlpack(value).ctypes.data == x.ctypes.data
    results = session(ort).run(["y"], FEEDS | {"x": legacy})
    return is_shared, value.__dlpack_device__(), copy.numpy().copy(), results


def test_an_array_may_be_viewed_as_a_type_of_its_own_width():
    view = standin.OrtValue.ortvalue_from_numpy_with_onnx_type
    halves = f32(1.5, -2).astype(ml_dtypes.bfloat16)
    assert_array_equal(view(halves.view(np.uint16), onnx.TensorProto.BFLOAT16).numpy(), halves)
    for kind in (onnx.TensorProto.INT4, onnx.TensorProto.FLOAT):
        with pytest.raises(RuntimeError, match="cannot be viewed"):
            view(np.zeros(4, np.uint8), kind)


def test_the_private_attributes_that_clients_read(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(MODEL)
    for source in (path, str(path), MODEL):
        pair = [session(ort, source, providers=[process.PROVIDER]) for ort in (standin, real)]
        assert_alike(*([s._model_path, s._model_bytes, s._providers] for s in pair))

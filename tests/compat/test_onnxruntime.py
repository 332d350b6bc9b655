"""Each script runs on ONNX Runtime and on its stand-in, and must see the same."""

import queue

import numpy as np
import onnx
import onnxruntime as real
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule.compat.onnxruntime as standin
from tests.compat.alike import assert_alike, assert_refused
from tests.onnx_format.helpers import f32, noise, parse

PROTO = parse(
    """net (float[N,?] x, int64 k, float[2] w) => (float[N,2] y, int64 z) {
        y = Mul(x, w)
        z = Neg(k)
    }""",
    w=f32(2, 3),
)
PROTO.producer_name, PROTO.domain, PROTO.model_version = "maker", "org.example", 7
PROTO.doc_string, PROTO.graph.doc_string = "A model", "A graph"
onnx.helper.set_model_props(PROTO, {"character": "a\n字"})
MODEL = PROTO.SerializeToString()
X, K = noise(3, 2), np.array(5)
FEEDS = {"x": X, "k": K}


def session(ort, model=MODEL, **more):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return ort.InferenceSession(model, options, **more)


def on_both(script):
    def test():
        assert_alike(script(standin), script(real))

    return test


def fields(thing, names):
    return {name: getattr(thing, name) for name in names.split()}


def described(s):
    listed = s.get_inputs(), s.get_outputs(), s.get_overridable_initializers()
    return [[(fields(x, "name type shape"), str(x)) for x in args] for args in listed]


@on_both
def test_inputs_outputs_and_metadata(ort):
    names = "producer_name graph_name domain description graph_description version"
    bare = parse(
        "g (bool[1] a, float16[2] b) => (bool[1] c, double[2] d) {c = Not(a) d = Cast<to=11>(b)}"
    )
    for s in (sessions := [session(ort), session(ort, bare.SerializeToString())]):
        assert isinstance(s.get_modelmeta(), ort.ModelMetadata)
    return [
        (described(s), fields(s.get_modelmeta(), f"{names} custom_metadata_map")) for s in sessions
    ]


@on_both
def test_old_files_list_weights_that_are_not_inputs(ort):
    old = parse("g (float[2] x, float[2] w) => (float[2] y) {y = Add(x, w)}", 8, w=f32(1, 2))
    old.ir_version = 3
    return described(session(ort, old.SerializeToString()))


@on_both
def test_outputs_come_as_asked(ort):
    s = session(ort)
    return [s.run(names, FEEDS) for names in (None, [], ["z"], ["z", "y"], ("y", "y"))]


@on_both
def test_inputs_as_clients_give_them(ort):
    s, value = session(ort), ort.OrtValue.ortvalue_from_numpy(X)
    forms = [[[1, 2]], [np.ones(2), np.zeros(2)], np.asfortranarray(X), X[::-1], value]
    return [s.run(None, {"x": x, "k": K}) for x in forms], s.run(["z"], {"x": X, "k": K[None]})


@on_both
def test_an_initializer_that_is_an_input_can_be_overridden(ort):
    s = session(ort)
    return [s.run(["y"], FEEDS | more) for more in ({}, {"w": f32(5, 7)}, {})]


@pytest.fixture(scope="module")
def pair():
    return session(standin), session(real)


@settings(max_examples=25)
@given(st.integers(0, 40), st.integers(1, 2), st.lists(st.sampled_from("yz"), max_size=3))
def test_one_session_serves_any_sizes_and_outputs(pair, rows, columns, names):
    assert_alike(*(s.run(names, {"x": noise(rows, columns), "k": K}) for s in pair))


@pytest.mark.parametrize("form", [str, lambda path: path])
def test_a_file_with_its_weights_beside_it(form, tmp_path):
    model = parse("g (float[3,2] x) => (float[3,2] y) {y = Add(x, w)}", w=X * 2)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    source = form(tmp_path / "m.onnx")
    assert_alike(*(session(ort, source).run(None, {"x": X}) for ort in (standin, real)))


@on_both
def test_providers(ort):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        s = session(ort, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    s.set_providers([("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})])
    s.disable_fallback()
    has_cpu = "CPUExecutionProvider" in ort.get_available_providers()
    return s.get_providers(), s.get_provider_options(), ort.get_device(), has_cpu, s.end_profiling()


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_every_option_is_there_with_its_default(kind):
    ours, theirs = getattr(standin, kind)(), getattr(real, kind)()
    names = [x for x in dir(theirs) if x[0] != "_" and not callable(getattr(theirs, x))]
    assert "log_severity_level" in names
    for name in names:
        default = getattr(theirs, name)
        assert getattr(ours, name) == getattr(default, "value", default), name
    with pytest.raises(AttributeError):
        ours.misspelt = 1


@on_both
def test_options_that_can_be_read_back(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("N", 3)
    s = ort.InferenceSession(MODEL, sess_options=options)
    kinds = ort.GraphOptimizationLevel, ort.ExecutionMode, ort.ExecutionOrder
    return (
        [{name: int(x) for name, x in kind.__members__.items()} for kind in kinds],
        options.get_session_config_entry("session.intra_op.allow_spinning"),
        s.get_session_options().intra_op_num_threads,
        described(s),
        s.run(None, FEEDS, ort.RunOptions()),
    )


def test_threads_are_honoured_and_unwritten_files_are_warned_of():
    options = standin.SessionOptions()
    options.intra_op_num_threads, options.optimized_model_filepath = 3, "out.onnx"
    with pytest.warns(UserWarning, match="optimized_model_filepath"):
        assert standin.InferenceSession(MODEL, options)._model.threads == 3


@on_both
def test_ort_values(ort):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    value.update_inplace(X + 1)
    feeds = {"x": value, "k": ort.OrtValue.ortvalue_from_numpy(K)}
    results = session(ort).run_with_ort_values(["y", "z"], feeds)
    asked = "shape data_type element_type device_name is_tensor tensor_size_in_bytes numpy"
    answers = [[method() for method in fields(y, asked).values()] for y in results]
    return x, value.data_ptr() == x.ctypes.data, answers


@on_both
def test_io_binding(ort):
    s, x, y = session(ort), X.copy(), np.zeros_like(X)
    binding = s.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("k", K)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    s.run_with_iobinding(binding)
    seen = [binding.copy_outputs_to_cpu(), y.copy()]

    x += 1
    value = ort.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32)
    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("k", ort.OrtValue.ortvalue_from_numpy(K))
    binding.bind_ortvalue_output("y", value)
    s.run_with_iobinding(binding)
    binding.synchronize_outputs()
    return seen, y, value.numpy().copy(), [y.numpy().copy() for y in binding.get_outputs()]


@on_both
def test_run_async(ort):
    options, done = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    s = ort.InferenceSession(MODEL, options)
    s.run_async(["y"], FEEDS, lambda *results: done.put(results), "mine")
    return done.get(timeout=60)


def terminated(ort):
    options = ort.RunOptions()
    options.terminate = True
    session(ort).run(None, FEEDS, options)


def bound(*outputs):
    def script(ort):
        binding = (s := session(ort)).io_binding()
        for name, x in FEEDS.items():
            binding.bind_cpu_input(name, x)
        for y in outputs:
            binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
        s.run_with_iobinding(binding)

    return script


def running(names=None, **feeds):
    return lambda ort: session(ort).run(names, feeds)


def loading(node):
    model = parse(f"g (float[2] x) => (float[2] y) {{y = {node}}}").SerializeToString()
    return lambda ort: session(ort, model)


@pytest.mark.parametrize(
    ("script", "kind", "message"),
    [
        (running(x=X), ValueError, "missing input 'k'"),
        (running(x=X.astype(np.float64), k=K), "InvalidArgument", "'x': expected dtype float32"),
        (running(x=X[0], k=K), "InvalidArgument", "'x': expected rank 2"),
        (running(x=X, k=K, q=K), "InvalidArgument", "unknown input 'q'"),
        (running(["q"], x=X, k=K), "InvalidArgument", "unknown output 'q'"),
        (running(x=noise(1, 3), k=K), "Fail", "Mul"),
        (terminated, "Fail", "terminate"),
        (lambda ort: session(ort, "missing.onnx"), "NoSuchFile", "missing.onnx"),
        (lambda ort: session(ort, MODEL[:40]), "InvalidProtobuf", "cut short"),
        (loading("local.Odd(x)"), "Fail", "Odd"),
        (loading("Odd(x)"), "InvalidGraph", "Odd"),
        (lambda ort: ort.SessionOptions().register_custom_ops_library("no.so"), "Fail", "no.so"),
        (lambda ort: ort.SessionOptions().get_session_config_entry("a"), RuntimeError, "'a'"),
        (lambda ort: ort.OrtValue.ortvalue_from_numpy(X, "cuda"), RuntimeError, "cuda"),
        (lambda ort: session(ort).io_binding().bind_cpu_input("q", X), RuntimeError, "'q'"),
        (bound(), RuntimeError, "no output"),
        (bound(noise(4, 2)), RuntimeError, r"'y'.*\[4, 2\] cannot hold float32 \[3, 2\]"),
    ],
)
def test_failures_have_the_types_that_clients_catch(script, kind, message):
    homes = {standin: standin.errors, real: real.capi.onnxruntime_pybind11_state}

    def kind_in(ort):
        return getattr(homes[ort], kind) if isinstance(kind, str) else kind

    assert_refused(script, standin, real, kind_in, message)


@pytest.mark.parametrize("as_bytes", [True, False])
def test_the_folder_of_side_files_may_be_named(tmp_path, as_bytes):
    for name, w in (("own", f32(2, 3)), ("named", f32(5, 7))):
        (tmp_path / name).mkdir()
        model = parse("g (float[2] x) => (float[2] y) { y = Mul(x, w) }", w=w)
        apart = {"save_as_external_data": True, "size_threshold": 0, "location": "w"}
        onnx.save(model, tmp_path / name / "m.onnx", **apart)

    def script(ort):
        options, path = ort.SessionOptions(), tmp_path / "own/m.onnx"
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(tmp_path / "named"))
        s = ort.InferenceSession(path.read_bytes() if as_bytes else path, options)
        return s.run(None, {"x": f32(1, 1)})

    assert_alike(script(standin), script(real))


def test_run_async_raises_for_a_missing_input():
    def script(ort):
        session(ort).run_async(None, {"x": X}, print, None)

    assert_refused(script, standin, real, lambda _: ValueError, "'k'")


@on_both
def test_bound_outputs_are_listed_at_once(ort):
    def listed():
        return [x.has_value() and x.numpy().copy() for x in binding.get_outputs()]

    binding = (s := session(ort)).io_binding()
    binding.bind_output("z")
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(X.copy()))
    before = listed()
    for name, x in FEEDS.items():
        binding.bind_cpu_input(name, x)
    s.run_with_iobinding(binding)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(-X))
    return before, listed()

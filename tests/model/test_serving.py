"""One model in a long-lived process: threads, forks, signals and memory."""

import ctypes
import gc
import os
import platform
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llvmlite.binding
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule
from ferrule import FerruleError
from ferrule.formats.custom import REGISTERED
from tests.model.compiling import add, broadcast, saved
from tests.onnx_format.helpers import noise, parse
from tests.support import linux_only, needs_fork
from tests.tflite_format import models as tflite

ENDLESS = """g (float[1] x, bool go) => (float[1] y) {
    y = Loop("", go, x) <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] z) {
        d = Identity(c) z = Neg(a)}>}"""

forks = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def wide_product(seed=0):
    text = "g (float[n, 200] x) => (float[n, 200] y) {h = MatMul(x, w) y = Softmax(h)}"
    return parse(text, w=noise(200, 200, seed=seed)).SerializeToString()


def resident_bytes():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def passes_in_a_child(test):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            os._exit(int(not test()))
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def test_eight_threads_get_the_answers_of_one():
    model, alone = ferrule.load(wide_product(), threads=2), ferrule.load(wide_product(), threads=1)
    inputs = [noise(20 + seed, 200, seed=seed) for seed in range(8)]

    def answers(x):
        return {model.run({"x": x})["y"].tobytes() for _ in range(1000)}

    with ThreadPoolExecutor(8) as callers:
        found = list(callers.map(answers, inputs))
    assert found == [{alone.run({"x": x})["y"].tobytes()} for x in inputs]


def test_threads_share_a_model_whose_sizes_depend_on_data():
    """Such a model picks its variant on every call, while other callers are adding theirs."""
    text = "g (float[n] x) => (int64[1, k] y) {r = Relu(x) y = NonZero(r)}"
    model = ferrule.load(parse(text).SerializeToString())

    def call(seed):
        x = noise(seed % 7, seed=seed)
        assert_array_equal(model.run({"x": x})["y"], np.nonzero(x > 0))

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(call, range(400)))


def test_calls_overlap(monkeypatch):
    """Each call waits, in the middle of its program, for all the others to get there."""
    meeting = threading.Barrier(8, timeout=60)
    monkeypatch.setitem(REGISTERED, "Sign", None)  # to be removed afterwards
    ferrule.operator("Sign", result=lambda x: x.type)(lambda x: (meeting.wait(), x)[1])
    text = "g (float[3] x) => (float[3] y) {a = Neg(x) b = Sign(a) y = Neg(b)}"
    model, inputs = ferrule.load(parse(text).SerializeToString()), noise(8, 3)
    with ThreadPoolExecutor(8) as callers:
        assert_array_equal(list(callers.map(lambda x: model.run({"x": x})["y"], inputs)), inputs)


@pytest.fixture
def interruptible():
    """A shell starts background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_stops_an_endless_loop(engine, interruptible):
    """The signal comes from another thread, which shows too that a call releases the GIL."""
    model, x = ferrule.load(parse(ENDLESS).SerializeToString(), engine=engine), noise(1)
    model.run({"x": x, "go": np.array(False)})
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.run({"x": x, "go": np.array(True)})
    assert_array_equal(model.run({"x": x, "go": np.array(False)})["y"], x)


@forks
@linux_only
def test_a_forked_child_gets_workers_of_its_own():
    model, feeds = ferrule.load(wide_product(), threads=2), {"x": noise(60, 200)}
    expected = model.run(feeds)["y"]

    def test():
        before = len(os.listdir("/proc/self/task"))
        same = np.array_equal(model.run(feeds)["y"], expected)
        return same and len(os.listdir("/proc/self/task")) == before + 1

    assert passes_in_a_child(test)


@needs_fork
@forks
def test_a_fork_while_another_thread_frees_code():
    inside = threading.Event()

    def free_slowly():
        with llvmlite.binding.ffi.lib._lock:  # as every call into LLVM does
            inside.set()
            time.sleep(0.3)

    (thread := threading.Thread(target=free_slowly)).start()
    inside.wait()
    assert passes_in_a_child(lambda: ferrule.load(wide_product(2)).run({"x": noise(3, 200)}))
    thread.join()


@needs_fork
@forks
def test_a_fork_while_another_thread_compiles():
    model, inside, forked = ferrule.load(wide_product(1)), threading.Event(), threading.Event()

    def compile_slowly():
        with ferrule.progress.watching(lambda *_: (inside.set(), forked.wait())):
            model.run({"x": noise(3, 200)})

    (thread := threading.Thread(target=compile_slowly)).start()
    inside.wait()
    passed = passes_in_a_child(lambda: model.run({"x": noise(5, 200)})["y"].shape == (5, 200))
    forked.set()
    thread.join()
    assert passed


@pytest.mark.parametrize("is_stored", [False, True], ids=["loaded", "stored"])
def test_a_served_call_never_waits_for_a_compile(path, is_stored):
    """The compile of a second variant lasts until the other call is over."""
    add(model := ferrule.load(saved(broadcast(), path)), 3, 3)
    model = ferrule.load(path) if is_stored else model
    inside, served = threading.Event(), threading.Event()

    def compile_slowly():
        with ferrule.progress.watching(lambda *_: (inside.set(), served.wait())):
            model.run({"a": noise(3), "b": noise(1)})

    with ThreadPoolExecutor(2) as callers:
        slow = callers.submit(compile_slowly)
        try:
            assert inside.wait(60)
            assert callers.submit(add, model, 77, 77).result(60) == 0
        finally:
            served.set()
        slow.result()


@pytest.mark.skipif(
    (platform.machine(), platform.libc_ver()[0]) != ("x86_64", "glibc"), reason="fenv_t's layout"
)
def test_workers_follow_the_callers_flush_to_zero():
    text = "g (float[n] x) => (float[n] y) {y = Mul(x, x)}"
    model = ferrule.load(parse(text).SerializeToString(), threads=2)
    libm, mode = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    x = np.full(4_000_000, 1e-20, np.float32)

    def denormals(mxcsr):
        mode[7] = mxcsr
        libm.fesetenv(mode)
        return {np.count_nonzero(model.run({"x": x})["y"].view(np.uint32)) for _ in range(4)}

    libm.fegetenv(mode)
    usual = mode[7]
    try:
        assert [denormals(usual | flags) for flags in (0, 0x8040, 0)] == [{x.size}, {0}, {x.size}]
    finally:
        mode[7] = usual
        libm.fesetenv(mode)


@linux_only
def test_idle_workers_sleep():
    def states():
        return {path: path.read_text().rpartition(")")[2].split()[0] for path in tasks}

    def test():
        before = set(Path("/proc/self/task").glob("*/stat"))
        ferrule.load(wide_product(), threads=3).run({"x": noise(60, 200)})
        tasks.extend(set(Path("/proc/self/task").glob("*/stat")) - before)
        while set(states().values()) != {"S"}:
            time.sleep(0.01)
        switches = [path.with_name("status").read_text().split("voluntary")[1:] for path in tasks]
        time.sleep(0.2)
        return switches == [p.with_name("status").read_text().split("voluntary")[1:] for p in tasks]

    tasks = []
    assert passes_in_a_child(test)


def counter():
    """A model with state: a recurrent layer that sums its inputs."""
    one, state = np.ones((1, 1), np.float32), tflite.variable((1, 1))
    inputs = [tflite.fed(one, name="x"), one, one, np.zeros(1, np.float32), state]
    layer = tflite.Op("RNN", inputs, tflite.T(name="y"), tflite.options("RNN"))
    return tflite.serialize(tflite.Net(layer)), {"x": one}


def test_calls_on_a_model_with_state_take_turns():
    data, feeds = counter()
    model = ferrule.load(data)
    with ThreadPoolExecutor(8) as callers:
        sums = callers.map(lambda _: model.run(feeds)["y"].item(), range(1000))
    assert sorted(sums) == list(range(1, 1001))


@linux_only
@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 6),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "150000 100000"}, 2),
        ("0::/elsewhere", {"cpu.max": "5000 100000"}, 1),
        ("0::/", {"cpu.max": "900000 100000"}, 6),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 6),
    ],
)
def test_threads_follow_the_affinity_and_the_quota(
    tmp_path, monkeypatch, membership, files, expected
):
    from ferrule.system import linux

    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(linux, "GROUPS", tmp_path)
    monkeypatch.setattr(linux, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {1, 2, 3, 5, 8, 9}, raising=False)
    assert ferrule.load(wide_product()).threads == expected


@pytest.mark.parametrize("tail", ["y = Identity(p)", "q = Softmax<axis=0>(p) y = ReduceSum(q)"])
def test_more_memory_than_there_is_is_refused(tail):
    text = f"g (float[n, 1] x) => (float[a, b] y) {{t = Transpose(x) p = MatMul(x, t) {tail}}}"
    with pytest.raises(FerruleError, match=r"not enough memory.*need [48],"):
        ferrule.load(parse(text).SerializeToString()).run({"x": noise(1_000_000, 1)})


def test_a_workspace_shrinks_again_after_one_huge_call():
    def held_after(rows, calls):
        for _ in range(calls):
            assert model.run({"x": np.ones((rows, 1), np.float32)})["y"] == rows * (rows + 1) / 2
        return sum(map(len, model._engine._workspaces))

    text = """g (float[n, 1] x) => (float y) {t = Transpose(x) p = Mul(x, t)
        c = CumSum(p, zero) s = ReduceMean(c, one) y = ReduceSum<keepdims=0>(s)}"""
    model = ferrule.load(parse(text, zero=np.array(0), one=np.array([1])).SerializeToString())
    assert held_after(4096, 1) >= 64 << 20
    assert held_after(8, 1) >= 64 << 20  # huge calls may alternate with small ones
    assert held_after(8, 5) < 1 << 20


def test_dropping_a_model_frees_its_code_and_memory_at_once():
    gc.disable()
    try:
        model = ferrule.load(wide_product())
        model.run({"x": noise(60, 200)})
        (executable,), (workspace,) = model._engine._executables, model._engine._workspaces
        held = [*map(weakref.ref, [executable.library, workspace, *executable.segments.values()])]
        del model, executable, workspace
        assert [ref() for ref in held] == [None] * 3
    finally:
        gc.enable()


@linux_only
@pytest.mark.parametrize("is_cached", [True, False])
def test_memory_stays_flat_over_many_loads(is_cached, tmp_path):
    def load_many(factors):
        for factor in factors:  # each factor is another kernel
            text = "g (float[n, 200] x) => (float[n, 200] y) {h = Add(x, w) y = Mul(h, c)}"
            data = parse(text, w=noise(500, 200), c=np.float32(2 if is_cached else factor))
            cache = is_cached and tmp_path
            ferrule.load(data.SerializeToString(), cache=cache).run({"x": noise(500, 200)})
        return resident_bytes()

    before = load_many(range(2, 40))
    assert load_many(range(40, 240)) - before < 2 << 20  # one model's weights are 0.4 MB


@linux_only
def test_memory_stays_flat_over_many_shapes():
    def run_many(counts):
        for count in counts:
            model.run({"x": x[:count]})
        return resident_bytes()

    model, x = ferrule.load(wide_product()), noise(1100, 200)
    before = run_many(range(1100, 1000, -1))
    assert run_many(range(1, 1001)) - before < 1 << 20

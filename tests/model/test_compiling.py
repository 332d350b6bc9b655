"""Compiling in other processes, and what a failure or Ctrl-C in a compile leaves behind."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding
import numpy as np
import pytest

import ferrule
from ferrule import FerruleError, kernels, passes, system
from ferrule.codegen import Target, backend, llvm, workers
from tests.model.compiling import compiles
from tests.onnx_format.helpers import noise, parse

TEXT = "define i32 @seven() { ret i32 7 }"


@pytest.fixture
def processes(monkeypatch):
    """Any compile starts workers, and they are listed here."""

    class Listed(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append(self)

    started = []
    monkeypatch.setattr(subprocess, "Popen", Listed)
    monkeypatch.setattr(workers, "TEXT_PER_WORKER", 1)
    monkeypatch.setattr(system, "cpu_count", lambda: 3)
    return started


def test_a_worker_gives_the_same_code_and_imports_only_llvm(processes, tmp_path, monkeypatch):
    """Neither the user's program nor its start-up hooks run again."""
    trap = f"open({str(tmp_path / 'sprung')!r}, 'w')"
    for name in ("sitecustomize", "__main__", "ferrule", "numpy"):
        (tmp_path / f"{name}.py").write_text(trap)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(tmp_path / "__main__.py"), False)
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", None)
    pool = workers.Workers(Target.host(), 1)
    pool.submit(TEXT)
    while not pool.done and processes[0].poll() is None:
        time.sleep(0.01)
    pool.close()
    assert pool.done == {TEXT: llvm.compile_object(TEXT, Target.host())}
    assert not (tmp_path / "sprung").exists()


def test_there_is_a_worker_for_each_other_core_until_the_compile_ends(path, processes):
    assert compiles(path) == 1
    assert [process.poll() is None for process in processes] == [False, False]


@pytest.mark.parametrize("program", ["", "/no/such/python", "/bin/false", "/bin/echo", "/bin/cat"])
def test_it_compiles_where_workers_cannot_start(path, processes, monkeypatch, program):
    monkeypatch.setattr(sys, "executable", program)
    assert compiles(path) == 1


def test_a_worker_that_dies_gives_its_work_back(processes):
    pool = workers.Workers(Target.host(), 1)
    pool.submit("not LLVM")
    assert processes[0].wait(60) != 0
    assert [pool.take_back(), pool.take_back()] == ["not LLVM", None]
    pool.close()


def test_ctrl_c_leaves_no_lock_held_and_no_worker(path, processes, monkeypatch):
    def interrupted(*arguments):
        llvmlite.binding.ffi.lib._lock.__enter__()  # as if halfway through a call into LLVM
        raise KeyboardInterrupt

    model = ferrule.load(path)
    llvm.compile_object.cache_clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(workers.Workers, "_take", lambda self: None)  # so the caller compiles
        patch.setattr(backend, "compile_object", interrupted)
        compiles(model)
    assert processes and all(process.poll() is not None for process in processes)
    assert not llvmlite.binding.ffi.lib._lock._lock._is_owned()
    assert ThreadPoolExecutor(1).submit(compiles, model).result(60) == 1


@pytest.mark.parametrize(
    ("owner", "name"), [(passes, "fuse"), (kernels, "emit"), (llvm, "compile_object")]
)
def test_a_bug_names_the_nodes_and_takes_the_blame(monkeypatch, owner, name):
    working = getattr(owner, name)

    def broken(subject, *arguments):
        if isinstance(subject, str) and "fneg" not in subject:  # the text of another function
            return working(subject, *arguments)
        raise ValueError("oops")

    model = parse("g (float[n] x) => (float[n] y) {y = Neg(x)}")
    model.graph.node[0].name = "culprit"
    model, x = ferrule.load(model.SerializeToString()), noise(3)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, broken)
        with pytest.raises(FerruleError, match=r"culprit.*Ferrule's fault.*ValueError\('oops'\)"):
            model.run({"x": x})
    assert np.array_equal(model.run({"x": x})["y"], -x)

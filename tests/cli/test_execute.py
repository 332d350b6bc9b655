"""`ferrule exec`. It replaces its process, so each test starts one."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.compat.environments import SOURCE, without
from tests.support import posix_only

COMMAND = [sys.executable, "-m", "ferrule", "exec"]
ENGINE = "import onnxruntime; print(onnxruntime.__name__)"
OURS = "ferrule.compat.onnxruntime"


@pytest.fixture
def execute(tmp_path):
    def call(*arguments, script="", path=(), **options):
        (tmp_path / "script.py").write_text(script)
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*path, SOURCE]))}
        options |= {"cwd": tmp_path, "env": variables, "capture_output": True, "text": True}
        return subprocess.run([*COMMAND, *arguments], timeout=120, **options)

    return call


@pytest.mark.parametrize("program", [["script.py"], ["-u", "-m", "script"]])
def test_arguments_input_and_status_pass_through(execute, program):
    script = "import json, sys; print(json.dumps([__name__, input(), *sys.argv[1:]])); sys.exit(7)"
    arguments = ["--help", "-h", "--", "-m", "", 'a "b" é', "*", "--version"]
    done = execute(*program, *arguments, script=script, input="typed\n")
    assert (done.returncode, done.stderr) == (7, "")
    assert json.loads(done.stdout) == ["__main__", "typed", *arguments]


def test_the_program_and_its_children_get_the_stand_ins(execute):
    script = f"""
import multiprocessing, subprocess, sys
def engine():
    from tflite_runtime.interpreter import Interpreter
    return Interpreter.__module__
if __name__ == "__main__":
    subprocess.run([sys.executable, "-c", {ENGINE!r}])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(engine))
    {ENGINE}
    onnxruntime.install()
"""
    done = execute("script.py", script=script)
    assert done.stdout.split() == [OURS, "ferrule.compat.litert.interpreter", OURS]
    assert (done.returncode, done.stderr) == (0, "")


def test_a_program_that_only_asks_about_an_engine_does_not_import_ferrule(execute):
    script = """
import importlib.metadata, importlib.util, sys
assert importlib.util.find_spec("tflite_runtime") and importlib.metadata.version("onnxruntime")
print(sys.modules.keys() & {"ferrule", "numpy"})"""
    assert execute("script.py", script=script).stdout == "set()\n"


def test_a_python_that_lacks_ferrule_says_that_it_takes_the_real_engine(execute, tmp_path):
    other = without(("llvmlite",), tmp_path / "other").path("scripts") / "python"
    script = f"""
import subprocess
for code in "print('unconcerned')", {ENGINE!r}:
    subprocess.run([{str(other)!r}, "-c", code], check=True)"""
    done = execute("script.py", script=script)
    assert done.stdout.split() == ["unconcerned", "onnxruntime"]
    assert done.stderr.count("\n") == done.stderr.count("uses the real onnxruntime") == 1


def test_a_hidden_sitecustomize_runs_once_even_when_nested(execute, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text("print('customized', flush=True); MARK = 5")
    script = f"import sitecustomize; print(sitecustomize.MARK); {ENGINE}"
    done = execute(*COMMAND[1:], "script.py", script=script, path=[site])
    assert done.stdout.split() == ["customized"] * 3 + ["5", OURS]


@posix_only
@pytest.mark.skipif(os.name != "posix", reason="Windows has no signals between processes")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 3), (signal.SIGTERM, -15)])
def test_signals_reach_the_program(number, status):
    script = """
import signal, sys, time
signal.signal(signal.SIGINT, lambda *_: sys.exit(3))
print(flush=True)
for _ in range(600): time.sleep(0.1)  # a signal that comes just before a sleep waits for it"""
    with subprocess.Popen([*COMMAND, "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(30) == status


def test_it_needs_a_program(cli):
    assert "name a script" in cli("exec").error

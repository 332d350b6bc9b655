"""The Ray example, in a network namespace that has only loopback. Ray starts nowhere else."""

import importlib.util
import os
import subprocess
import sys
import tempfile

import numpy as np
import pytest

from benchmarks.models import CHECKOUT
from tests.onnx_format.helpers import assert_close, noise, parse, peer
from tests.support import unavailable

# With process ids of its own too, whatever Ray leaves behind ends when the command does.
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
MODEL = parse(
    """g (float[N,4,3] x, int8[N] k) => (float[N,4,5] y, int8[N] z) {
        product = MatMul(x, w)
        y = Softmax(product)
        z = Neg(k)
    }""",
    w=noise(3, 5),
)


def isolated(*command, **more):
    """Run a command where only loopback exists."""
    command = *UNSHARE, "sh", "-c", 'ip link set lo up && "$@"', "sh", *command
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **more)


@pytest.fixture
def example(tmp_path):
    if not importlib.util.find_spec("ray"):
        unavailable("Ray is not installed: it is Ferrule's `ray` extra")
    try:
        links = isolated("ip", "-oneline", "link", "show", "up")
    except OSError as error:
        unavailable(f"cannot make a network namespace: {error}")
    if links.returncode:
        unavailable(f"cannot make a network namespace: {links.stderr}")
    assert [line.split(": ")[1] for line in links.stdout.splitlines()] == ["lo"]

    def example(inputs):
        (tmp_path / "model.onnx").write_bytes(MODEL.SerializeToString())
        np.savez(tmp_path / "in.npz", **inputs)
        script = CHECKOUT / "examples/batch_ray.py"
        with tempfile.TemporaryDirectory() as scratch:  # a socket's path must be short
            command = sys.executable, script, "model.onnx", "in.npz", "out.npz", "--batch-size=16"
            return isolated(*command, cwd=tmp_path, env=os.environ | {"RAY_TMPDIR": scratch})

    return example


def test_actors_give_every_row_its_answer_in_order(example, tmp_path):
    inputs = {"x": noise(203, 4, 3), "k": noise(203, dtype=np.int8)}
    done = example(inputs)
    assert done.returncode == 0, done.stdout + done.stderr
    with np.load(tmp_path / "out.npz") as outputs:
        assert_close([outputs["y"], outputs["z"]], peer(MODEL, inputs))


@pytest.mark.parametrize(
    ("k", "message"), [(np.arange(3), "same number of rows"), (noise(4), "'k': expected dtype")]
)
def test_bad_inputs_are_named(k, message, example, tmp_path):
    done = example({"x": noise(4, 4, 3), "k": k})
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "out.npz").exists()

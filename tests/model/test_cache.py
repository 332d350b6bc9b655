import errno
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import ferrule
from ferrule.compiler import cache
from tests.model.compiling import compilations
from tests.onnx_format.helpers import noise, parse


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def product(seed=0):
    text = "g (float[n, 64] x) => (float[n, 64] y) {y = MatMul(x, w)}"
    return parse(text, w=noise(64, 64, seed=seed))


def compiles(source, seed=0, rows=(4,), **options):
    """Load and run the model, check its answers, and count the programs compiled."""
    model = ferrule.load(source, **options)
    with compilations() as seen:
        for x in (noise(count, 64) for count in rows):
            np.testing.assert_allclose(
                model.run({"x": x})["y"], x @ noise(64, 64, seed=seed), atol=1e-4
            )
    return len(seen)


def test_a_warm_start_compiles_nothing():
    data = product().SerializeToString()
    assert compiles(data, rows=(4, 6)) == 2
    assert compiles(data, rows=(4, 9, 30), threads=2) == 0


def test_variants_share_their_weights(folder):
    compiles(product().SerializeToString(), rows=(4, 6))
    assert sum("-" not in path.stem for path in folder.iterdir()) == 1


def test_a_warm_start_does_not_parse(tmp_path):
    onnx.save(product(), path := tmp_path / "model.onnx")
    compiles(path)
    script = (
        "import sys, numpy, ferrule;"
        "ferrule.load(sys.argv[1]).run({'x': numpy.zeros((4, 64), 'f4')});"
        "sys.exit('onnx' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_the_key_covers_the_model_and_the_generator(tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    for seed in (0, 1):
        onnx.save(product(seed), path)
        assert compiles(path, seed) == 1
    monkeypatch.setattr(cache, "generator_digest", lambda: "edited")
    assert compiles(path, 1) == 1


def test_the_key_covers_side_files(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(product(0), path, save_as_external_data=True, location="weights")
    assert [compiles(path), compiles(path)] == [1, 0]
    (tmp_path / "weights").write_bytes(noise(64, 64, seed=1).tobytes())
    assert compiles(path, seed=1) == 1


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-70] + bytes([b[-70] ^ 1]) + b[-69:]]
)
def test_a_damaged_entry_is_built_again(folder, damage):
    data = product().SerializeToString()
    compiles(data)
    paths = sorted(folder.iterdir())
    assert len(paths) == 3
    for path in paths:
        damaged = damage(path.read_bytes())
        path.unlink()
        path.write_bytes(damaged)
        assert compiles(data) == (0 if "interface" in path.name else 1)
        assert compiles(data) == 0


def test_a_folder_that_cannot_be_written_only_costs_time(folder):
    folder.write_text("a file is in the way")
    assert [compiles(product().SerializeToString()) for _ in range(2)] == [1, 1]


def test_the_size_is_capped(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 60_000)
    folder.mkdir()
    (folder / "not ours").write_bytes(bytes(100_000))
    for seed in range(5):
        compiles(product(seed).SerializeToString(), seed)
    assert 0 < sum(path.stat().st_size for path in folder.glob("*.ferrule")) <= 60_000
    assert (folder / "not ours").exists()


def start(path, setup=""):
    """Another process that runs the model, after some code of its own."""
    script = f"""
import os, resource, signal, sys, numpy, ferrule
{setup}
y = ferrule.load(sys.argv[1]).run({{"x": numpy.eye(4, 64, dtype="f4")}})["y"]
sys.stdout.buffer.write(y.tobytes())"""
    return subprocess.Popen([sys.executable, "-B", "-c", script, path], stdout=subprocess.PIPE)


def test_two_processes_compile_at_once(tmp_path):
    onnx.save(product(), path := tmp_path / "model.onnx")
    for process in [start(path), start(path)]:
        assert process.communicate()[0] == noise(64, 64)[:4].tobytes()
    assert compiles(path) == 0


@pytest.mark.parametrize("action", ["SIG_DFL", "SIG_IGN"], ids=["killed", "disk full"])
def test_a_write_that_stops_halfway(tmp_path, folder, action):
    """Past a limit on the size of files, a write kills the process, or else fails."""
    onnx.save(product(), path := tmp_path / "model.onnx")
    setup = f"""signal.signal(signal.SIGXFSZ, signal.{action})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"""
    output = start(path, setup).communicate()[0]
    assert output == (noise(64, 64)[:4].tobytes() if action == "SIG_IGN" else b"")
    assert len(list(folder.glob("partial-*"))) == (action == "SIG_DFL")
    assert [compiles(path), compiles(path)] == [1, 0]


def test_a_read_only_cache_is_still_read(monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    compiles(data := product().SerializeToString())
    for name in ("os.utime", "os.mkdir", "os.unlink", "tempfile.mkstemp"):
        monkeypatch.setattr(name, refuse)
    assert [compiles(data), compiles(data, rows=(5,)), compiles(data, rows=(5,))] == [0, 1, 1]

"""What the cache saves a later process, and how it copes with damage and a lack of room."""

import errno
import logging
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule
from ferrule import FerruleError, formats
from ferrule.codegen import llvm
from ferrule.compiler import cache, stored
from ferrule.variants import network
from tests.model.compiling import add, broadcast, compiles, entries, product, saved
from tests.onnx_format.helpers import noise, parse
from tests.support import linux_only, posix_only


def test_a_warm_start_neither_parses_nor_compiles(path, monkeypatch):
    assert compiles(path, rows=(4, 6)) == 1
    monkeypatch.delattr(formats, "read")
    assert compiles(path, rows=(2, 9, 300), threads=2) == 0


def test_variants_share_their_weights(path, folder):
    assert compiles(path) + compiles(path, shapes={"x": (300, 64)}, rows=(300,)) == 2
    assert (len(entries(folder, "program")), len(entries(folder, "weights"))) == (2, 1)


def test_models_share_their_kernels(path, monkeypatch):
    compiles(path)
    monkeypatch.delattr(llvm, "compile_object")
    assert compiles(saved(product(1), path), seed=1) == 1


@linux_only
def test_warm_processes_share_one_copy_of_the_weights(path, folder):
    """The system holds a file's pages once, for all who map it shared and read-only."""
    compiles(path)
    compiles(model := ferrule.load(path))
    (segment,) = model._engine._executables[0].segments.values()
    maps = map(str.split, Path("/proc/self/maps").read_text().splitlines())
    ((span, mode, *_),) = (m for m in maps if m[-1] == str(*entries(folder, "weights")))
    start, end = (int(bound, 16) for bound in span.split("-"))
    assert mode == "r--s" and start <= segment.address < end


def test_the_key_covers_the_model_and_the_generator(path, monkeypatch):
    assert [compiles(saved(product(seed), path), seed) for seed in (0, 1, 0)] == [1, 1, 0]
    monkeypatch.setattr(network, "generator_digest", lambda: "edited")
    assert compiles(path) == 1


def test_the_key_covers_the_version_of_onnx(tmp_path, monkeypatch):
    installed = stored.generator_digest()
    (tmp_path / "onnxruntime-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert stored.generator_digest.__wrapped__() == installed
    (tmp_path / "onnx-1.18.0.dist-info").mkdir()
    assert stored.generator_digest.__wrapped__() != installed


def test_the_key_covers_side_files(path):
    saved(product(), path, save_as_external_data=True, location="weights")
    assert [compiles(path), compiles(path)] == [1, 0]
    path.with_name("weights").write_bytes(noise(64, 64, seed=1).tobytes())
    assert compiles(path, seed=1) == 1


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-70] + bytes([b[-70] ^ 1]) + b[-69:]]
)
@pytest.mark.parametrize("kind", ["interface", "program", "weights", "kernel"])
def test_a_damaged_entry_is_built_again(path, folder, damage, kind):
    compiles(path)
    entry = entries(folder, kind)[0]
    damaged = damage(entry.read_bytes())
    entry.unlink()  # a model may still map it
    entry.write_bytes(damaged)
    entry.chmod(0o600)
    if kind == "kernel":
        entries(folder, "program")[0].unlink()
    assert [compiles(path), compiles(path)] == [kind != "interface", 0]
    assert entry.read_bytes() != damaged


def test_a_folder_that_cannot_be_written_costs_time_and_one_warning(path, folder, caplog):
    folder.write_text("a file is in the way")
    assert [compiles(path), compiles(path)] == [1, 1]
    (record,) = caplog.records
    assert (record.name, record.levelname) == ("ferrule", "WARNING")
    assert f"cannot write to the cache {folder}" in record.message


def test_a_read_only_cache_serves_without_a_word(path, monkeypatch, caplog):
    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    # Such a model is parsed on every load, and would be noted in the cache again.
    compiles(saved(product(), path, save_as_external_data=True))
    for name in ("os.utime", "os.mkdir", "os.unlink", "tempfile.mkstemp"):
        monkeypatch.setattr(name, refuse)
    monkeypatch.setattr(formats.ModelFile, "stamp", lambda file: "that of a large file")
    assert compiles(path) == 0 and not caplog.records
    assert [compiles(path, shapes={"x": (4, 64)}) for _ in range(2)] == [1, 1]


def test_the_least_recently_used_models_are_evicted(path, folder, monkeypatch):
    def use(seed):
        for entry in entries(folder):  # a file system's clock may be coarse
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        return compiles(saved(product(seed), path), seed)

    use(0)
    monkeypatch.setattr(cache, "MOST_BYTES", most := 3 * size(folder))
    (theirs := folder / "notes.ferrule").write_bytes(bytes(most))
    assert [use(seed) for seed in (1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 1)] == [1, 0] * 5 + [1]
    theirs.unlink()
    assert size(folder) <= most


def size(folder):
    return sum(entry.stat().st_size for entry in entries(folder))


def test_a_huge_model_evicts_neither_itself_nor_the_rest(path, folder, monkeypatch):
    compiles(path)
    monkeypatch.setattr(cache, "MOST_BYTES", most := 4 * size(folder))
    text = "g (float[n] x) => (float[n] y) {y = Add(x, w)}"
    huge, feeds = saved(parse(text, w=noise(most)), path.with_name("huge")), {"x": noise(most)}
    ferrule.load(huge).run(feeds)
    assert size(folder) > 4 * most
    assert np.array_equal(ferrule.load(huge, compile=False).run(feeds)["y"], 2 * noise(most))
    assert compiles(path) == 0


def test_compile_false_runs_only_stored_code(path, folder):
    saved(broadcast(), path)
    with pytest.raises(FerruleError, match=re.escape(f"False: the cache {folder} has no code")):
        add(ferrule.load(path, compile=False), 3, 3)
    add(ferrule.load(path), 3, 3)
    model = ferrule.load(path, compile=False)
    assert add(model, 70, 70) == 0
    with pytest.raises(FerruleError, match="compile=False: these inputs take a path"):
        add(model, 70, 1)
    with pytest.raises(FerruleError, match="compile=False: no cache is in use"):
        add(ferrule.load(path, compile=False, cache=False), 3, 3)


def test_the_logger_says_what_is_compiled_why_and_for_how_long(path, folder, caplog):
    caplog.set_level(logging.INFO, "ferrule")
    assert [compiles(path), compiles(path)] == [1, 0]
    before, after = caplog.messages
    assert before.startswith(f"{path}: compiling for inputs of [['n', 64]], since the cache")
    assert after.startswith(f"{path}: compiled") and after.endswith(" s")


def start(path, setup=""):
    """Another process that runs the model, after some code of its own."""
    script = f"""
import os, signal, sys, numpy, ferrule
{setup}
y = ferrule.load(sys.argv[1]).run({{"x": numpy.eye(4, 64, dtype="f4")}})["y"]
sys.stdout.buffer.write(y.tobytes())"""
    return subprocess.Popen([sys.executable, "-B", "-c", script, path], stdout=subprocess.PIPE)


def test_two_processes_compile_at_once(path):
    for process in [start(path), start(path)]:
        assert process.communicate()[0] == noise(64, 64)[:4].tobytes()
    assert compiles(path) == 0


@posix_only
@pytest.mark.parametrize("action", ["SIG_DFL", "SIG_IGN"], ids=["killed", "disk full"])
def test_a_write_that_stops_halfway(path, folder, action):
    """Past a limit on the size of files, a write kills the process, or else fails."""
    setup = f"""import resource
signal.signal(signal.SIGXFSZ, signal.{action})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"""
    output = start(path, setup).communicate()[0]
    assert output == (noise(64, 64)[:4].tobytes() if action == "SIG_IGN" else b"")
    assert len(list(folder.glob("partial-*"))) == (action == "SIG_DFL")
    assert [compiles(path), compiles(path)] == [1, 0]

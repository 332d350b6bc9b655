"""A model whose files change after it is loaded gives the same answer, or an error."""

import os
import time

import numpy as np
import pytest

import ferrule
from ferrule import FerruleError, system
from ferrule.formats import fetch, side_files, snapshot
from ferrule.formats.snapshot import Snapshot
from tests.model.compiling import in_new_process, saved
from tests.onnx_format.helpers import noise, parse
from tests.support import compilations

# The tables are too large to stay in memory, and each branch reads its own.
SIZE = 1 << 15
TEXT = """g (int64[n] i) => (float[m] y) {
    count = Size(i)
    is_short = Less(count, three)
    y = If(is_short) <then_branch = t () => (float[m] u) {u = Gather(a, i)},
                      else_branch = e () => (float[m] v) {v = Gather(b, i)}>
}"""
FIRST, OTHER = [0, SIZE - 1], [0, 5, SIZE - 1]  # the indices of a call to each variant


def write(folder, has_side_file, seed=0, size=SIZE):
    """The model's path, and the file that has its weights."""
    folder.mkdir()
    model = parse(TEXT, a=noise(size, seed=seed), b=-noise(size, seed=seed), three=3)
    path = saved(model, folder / "m.onnx", save_as_external_data=has_side_file, location="weights")
    return path, folder / "weights" if has_side_file else path


def check(model, indices, seed=0, size=SIZE):
    expected = noise(size, seed=seed)[indices] * (1 if indices is FIRST else -1)
    np.testing.assert_array_equal(model.run({"i": np.array(indices)})["y"], expected)


def settle():
    """Until then, another change might leave a file's times as they are."""
    time.sleep(snapshot.FINE_CLOCK * 1.2)


def overwrite(file, other):
    """In place, and with the old time put back, as `cp -p` may."""
    status = file.stat()
    file.write_bytes(other.read_bytes())
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


def replace(file, other):
    if os.name == "nt":  # which renames nothing over an open file
        file.rename(file.with_name("former"))
    other.replace(file)


CHANGES = {
    "overwritten": overwrite,
    "truncated": lambda file, other: os.truncate(file, 1000),
    "replaced": replace,
    "deleted": lambda file, other: file.unlink(),
}


@pytest.fixture
def kept_open(monkeypatch):
    """Small files are treated as large ones are."""
    monkeypatch.setitem(fetch.__globals__, "LARGE", 1 << 12)
    monkeypatch.setattr(side_files, "LARGE", 1 << 12)
    monkeypatch.setattr(snapshot, "PART", 1 << 14)


@pytest.mark.parametrize("moment", ["before a call", "between calls", "warm"])
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("age", ["small", "large and new", "large and settled"])
@pytest.mark.parametrize("has_side_file", [False, True])
def test_changed_file(has_side_file, age, change, moment, tmp_path, request):
    if age != "small":
        request.getfixturevalue("kept_open")
    cache = tmp_path / "cache"
    path, file = write(tmp_path / "old", has_side_file)
    if age == "large and settled":
        settle()
    if moment == "warm":
        check(ferrule.load(path, 1, cache=cache), FIRST)
    model = ferrule.load(path, 1, cache=cache)
    if moment == "between calls":
        check(model, FIRST)
    CHANGES[change](file, write(tmp_path / "new", has_side_file, seed=1)[1])

    is_lost = age != "small" and change in ("overwritten", "truncated")
    for indices in (FIRST, OTHER, FIRST):
        if is_lost and (indices is OTHER or moment == "before a call"):
            with pytest.raises(FerruleError, match=r"m\.onnx.*was overwritten after it was loaded"):
                check(model, indices)
        else:
            check(model, indices)
    if change in ("overwritten", "replaced"):
        check(ferrule.load(path, 1, cache=cache), FIRST, seed=1)


def test_a_file_that_is_only_touched(tmp_path, kept_open):
    path, file = write(tmp_path / "model", has_side_file=True)
    settle()
    model = ferrule.load(path, 1, cache=False)
    file.write_bytes(file.read_bytes())
    check(model, FIRST)


def test_a_warm_start_reads_no_side_file_but_notices_a_change(tmp_path, folder, monkeypatch):
    size, sizes, read = side_files.LARGE, [], system.read_at
    path, file = write(tmp_path / "old", True, size=size)
    settle()
    check(ferrule.load(path, 1), FIRST, size=size)
    monkeypatch.setattr(system, "read_at", lambda *a: sizes.append(a[1]) or read(*a))
    with compilations() as seen:
        check(ferrule.load(path, 1), FIRST, size=size)
    assert not seen
    assert 0 < sum(sizes) < file.stat().st_size / 20  # a sample
    with file.open("r+b") as opened:  # outside that sample
        opened.seek(4 * FIRST[1])
        opened.write(np.float32(7).tobytes())
    settle()
    assert ferrule.load(path, 1).run({"i": np.array(FIRST)})["y"][1] == 7


def test_only_the_parts_that_changed_are_lost(tmp_path):
    data, part = noise(3 * snapshot.PART + 5, dtype=np.uint8).tobytes(), snapshot.PART
    (path := tmp_path / "file").write_bytes(data)
    file = Snapshot(path, 0)
    assert file.digest == Snapshot(data, 0).digest
    path.write_bytes(data[:part] + bytes(part) + data[2 * part :])
    assert file.read(3, part - 3) + file.read(2 * part + 1) == data[3:part] + data[2 * part + 1 :]
    with pytest.raises(FerruleError, match="overwritten"):
        file.read(part - 1, 2)


def test_loading_after_the_main_thread_has_ended(tmp_path, folder):
    path, _ = write(tmp_path / "model", False, size=1 << 21)  # several threads hash it
    script = """if True:
        import sys, threading, numpy, ferrule
        def late():
            threading.main_thread().join()
            print(ferrule.load(sys.argv[1]).run({"i": numpy.array([0, 1])})["y"].shape)
        threading.Thread(target=late).start()
    """
    assert in_new_process(script, path) == "(2,)"

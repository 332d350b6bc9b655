"""No command loses or exposes a file."""

import os
import stat
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ferrule import FerruleError
from ferrule.cli.writing import replacing
from tests.onnx_format.helpers import compiling_nothing, noise, parse
from tests.support import posix_only
from tests.tensorflow_format.graphs import FLOAT, Graph, Shape, f32, save

WRITERS = ["run --save", "profile --trace", "check --html", "check --reproducer", "convert -o"]


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.fixture
def refuses(cli):
    """In a folder with a model, a side file for each of its two weights, and other inputs."""
    text = "m (float[4, 4] x) => (float[4, 4] y) { h = MatMul(x, first) y = MatMul(h, second) }"
    model = parse(text, first=noise(4, 4), second=noise(4, 4, seed=1))
    apart = {"all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(model, "m.onnx", save_as_external_data=True, **apart)
    np.save("x.npy", noise(4, 4))
    Image.new("L", (4, 4)).save("x.png")
    Path("ops.py").write_text("pass")
    Path("labels.txt").write_text("a\nb")

    def check(line):
        before = snapshot()
        with compiling_nothing():
            assert "it is the same file as" in cli(*line.split()).error
        assert snapshot() == before

    return check


@pytest.mark.parametrize("writer", WRITERS)
def test_no_output_replaces_an_input(refuses, writer):
    for path in ("m.onnx", "first", "second", "x.npy", "ops.py"):
        refuses(f"{writer} {path} m.onnx x.npy --operators ops.py")
    refuses(f"{writer} x.png m.onnx x=x.png")
    refuses(f"{writer} second m.onnx x.npy --to h")  # the cut does not read it


def test_the_labels_are_an_input(refuses):
    refuses("run m.onnx x.npy --labels labels.txt --save labels.txt")


@pytest.mark.parametrize("writer", WRITERS)
def test_no_output_replaces_a_saved_model(refuses, writer):
    g = Graph()
    weight = g.VarHandleOp(name="w", dtype=FLOAT, shape=Shape([1]))
    y = g.Mul(g.input("x"), g.ReadVariableOp(weight))
    Path("saved").mkdir()
    save(Path("saved"), g, {"serving_default": ({"x": "x"}, {"y": y})}, {"w": f32([2])})
    paths = [path for path in Path("saved").rglob("*") if path.is_file()]
    assert len(paths) == 3
    for path in paths:
        refuses(f"{writer} {path} saved x.npy")


@posix_only
@pytest.mark.parametrize("name", ["soft", "hard", "here/m.onnx", "missing/../m.onnx", "{}/m.onnx"])
def test_any_name_of_a_file_is_that_file(refuses, name):
    os.symlink("m.onnx", "soft")
    os.link("m.onnx", "hard")
    os.symlink(".", "here")
    refuses(f"convert m.onnx -o {name.format(Path.cwd())}")
    if "missing" not in name:
        refuses(f"convert {name.format(Path.cwd())} -o m.onnx")


@posix_only
def test_two_outputs_are_two_files(refuses):
    os.symlink("new", "link")
    refuses("check m.onnx --html new --reproducer link")
    Path("out").mkdir()
    os.symlink("net.o", "out/net.h")
    refuses("export m.onnx -o out")


@posix_only
@pytest.mark.parametrize("name", ["net.o", "net.h", "main.c"])
def test_no_exported_file_replaces_an_input(refuses, name):
    os.symlink("second", name)
    refuses("export m.onnx -o .")


@posix_only
def test_a_loop_of_links_is_named(cli, negate):
    os.symlink("loop", "loop")
    assert "cannot write loop" in cli("convert", negate(3), "-o", "loop").error


@posix_only
@pytest.mark.parametrize("writer", ["run --save", "check --html", "convert -o"])
def test_a_replaced_output_stays_private(cli, negate, writer):
    Path("out").touch(0o600)
    assert cli(*writer.split(), "out", negate(3), "x=1").status == 0
    assert mode("out") == 0o600 and Path("out").read_bytes()


@posix_only
@given(st.integers(0, 0o777))
def test_a_file_keeps_its_mode_and_its_draft_is_private(wanted):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "file")).touch()
        os.utime(path, (0, 0))
        path.chmod(wanted | 0o400)
        with replacing(path) as draft:
            draft.write_text("new")
            assert mode(draft.parent) == 0o700
        assert (mode(path), path.read_text()) == (wanted | 0o400, "new")
        assert path.stat().st_mtime > 0  # or make would not see the change


@pytest.mark.skipif(
    os.name != "posix" or os.geteuid() != 0, reason="only root can give a file away"
)
@pytest.mark.parametrize("may_chown", [True, False])
def test_no_other_group_gains_a_file(tmp_path, monkeypatch, may_chown):
    def refuse(*_):
        raise PermissionError

    (path := tmp_path / "file").touch()
    path.chmod(0o664)
    os.chown(path, 1234, 5678)
    if not may_chown:
        monkeypatch.setattr(os, "chown", refuse)
    with replacing(path) as draft:
        draft.write_text("new")
    found = path.stat().st_uid, path.stat().st_gid, mode(path)
    assert found == ((1234, 5678, 0o664) if may_chown else (0, os.getegid(), 0o644))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(FerruleError, match="No space"), replacing(path) as draft:
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]

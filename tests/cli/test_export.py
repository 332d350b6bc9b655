"""`ferrule export`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ferrule.codegen import Target
from ferrule.export.authorship import SEALED
from tests.export.machines import MACHINES


def test_the_example_for_a_given_input_builds_and_passes(cli, negate, tmp_path):
    np.save("x.npy", np.float32([[1, 2, 3]]))
    outcome = cli("export", negate("n", 3), "x.npy", "-o", "new/out", "--name", "minus")
    assert "Wrote minus.o, minus.h, main.c" in outcome.out
    assert "x.npy" in outcome.out and "float32[1,3]" in outcome.out
    status, text = MACHINES["host"].run(tmp_path / "new/out")
    assert status == 0, text


def test_json_for_another_cpu(cli, negate):
    options = "-o out --shape 5,3 --target aarch64-linux-gnu --cpu cortex-a76 --json"
    report = cli("export", negate("n", 3), *options.split()).json
    assert (report["cpu"], report["inputs"][0]["shape"]) == ("cortex-a76", [5, 3])
    assert report["object_bytes"] == Path("out/net.o").stat().st_size
    assert sorted(report["files"]) == sorted(path.name for path in Path("out").iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o out --name 9lives", "must be a C identifier"),
        ("-o out --cpu abacus", "abacus"),
        ("-o model.onnx", "cannot make the folder model.onnx"),
    ],
)
def test_a_failure_is_named_and_writes_nothing(cli, negate, options, message):
    assert message in cli("export", negate(3), *options.split()).error
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]


def contents(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("cpu", ["x86-64", "cortex-a53", "cortex-m4"])
def test_an_export_replaces_an_earlier_one(cli, negate, onnx_file, cpu):
    idle = onnx_file({"x": ("float32", [2])}, ("Identity", "x", "y"))
    assert cli("export", idle, "-o", "out", "--cpu", cpu).status == 0
    Path("out/net.h").write_bytes(Path("out/net.h").read_bytes().replace(b"\n", b"\r\n"))
    for folder in ("out", "fresh"):
        assert cli("export", negate(3), "-o", folder).status == 0
    assert contents("out") == contents("fresh")


@pytest.mark.parametrize("triple", ["x86_64-pc-windows-msvc", "x86_64-apple-darwin"])
def test_an_export_replaces_its_object_on_other_systems(cli, negate, monkeypatch, triple):
    host = replace(Target.named("x86-64"), triple=triple)
    monkeypatch.setattr(Target, "host", lambda: host)
    for size in (2, 3):
        assert cli("export", negate(size), "-o", "out").status == 0
    assert not Path("out/net.o").read_bytes().startswith(b"\x7fELF")


EDITS = {
    "written": lambda text: b"int main(void) { return 0; }\n",
    "changed": lambda text: text.replace(b"64", b"128", 1),
    "extended": lambda text: text + b"int mine;\n",
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_users_main_is_kept(cli, negate, edit):
    cli("export", negate(3), "-o", "out")
    before = contents()
    Path("out/main.c").write_bytes(mine := EDITS[edit](before["main.c"]))
    report = cli("export", negate(5), "-o", "out", "--json").json
    assert (report["files"], report["kept"]) == (["net.o", "net.h"], ["main.c"])
    assert "Kept your main.c" in cli("export", negate(5), "-o", "out").out
    assert contents()["main.c"] == mine and contents()["net.h"] != before["net.h"]


@pytest.mark.parametrize(("name", "edit"), [*(("net.h", e) for e in EDITS), ("net.o", "written")])
def test_the_users_header_or_object_stops_an_export(cli, negate, name, edit):
    cli("export", negate(3), "-o", "out")
    Path("out", name).write_bytes(EDITS[edit](contents()[name]))
    before = contents()
    assert f"cannot replace {Path('out', name)}" in cli("export", negate(5), "-o", "out").error
    assert contents() == before


def test_a_file_with_no_seal_is_backed_up_unless_nothing_changes(cli, negate):
    def export_over_unsealed_files(size):
        for path in (Path("out/net.h"), Path("out/main.c")):
            path.write_bytes(SEALED.sub(b"", path.read_bytes()))
            path.chmod(0o600)
        return contents(), cli("export", negate(size), "-o", "out", "--json").json["backups"]

    cli("export", negate(3), "-o", "out")
    assert export_over_unsealed_files(3)[1] == {}
    before, backups = export_over_unsealed_files(5)
    assert list(backups) == ["net.h", "main.c"]
    for name, backup in backups.items():
        assert contents()[backup] == before[name] != contents()[name]
        assert Path("out", backup).stat().st_mode == Path("out", name).stat().st_mode


def test_no_file_is_replaced_unless_all_can_be(cli, negate):
    cli("export", negate(3), "-o", "out")
    before = Path("out/net.o").read_bytes()
    Path("out/main.c").unlink()
    Path("out/main.c").mkdir()
    assert "not a regular file" in cli("export", negate(5), "-o", "out").error
    assert Path("out/net.o").read_bytes() == before

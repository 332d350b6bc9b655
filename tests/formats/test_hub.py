"""Addresses on the Hub, with its client replaced by one that copies from a folder."""

import importlib
import shutil
from fnmatch import fnmatch
from pathlib import Path

import huggingface_hub
import onnx
import pytest

import ferrule
from ferrule.formats import ModelFile
from ferrule.formats.hub import Repo
from tests.cli.conftest import cli  # noqa: F401
from tests.onnx_format.helpers import f32, parse
from tests.tensorflow_format.test_files import counter, scaled

OLD, NEW = "1" * 40, "2" * 40


class Hub:
    """Each name of a revision moves on to a newer, empty commit as soon as it is read."""

    def __init__(self, root):
        self.remote, self.snapshots = root / "remote", root / "models--owner--repo/snapshots"
        self.folder, self.names = self.remote / OLD / "v[1]", {None: OLD}
        self.folder.mkdir(parents=True)

    def file(self, repo, name, revision=None):
        assert repo == "owner/repo"
        commit = revision if revision in (OLD, NEW) else self.names[revision]
        self.names = dict.fromkeys(self.names, NEW)
        (path := self.snapshots / commit / name).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(self.remote / commit / name, path)

    def snapshot(self, repo, allow_patterns, revision=None):
        for path in (self.remote / OLD).rglob("*"):
            if fnmatch(name := str(path.relative_to(self.remote / OLD)), allow_patterns):
                self.file(repo, name, revision)

    def names_in(self, repo, revision=None):
        folder = self.remote / (revision if revision in (OLD, NEW) else self.names[revision])
        return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub.file)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub.snapshot)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", hub.names_in)
    return hub


def publish(path, nodes="y = Add(x, w)"):
    model = parse(f"g (float[2] x) => (float[2] y) {{{nodes}}}", w=f32(2, 3))
    attributes = [a for node in model.graph.node for a in node.attribute]
    for tensor in (x for a in attributes for x in (a.t, *a.g.initializer) if x.name == "c"):
        tensor.CopyFrom(onnx.numpy_helper.from_array(f32(2, 3), "c"))
    apart = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, path, save_as_external_data=True, **apart)


def answer(address):
    return ferrule.load(address, engine="reference").run({"x": f32(1, 1)})["y"].tolist()


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Add(x, w)",
        "c = Constant<value = float[2] c {0, 0}>() y = Add(x, c)",
        """yes = Constant<value = bool {1}>() y = If(yes) <
            then_branch = a () => (float[2] p) <float[2] c = {0, 0}> {p = Add(x, c)},
            else_branch = b () => (float[2] q) {q = Neg(x)}>""",
    ],
    ids=["initializer", "attribute", "branch"],
)
def test_a_model_brings_the_side_files_of_its_commit(hub, nodes):
    publish(hub.folder / "m.onnx", nodes)
    assert answer("hf://owner/repo/v[1]/m.onnx") == [3, 4]


@pytest.mark.parametrize(
    ("spelled", "name"),
    [
        (OLD, OLD),
        ("v1.0", "v1.0"),
        ("refs/pr/12", "refs/pr/12"),
        ("refs%2Fpr%2F12", "refs/pr/12"),
        ("refs/convert/onnx", "refs/convert/onnx"),
        ("feature%2Fsmall", "feature/small"),
    ],
)
def test_revisions(hub, spelled, name):
    hub.names = {name: OLD}
    publish(hub.folder / "m@2.onnx")
    assert answer(f"hf://owner/repo@{spelled}/v[1]/m@2.onnx") == [3, 4]


def test_a_saved_model_brings_the_variables_of_its_commit(hub):
    counter(hub.folder)
    assert scaled("hf://owner/repo/v[1]/saved_model.pb") == [20, 30]


@pytest.mark.parametrize("rest", ["repo@/m.onnx", "repo@main", "repo@refs/pr/1", "repo/"])
def test_an_address_with_a_part_missing(hub, rest):
    with pytest.raises(ferrule.FerruleError, match="owner/repo@revision/path"):
        answer(f"hf://owner/{rest}")


def test_a_repository_lists_addresses_that_load(hub):
    hub.names = {"feature/small": OLD}
    publish(hub.folder / "m.onnx")
    for name in ("README.md", "fingerprint.pb", "z.tflite"):
        (hub.folder / name).touch()
    with pytest.raises(ferrule.FerruleError) as error:
        answer(repo := "hf://owner/repo@feature%2Fsmall")
    listed = str(error.value).split("these models:")[1].split()
    assert listed == [f"{repo}/v[1]/m.onnx", f"{repo}/v[1]/z.tflite"]
    assert answer(listed[0]) == [3, 4]


def test_a_wrong_path_lists_the_models(hub, monkeypatch):
    def absent(*_, **__):
        raise huggingface_hub.errors.EntryNotFoundError("404")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", absent)
    with pytest.raises(ferrule.FerruleError, match="no such file\nThe repository has no ONNX"):
        answer("hf://owner/repo/m.onnx")
    (hub.folder / "m.onnx").touch()
    with pytest.raises(ferrule.FerruleError, match=r"hf://owner/repo/v\[1\]/m.onnx"):
        answer("hf://owner/repo/m.onnx")


def test_a_hub_that_refuses_to_list(hub):
    with pytest.raises(ferrule.FerruleError, match="cannot list the files of hf://owner/repo"):
        answer("hf://owner/repo@unknown")


def test_the_commands_list_a_repository(hub, cli, monkeypatch):  # noqa: F811
    monkeypatch.setattr(Repo, "file", lambda *_: None)
    for i in range(60):
        (hub.folder / f"{i:02}.onnx").touch()
    assert len(cli("inspect", "hf://owner/repo", "--json").json["models"]) == 60
    assert "hf://owner/repo/v[1]/59.onnx" in cli("inspect", "hf://owner/repo/").out
    for command in ("run", "compile"):
        message = cli(command, "hf://owner/repo").error
        assert message.count("49.onnx") == 1 and "and 10 more" in message


def test_a_warm_start_does_not_read_the_file(hub, monkeypatch):
    text = "g (float[2] x) => (float[2] y) {y = Add(x, w)}"
    onnx.save(parse(text, w=f32(2, 3)), hub.folder / "m.onnx")
    address, feeds = f"hf://owner/repo@{OLD}/v[1]/m.onnx", {"x": f32(1, 1)}
    monkeypatch.setattr(importlib.import_module("ferrule.formats.fetch"), "LARGE", 16)
    ferrule.load(address).run(feeds)
    monkeypatch.delattr(ModelFile, "whole")
    monkeypatch.setattr(Path, "read_bytes", lambda path: pytest.fail(f"{path} was read"))
    assert ferrule.load(address).run(feeds)["y"].tolist() == [3, 4]

"""Folders as users have them, here and on the hub."""

import json
import shutil

import huggingface_hub
import numpy as np
import onnx
import pytest
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from ferrule import Decoder, FerruleError
from tests.formats.test_hub import OLD, Hub
from tests.generation.folders import CONTEXT, counting, edit, genai, prompt
from tests.onnx_format.helpers import parse


def answer(source):
    return list(Decoder(source, engine="reference").generate([3], 12))


@pytest.fixture
def folder(tmp_path):
    return counting(tmp_path / "a modèl", eos_token_id=7)


def test_logits_and_caches_of_bfloat16(tmp_path, engine):
    """The likeliest token is the sum of those in the cache."""
    tokens = "bfloat16[1, 1, ?, 1]"
    model = parse(
        f"""g (int64[1, n] input_ids, {tokens} past_0)
          => (bfloat16[1, 1, 10] logits, {tokens} present_0) {{
            a = Cast<to=16>(input_ids) b = Unsqueeze(a, outer) present_0 = Concat<axis=2>(past_0, b)
            c = Cast<to=1>(present_0) d = ReduceSum<keepdims=0>(c)
            e = Sub(words, d) f = Abs(e) h = Neg(f) logits = Cast<to=16>(h)
        }}""",
        outer=np.int64([1, 3]),
        words=np.arange(10, dtype=np.float32).reshape(1, 1, 10),
    )
    onnx.save(model, tmp_path / "model.onnx")
    edit(tmp_path / "config.json", vocab_size=10)
    assert list(Decoder(tmp_path, engine=engine).generate([1, 0], 4)) == [1, 2, 4, 8]


def move_model(folder, name):
    (folder / name).parent.mkdir(exist_ok=True)
    return (folder / "model.onnx").rename(folder / name)


@pytest.mark.parametrize(
    "name", ["model.onnx", "onnx/model.onnx", "onnx/decoder_model_merged.onnx"]
)
def test_the_model_is_found(folder, name):
    path = move_model(folder, name)
    assert (
        answer(folder) == answer(f"{folder}/") == answer(path) == answer(path.parent) == [4, 5, 6]
    )


def test_another_model_is_chosen_by_its_name(folder, monkeypatch):
    path = move_model(folder, "onnx/model_q4.onnx")
    with pytest.raises(FerruleError, match=r"it has no model\.onnx or onnx/model\.onnx"):
        answer(folder)
    monkeypatch.chdir(path.parent)
    assert answer(path) == answer(path.name) == [4, 5, 6]


def test_settings_saved_on_windows(folder):
    text = json.dumps(json.loads((folder / "config.json").read_text()), indent=2)
    (folder / "config.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert answer(folder) == [4, 5, 6]


@pytest.mark.parametrize(
    ("config", "generation", "stops"),
    [
        ({"eos_token_id": [9, 6]}, {}, (9, 6)),
        ({"eos_token_id": None}, {}, ()),
        ({"text_config": None}, {}, (7,)),
        ({"text_config": {"eos_token_id": 5}}, {}, (5,)),
        ({}, {"eos_token_id": [0, 8]}, (0, 8)),
        ({}, {"eos_token_id": 0}, (0,)),
        ({}, {"eos_token_id": None}, (7,)),
    ],
)
def test_end_tokens(folder, config, generation, stops):
    edit(folder / "config.json", **config)
    edit(folder / "generation_config.json", **generation)
    assert Decoder(folder, engine="reference").stops == stops


def test_genais_settings_come_first(tmp_path):
    folder = genai(tmp_path)
    model = json.loads((folder / "genai_config.json").read_text())["model"]
    model["decoder"]["filename"], model["eos_token_id"] = move_model(folder, "x.onnx").name, [4, 5]
    edit(folder / "genai_config.json", model=model)
    edit(folder / "config.json", vocab_size=5, n_positions=9)
    decoder = Decoder(folder, engine="reference")
    assert (decoder.stops, decoder.context) == ((4, 5), CONTEXT)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("config.json", None, "it has no genai_config.json or config.json"),
        ("config.json", b"{", "config.json is not JSON"),
        ("config.json", b"[1]", "config.json is not a JSON object"),
        ("config.json", b"\xff\xfe{\0", "cannot read config.json"),
        ("config.json", b'{"n_head": 2}', "config.json is not a decoder's.*vocab_size"),
        ("config.json", b'{"vocab_size": Infinity}', "config.json is not a decoder's"),
        ("config.json", b'{"vocab_size": 10, "head_dim": -1}', "out of range"),
        ("config.json", b'{"vocab_size": 10, "head_dim": 1e30}', "out of range"),
        ("genai_config.json", b'{"model": []}', "genai_config.json is not a decoder's"),
        ("generation_config.json", b"nonsense", "generation_config.json is not JSON"),
        ("model.onnx", None, "it has no model.onnx"),
        ("model.onnx", b"nonsense", "model.onnx: "),
    ],
)
def test_a_missing_or_damaged_file(folder, name, contents, message):
    (folder / name).unlink(missing_ok=True)
    if contents:
        (folder / name).write_bytes(contents)
    with pytest.raises(FerruleError, match=message) as caught:
        answer(folder)
    assert str(folder) in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("past_key_values", "memory", "export it with its KV cache"),
        ("logits", "scores", "it must give logits"),
        ("present.0.key", "other", "no output continues the input 'past_key_values.0.key'"),
        ("input_ids", "pixels", "nothing to give the input 'pixels'"),
    ],
)
def test_a_model_that_is_no_decoder(folder, old, new, message):
    graph = (model := onnx.load(folder / "model.onnx")).graph
    for x in (*graph.input, *graph.output):
        x.name = x.name.replace(old, new)
    for names in (each for node in graph.node for each in (node.input, node.output)):
        names[:] = [name.replace(old, new) for name in names]
    onnx.save(model, folder / "model.onnx")
    with pytest.raises(FerruleError, match=message):
        answer(folder)


@pytest.mark.parametrize(
    ("source", "message"),
    [("nowhere", "no such folder"), (b"model", "not bytes"), ("hf://owner", "hf://owner/repo")],
)
def test_a_bad_source(source, message):
    with pytest.raises(FerruleError, match=message):
        answer(source)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The folder of the repository's commit. A branch moves on once it has given a file."""
    hub = Hub(tmp_path)

    def download(repo, name, revision=None):
        if not (hub.remote / hub.names.get(revision, revision) / name).is_file():
            raise EntryNotFoundError(name)
        return hub.file(repo, name, revision)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", hub.names_in)
    return hub.remote / OLD


@pytest.mark.parametrize("rest", ["", "/", f"@{OLD}", "/onnx", "/onnx/model.onnx"])
def test_a_repository(hub, rest):
    move_model(counting(hub, eos_token_id=7), "onnx/model.onnx")
    assert answer(f"hf://owner/repo{rest}") == [4, 5, 6]


def test_a_subfolder_brings_its_side_file_from_one_commit(hub, folder_of):
    shutil.copytree(folder_of("genai-int4"), hub / "cpu/int4", copy_function=shutil.copyfile)
    here, there = Decoder(folder_of("genai-int4")), Decoder("hf://owner/repo/cpu/int4")
    assert there.logits(prompt(5)).tobytes() == here.logits(prompt(5)).tobytes()


def test_a_repository_with_no_model(hub):
    edit(hub / "config.json", vocab_size=10)
    with pytest.raises(FerruleError, match=r"hf://owner/repo: it has no model\.onnx"):
        answer("hf://owner/repo")


def test_a_hub_that_is_out_of_reach(monkeypatch):
    def download(repo, name, revision=None):
        raise LocalEntryNotFoundError(name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(FerruleError, match="the hub cannot be reached"):
        answer("hf://owner/repo")

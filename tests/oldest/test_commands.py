"""Every command on every format. `make oldest` runs this on each dependency's lowest version.

So it imports no peer, and builds its models with only what Ferrule itself needs.
"""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
import pytest
import tflite
from packaging.version import Version
from PIL import Image

import ferrule
from ferrule.cli import app, main
from tests.generation.folders import speaking
from tests.oldest.requirements import floors
from tests.tensorflow_format.graphs import FLOAT, Graph, Shape, save

X = np.uint8([[0, 10, 20, 30], [40, 50, 60, 255]])
W = np.float32([[1, 2, 3, 4], [5, 6, 7, -8]])


def onnx_model():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]>
        m (float[2, 4] x) => (float[2, 4] y) { y = Mul(x, w) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    return "m.onnx"


def tflite_model():
    b = flatbuffers.Builder()

    def table(kind, **fields):
        getattr(tflite, f"{kind}Start")(b)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(b, value)
        return getattr(tflite, f"{kind}End")(b)

    def tables(*offsets):
        b.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            b.PrependUOffsetTRelative(offset)
        return b.EndVector()

    def integers(*numbers):
        return b.CreateNumpyVector(np.int32(numbers))

    tensors = [
        table("Tensor", Name=b.CreateString(name), Shape=integers(2, 4), Buffer=int(name == "w"))
        for name in "xwy"
    ]
    node = table("Operator", Inputs=integers(0, 1), Outputs=integers(2))
    ends = {"Inputs": integers(0), "Outputs": integers(2)}
    graph = table("SubGraph", Tensors=tables(*tensors), Operators=tables(node), **ends)
    codes = tables(table("OperatorCode", DeprecatedBuiltinCode=tflite.BuiltinOperator.MUL))
    buffers = tables(table("Buffer"), table("Buffer", Data=b.CreateByteVector(W.tobytes())))
    model = table("Model", Version=3, OperatorCodes=codes, Subgraphs=tables(graph), Buffers=buffers)
    b.Finish(model, b"TFL3")
    Path("m.tflite").write_bytes(b.Output())
    return "m.tflite"


def saved_model(w=W, operator="Mul"):
    g = Graph()
    weight = g.ReadVariableOp(g.VarHandleOp(name="w", dtype=FLOAT, shape=Shape(w.shape)))
    y = getattr(g, operator)(g.input("x"), weight)
    Path("saved").mkdir()
    return save(Path("saved"), g, {"serving_default": ({"x": "x"}, {"y": y})}, {"w": w})


def is_right(model):
    return np.array_equal(ferrule.load(model).run({"x": np.float32(X)})["y"], X * W)


# Each command's arguments, and what must hold of its JSON and its files.
COMMANDS = {
    "run": (
        "{} x.png --shape 2,4 --save y.npz",
        lambda r: r["outputs"][0]["values"] == np.load("y.npz")["y"].tolist() == (X * W).tolist(),
    ),
    "bench": ("{} x.npy --seconds 0", lambda r: r["runs"] >= 3),
    "profile": (
        "{} x.npy --seconds 0 --trace t.json",
        lambda r: r["steps"] and json.loads(Path("t.json").read_text()),
    ),
    "inspect": ("{} x.npy", lambda r: r["plan"]["steps"]),
    "check": (
        "{} x.npy --html r.html",
        lambda r: r["passed"] and "<svg" in Path("r.html").read_text(),
    ),
    "compile": (
        "{} x.npy --cache shipped",
        lambda r: 0 < len(r["variants"]) == len(list(Path("shipped").glob("*-program-*"))),
    ),
    "export": ("{} x.npy -o out", lambda r: b"net_run" in Path("out/net.o").read_bytes()),
    "convert": ("{} x.npy -o out.onnx", lambda r: is_right("out.onnx")),
    "selftest": ("softmax --effort 0", lambda r: r["passed"] and r["cases"]),
}
OTHERS = ["cache list", "cache clear"]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    Image.fromarray(X.astype(np.uint16) * 257).save("x.png")  # older Pillows misread 16 bits

    def call(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        printed = capsys.readouterr()
        assert (stop.value.code or 0) == status, printed.err
        return printed

    return call


@pytest.mark.skipif("FERRULE_OLDEST" not in os.environ, reason="for `make oldest`")
def test_the_versions_are_the_lowest():
    for name, floor in floors().items():
        assert Version(version(name)) == Version(floor), name


def test_every_command_is_listed():
    names = {command.name or command.callback.__name__ for command in app.registered_commands}
    assert names == {*COMMANDS, "generate", "quantize", "exec", "help"}
    groups = ((g.name, g.typer_instance.registered_commands) for g in app.registered_groups)
    assert {f"{g} {c.name or c.callback.__name__}" for g, cs in groups for c in cs} == set(OTHERS)


@pytest.mark.parametrize("make", [onnx_model, tflite_model, saved_model])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_command(cli, command, make):
    arguments, holds = COMMANDS[command]
    assert holds(json.loads(cli(f"{command} {arguments.format(make())} --json").out))


@pytest.mark.parametrize("make", [onnx_model, tflite_model, saved_model])
def test_the_cache_is_filled_listed_and_cleared(cli, make):
    def listed():
        return json.loads(cli("cache list --cache shipped --json").out)["models"]

    cli(f"compile {(model := make())} x.npy --cache shipped")
    y = ferrule.load(model, cache="shipped", compile=False).run({"x": np.float32(X)})["y"]
    assert np.array_equal(y, X * W) and listed()[0]["programs"] >= 1
    assert "Removed" in cli("cache clear --cache shipped").out and not listed()


def dense_onnx(w):
    model = onnx.parser.parse_model(
        """<ir_version: 6, opset_import: ["": 11]>
        m (float[1, 128] x) => (float[1, 128] y) { y = MatMul(x, w) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights")
    return "m.onnx"


def dense_saved_model(w):
    return saved_model(w, "MatMul")


@pytest.mark.parametrize("make", [dense_onnx, dense_saved_model])
@pytest.mark.parametrize(("options", "bound"), [("", 0.05), ("--weights 4", 0.25)])
def test_quantize(cli, make, options, bound):
    w, x = np.random.default_rng(0).standard_normal((2, 128, 128), np.float32)
    np.savez("x.npz", x=x[1:, None])
    cli(f"quantize {make(w)} --data x.npz {options} -o q.onnx --html q.html")
    y = ferrule.load("q.onnx").run({"x": x[:1]})["y"]
    assert 0 < np.linalg.norm(y - x[0] @ w) < bound * np.linalg.norm(y)
    assert Path("q.onnx").stat().st_size < 0.3 * w.nbytes


def test_generate(cli):
    speaking(Path("lm"), "?né!", chat_template="{{ messages[0].content }}?")
    assert cli("generate lm hello").out == "né!\n"
    assert "--max-tokens" in cli("generate --help").out


@pytest.mark.parametrize("command", [*COMMANDS, "quantize", *OTHERS])
def test_help_and_mistakes(cli, command):
    assert "Print JSON" in cli(f"{command} --help").out
    assert cli(f"{command} -h").out == cli(f"{command} --help").out
    assert "No such option" in cli(f"{command} --nonsense", status=2).err


def test_the_version_and_the_manual(cli):
    assert cli("--version").out == f"ferrule {ferrule.__version__}\n"
    assert cli("help errors").out.startswith("# Bad input")
    assert cli("help run").out == cli("run --help").out


def test_a_missing_argument_is_named(cli):
    assert "MODEL" in cli("run", status=2).err
    assert "Missing option" in cli("convert m.onnx", status=2).err


def test_progress_on_a_terminal(cli, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    printed = cli(f"bench {onnx_model()} --seconds 0")
    assert "Latency" in printed.out and "Timing" in printed.err


def test_a_graph_in_text(cli):
    node = 'node {{ name: "{}" op: "{}" {} attr {{ key: "{}" value {{ type: DT_FLOAT }} }} }}\n'
    text = node.format("x", "Placeholder", "", "dtype") + node.format("y", "Neg", 'input: "x"', "T")
    Path("m.pbtxt").write_text(text)
    (y,) = json.loads(cli("run m.pbtxt x.npy --json").out)["outputs"]
    assert y["values"] == (-np.float32(X)).tolist()


def test_attention_groups_its_heads():
    """Its body comes from the installed onnx."""
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 23]>
        m (float[1,4,1,1] q, float[1,2,1,1] v) => (float[1,4,1,1] y) { y = Attention(q, v, v) }"""
    )
    feeds = {"q": np.ones((1, 4, 1, 1), "f4"), "v": np.float32([3, 5]).reshape(1, 2, 1, 1)}
    assert ferrule.load(model.SerializeToString()).run(feeds)["y"].ravel().tolist() == [3, 3, 5, 5]


@pytest.mark.parametrize("path", ["m.onnx", "saved/saved_model.pb"])
def test_a_model_in_the_hubs_cache(cli, path):
    """In a new process, since the client reads its settings once."""
    commit, repo = "0" * 40, Path("hub/models--owner--repo")
    (repo / "refs").mkdir(parents=True)
    (repo / "refs/main").write_text(commit)
    (snapshot := repo / "snapshots" / commit).mkdir(parents=True)
    for name in (onnx_model(), "weights", saved_model()):
        shutil.move(name, snapshot)
    command = [sys.executable, "-m", "ferrule", "run", f"hf://owner/repo/{path}", "x.npy", "--json"]
    offline = os.environ | {"HF_HUB_CACHE": str(repo.parent.absolute()), "HF_HUB_OFFLINE": "1"}
    report = json.loads(subprocess.check_output(command, env=offline))
    assert report["outputs"][0]["values"] == (X * W).tolist()

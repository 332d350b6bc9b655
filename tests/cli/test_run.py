"""`ferrule run`: arrays in, arrays and labels out."""

from pathlib import Path

import numpy as np
import pytest

from ferrule import FerruleError
from ferrule.cli.files import save_arrays

X = np.arange(6, dtype=np.float32).reshape(2, 3)
PAIR = {"a": ("float32", [2, "n"]), "b": ("float32", [2, "n"])}


def test_prints_outputs(cli, negate, engine):
    np.save("x.npy", X + 1)
    outcome = cli("run", negate(2, 3), "x.npy", "--engine", engine, "--threads", 2)
    assert outcome == (0, "y  float32[2,3]\n  [[-1. -2. -3.]\n   [-4. -5. -6.]]\n", "")


@pytest.mark.parametrize(
    "saved", [np.asfortranarray(X), X.astype(">f4"), X.astype("f8"), X.astype(">i2")]
)
def test_any_way_of_saving_an_array_gives_the_same(cli, negate, saved):
    np.save("x.npy", saved)
    assert cli("run", negate(2, 3), "x.npy", "--json").values == (-X).tolist()


@pytest.mark.parametrize(
    ("dtype", "value"), [("int32", 0.5), ("int32", 2**40), ("int32", np.nan), ("float32", 1e300)]
)
def test_values_that_do_not_fit_are_refused(cli, negate, dtype, value):
    np.save("x.npy", [value])
    error = cli("run", negate(1, dtype=dtype), "x.npy").error
    assert "x.npy" in error and f"do not fit in {dtype}" in error


@pytest.mark.parametrize(
    "inputs",
    [["both.npz"], ["b=ones.npy", "a=x.npy"], ["b=1", "a=both.npz"], ["a=unnamed.npz", "b=1.0"]],
)
def test_ways_to_name_inputs(cli, onnx_file, inputs):
    np.savez("both.npz", b=np.ones_like(X), a=X)
    np.savez("unnamed.npz", X)
    np.save("x.npy", X)
    np.save("ones.npy", np.ones_like(X))
    model = onnx_file(PAIR, ("Sub", "a", "b", "y"))
    assert cli("run", model, *inputs, "--json").values == (X - 1).tolist()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["x.npy"], "say which of ['a', 'b']"),
        (["a=x.npy"], "'b'"),
        (["c=x.npy"], "no input is named 'c'"),
        (["a=x.npy", "a=x.npy"], "given twice"),
        (["a=absent.npy"], "absent.npy"),
        (["a=cut.npy"], "cannot read cut.npy"),
        (["a=objects.npy"], "cannot read objects.npy"),
        (["a=text.npy"], "expected numbers"),
        (["other.npz"], "other.npz holds ['a', 'c']"),
        (["a=x.npy", "b=1", "--shape", "2,4"], "--shape says otherwise"),
        (["a=x.npy", "b=1", "--mean", "3"], "apply to images"),
    ],
)
def test_bad_inputs_are_named(cli, onnx_file, inputs, message):
    np.save("x.npy", X)
    np.save("objects.npy", np.array([{}]))
    np.save("text.npy", np.array(["1"]))
    np.savez("other.npz", a=X, c=X)
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-3])
    assert message in cli("run", onnx_file(PAIR, ("Sub", "a", "b", "y")), *inputs).error


def test_a_file_name_may_hold_an_equals_sign(cli, negate):
    np.save("step=3.npy", X)
    assert cli("run", negate(2, 3), "step=3.npy", "--json").values == (-X).tolist()


def test_json_stays_valid_past_finite_numbers(cli, negate):
    np.save("x.npy", [np.nan, np.inf, -np.inf, 1])
    assert cli("run", negate(4), "x.npy", "--json").values == ["NaN", "-Infinity", "Infinity", -1]


def test_cuts_the_graph(cli, onnx_file):
    nodes = ("Neg", "x", "a"), ("Add", "a", "a", "b"), ("Exp", "b", "y")
    model = onnx_file({"x": ("float32", [2])}, *nodes)
    assert cli("run", model, "a=3", "--from", "a", "--to", "b", "--json").values == [6, 6]


@pytest.mark.parametrize("name", ["y", "file", "allow_pickle", "a/b:0", "../up", "y.npy", "ü"])
def test_saves_under_any_output_name(cli, onnx_file, name):
    model = onnx_file({"x": ("float32", [2])}, ("Neg", "x", name))
    assert cli("run", model, "x=3", "--save", "out.npz").status == 0
    with np.load("out.npz") as saved:
        assert {key: x.tolist() for key, x in saved.items()} == {name: [-3, -3]}


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(*arguments, **options):
        raise OSError(28, "No space left on device")

    path = tmp_path / "out.npz"
    path.write_bytes(b"old")
    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(FerruleError, match=r"out\.npz: No space"):
        save_arrays(path, {"y": X})
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("place", ["absent/out.npz", "."])
def test_a_place_that_cannot_be_written_is_named(cli, negate, place):
    assert f"cannot write {Path(place)}" in cli("run", negate(1), "x=1", "--save", place).error


@pytest.mark.parametrize("text", ["ant\nbee\ncat", "\ufeffant\r\nbee\r\ncat\r\n\r\n"])
def test_labels(cli, negate, text):
    Path("labels.txt").write_bytes(text.encode())
    np.save("x.npy", [[-2, -1, -3]])
    outcome = cli("run", negate(1, 3), "x.npy", "--labels", "labels.txt", "--top", 2, "--json")
    assert outcome.json["top"] == [
        {"class": 2, "label": "cat", "score": 3},
        {"class": 0, "label": "ant", "score": 2},
    ]


@pytest.mark.parametrize("classes", [1000, 1001])
@pytest.mark.parametrize("lines", [1000, 1001])
def test_a_background_class_shifts_no_label(cli, negate, classes, lines):
    names = ["background", *(f"class {i}" for i in range(1000))]
    Path("labels.txt").write_text("\n".join(names[-lines:]))
    np.save("x.npy", -1.0 * (np.array(names[-classes:]) == "class 7"))
    outcome = cli("run", negate(classes), "x.npy", "--labels", "labels.txt", "--json")
    assert outcome.json["top"][0]["label"] == "class 7"


def test_labels_that_fit_no_output_are_refused(cli, negate):
    Path("labels.txt").write_text("a\nb\nc\n")
    assert "3 labels" in cli("run", negate(1, 4), "x=1", "--labels", "labels.txt").error


@pytest.mark.parametrize(
    "model", ["coral_mobilenet_v1_0.25_128_quant", "coral_tf2_mobilenet_v2_1.0_224_ptq"]
)
def test_a_quantized_classifier_sees_a_cat(cli, corpus, model):
    photo, labels = corpus / "images/chelsea.png", corpus / "images/imagenet_labels.txt"
    outcome = cli("run", corpus / f"tflite/{model}.tflite", photo, "--labels", labels, "--json")
    best = outcome.json["top"][0]
    assert best["label"] in ("Egyptian cat", "tabby", "tiger cat")
    assert 0.2 < best["score"] <= 1

"""`ferrule check` passes on every model of the corpus."""

import json

import numpy as np
import pytest

from benchmarks import models
from ferrule.cli import main
from tests.support import corpus, hub
from tests.tensorflow_format.recordings import read

MODELS = sorted(
    path
    for folder in ("onnx", "tf", "tflite")
    for path in (corpus() / folder).iterdir()
    if path.suffix != ".npz"
)
# Sizes and contents that the file leaves open.
ARGUMENTS = {
    "rapidocr_ch_PP-OCRv4_rec_infer": ["--shape", "1,3,48,96"],
    "silero_vad": ["sr=16000", "--shape", "1,576"],
}


def assert_passes(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["check", *map(str, arguments), "--json"])
    out, err = capsys.readouterr()
    assert out, err
    report = json.loads(out)
    assert report["passed"] and not stop.value.code, report["findings"]
    assert report["outputs"] and any(step["launches"] for step in report["steps"])


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.name)
def test_corpus_model(path, capsys, tmp_path):
    arguments = ARGUMENTS.get(path.stem, [])
    if (recording := path.with_suffix(".io.npz")).exists():
        feeds, outputs = read(recording)
        np.savez(tmp_path / "in.npz", **feeds)
        cuts = [f"--from={name}" for name in feeds] + [f"--to={name}" for name in outputs]
        arguments = [tmp_path / "in.npz", *cuts]
    assert_passes(capsys, path, *arguments)


def test_resnet(capsys):
    with hub():
        path = models.resnet(18)
    assert_passes(capsys, path)


@pytest.mark.parametrize("quantized", [False, True])
def test_minilm(quantized, capsys, tmp_path):
    with hub():
        path = models.minilm(quantized)
    np.save(tmp_path / "ids.npy", np.random.default_rng(0).integers(1000, 30000, (1, 32)))
    assert_passes(capsys, path, f"input_ids={tmp_path / 'ids.npy'}")

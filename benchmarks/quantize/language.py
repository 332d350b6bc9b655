"""SmolLM2-135M with 4-bit weights, beside the file of ONNX Runtime GenAI's builder."""

import json
import subprocess
import tempfile
import venv
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import snapshot_download

import ferrule
from benchmarks import report
from benchmarks.quantize.subjects import FOLDER
from benchmarks.text import models, perplexity

SIZE = "135M"


def float_model() -> Path:
    return models.made(models.FOLDER / f"{SIZE}-fp32", build) / "model.onnx"


def build(folder: Path) -> None:
    """The builder's float32 file, which has the graph of its 4-bit one."""
    source = snapshot_download(f"HuggingFaceTB/SmolLM2-{SIZE}-Instruct")
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        venv.create(scratch, with_pip=True)
        python = [Path(scratch, "bin", "python"), "-m"]
        subprocess.run([*python, "pip", "install", "--quiet", *models.MAKER_NEEDS], check=True)
        builder = ["onnxruntime_genai.models.builder", "-i", source, "-o", folder, "-c", scratch]
        options = ["-p", "fp32", "-e", "cpu", "--extra_options", "hf_token=false"]
        subprocess.run([*python, *builder, *options], check=True, capture_output=True)


def measure(path: Path) -> float:
    """The perplexity in ONNX Runtime, with its default settings."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    decoder, losses = models.settings(SIZE)["decoder"], []
    empty = np.empty((1, decoder["num_key_value_heads"], 0, decoder["head_size"]), np.float32)
    for text in perplexity.windows(SIZE):
        ids = np.array([text[:-1]], np.int64)
        mask = np.ones_like(ids)
        known = {"input_ids": ids, "attention_mask": mask, "position_ids": mask.cumsum(1) - 1}
        feeds = {x.name: known.get(x.name, empty) for x in session.get_inputs()}
        [logits] = session.run(["logits"], feeds)
        losses += perplexity.losses(logits[0, perplexity.PROMPT - 1 :], text)
    return float(np.exp(np.mean(losses)))


def kept(name: str, path: Callable[[], Path]) -> list[float]:
    """The size and perplexity of a file that Ferrule did not write."""

    def write(draft: Path) -> None:
        size = sum(file.stat().st_size for file in path().parent.glob("model.onnx*"))
        draft.write_text(json.dumps([size, measure(path())]))

    return json.loads(models.made(FOLDER / f"smollm2-{name}.json", write).read_text())


def print_table(scratch: Path) -> None:
    ours = scratch / "model.onnx"
    ours.write_bytes(ferrule.quantize(float_model(), weights=4, threads=1).data)
    rows = {
        "float32": kept("float", float_model),
        "GenAI's builder, 4 bits": kept("genai", lambda: models.int4(SIZE) / "model.onnx"),
        "`--weights 4`, no samples": [ours.stat().st_size, measure(ours)],
    }
    print(report.row(f"SmolLM2-{SIZE}", "MB", "Perplexity"), "|---|---:|---:|", sep="\n")
    for name, (size, figure) in rows.items():
        print(report.row(name, f"{size / 1e6:.1f}", f"{figure:.2f}"))

"""SmolLM2 with 4-bit weights, in the form that each engine reads, made when first needed."""

import json
import os
import shutil
import subprocess
import tempfile
import venv
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.models import CACHE, CORPUS

SIZES = ("135M", "360M")
FOLDER = CACHE / "decoders"
MAKER = CORPUS / "make_decoders.py"
MAKER_NEEDS = ["torch==2.13.0", "transformers", "onnxscript", "onnxruntime-genai==0.18.0", "gguf"]


def are_available() -> bool:
    return FOLDER.exists() or MAKER.exists()


def int4(size: str) -> Path:
    """The folder that GenAI's builder writes."""
    return made(FOLDER, run_maker) / f"{size}-int4"


def pruned(size: str) -> Path:
    """The same with logits for the last token only, which GenAI leaves to the file."""
    return made(FOLDER / f"{size}-int4-pruned", partial(prune, int4(size)))


def q4_0(size: str) -> Path:
    source = made(FOLDER, run_maker) / f"{size}-F16.gguf"
    return made(FOLDER / f"{size}-Q4_0.gguf", partial(quantize, source))


def settings(size: str) -> dict[str, Any]:
    return json.loads((int4(size) / "genai_config.json").read_text())["model"]


def made(path: Path, make: Callable[[Path], None]) -> Path:
    """A file or folder, which appears only once it is whole."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(draft := Path(scratch, path.name))
            draft.replace(path)
    return path


def run_maker(folder: Path) -> None:
    """In an environment that is thrown away, because nothing else needs PyTorch."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as environment:
        venv.create(environment, with_pip=True)
        python = Path(environment, "bin", "python")
        subprocess.run([python, "-m", "pip", "install", "--quiet", *MAKER_NEEDS], check=True)
        no_telemetry = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
        subprocess.run([python, MAKER, folder], check=True, env=no_telemetry)


def prune(source: Path, folder: Path) -> None:
    """Has the effect of the builder's `prune_lm_head` option, and keeps the very same weights."""
    shutil.copytree(source, folder)
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    graph = model.graph
    at, head = next((i, n) for i, n in enumerate(graph.node) if "logits" in n.output)
    graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1], np.int64), "last"))
    gather = onnx.helper.make_node("Gather", [head.input[0], "last"], ["last_hidden"], axis=1)
    head.input[0] = "last_hidden"
    graph.node.insert(at, gather)
    for value in [*graph.output, *graph.value_info]:
        if value.name == "logits":
            value.type.tensor_type.shape.dim[1].dim_value = 1
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def quantize(source: Path, path: Path) -> None:
    import llama_cpp

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), options):
        raise RuntimeError(f"llama.cpp cannot quantize {source}")

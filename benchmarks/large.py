"""The models whose memory the start-up benchmark measures. Each is built once, and kept."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.gpt2 import gpt2
from benchmarks.models import CACHE, download, minilm

BLOCK = 32  # 4-bit weights that share a scale
WIDTH, LAYERS = 4096, 36  # of the made-up model: 2.4 GB


def kept(write: Callable[[Path], None]) -> Callable[[], Path]:
    return kept_as(write.__name__, write)


def kept_as(name: str, write: Callable[[Path], None]) -> Callable[[], Path]:
    """`write` saves a model at the path that it is given, with any side files beside it."""

    def path() -> Path:
        if not (folder := CACHE / name).exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                (draft := Path(scratch, "draft")).mkdir()
                write(draft / "model.onnx")
                draft.rename(folder)
        return folder / "model.onnx"

    return path


@kept
def distilgpt2(path: Path) -> None:
    from safetensors.numpy import load_file

    model = gpt2(load_file(download("distilbert/distilgpt2", "model.safetensors")))
    onnx.save(model, path, save_as_external_data=True, location="model.onnx_data")


@kept
def minilm_4bit(path: Path) -> None:
    """Its products become `MatMulNBits`, and its embeddings stay floats."""
    model = onnx.load(minilm())
    graph, stored = model.graph, {x.name: x for x in model.graph.initializer}
    for node in graph.node:
        if node.op_type == "MatMul" and (weights := stored.get(node.input[1])):
            depth, columns = weights.dims
            blocks = numpy_helper.to_array(weights).T.reshape(columns, -1, BLOCK)
            scales = abs(blocks).max(-1) / 7
            codes = (np.rint(blocks / scales[..., None]) + 8).astype(np.uint8)
            packed, name = codes[..., ::2] | codes[..., 1::2] << 4, weights.name
            weights.CopyFrom(numpy_helper.from_array(packed, name))
            graph.initializer.append(numpy_helper.from_array(scales, f"{name}_scales"))
            node.op_type, node.domain = "MatMulNBits", "com.microsoft"
            node.input.append(f"{name}_scales")
            sizes = {"K": depth, "N": columns, "bits": 4, "block_size": BLOCK}
            node.attribute.extend(helper.make_attribute(*pair) for pair in sizes.items())
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, path)


@kept
def dense_layers(path: Path) -> None:
    """A chain of products by random matrices, each in a side file of its own: "h0" to "y"."""
    steps = " ".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(LAYERS))
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]>'
        f"g (float[n, {WIDTH}] h0) => (float[n, {WIDTH}] y) {{ {steps} y = Relu(h{LAYERS}) }}"
    )
    random = np.random.default_rng(0)
    for name in (f"w{i}" for i in range(LAYERS)):
        weights = random.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5
        weights.tofile(path.with_name(name))
        tensor = model.graph.initializer.add(name=name, dims=weights.shape)
        tensor.data_type, tensor.data_location = tensor.FLOAT, tensor.EXTERNAL
        tensor.external_data.add(key="location", value=name)
    onnx.save(model, path)

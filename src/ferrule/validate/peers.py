"""Running a model on its format's own engine, with that engine's most exact settings."""

import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from ferrule.errors import FerruleError, blame
from ferrule.formats import TensorInfo
from ferrule.graph import Array
from ferrule.model import Model
from ferrule.ops import expect

Arrays = Mapping[str, Array]


def _onnxruntime(ort: Any, model: Model, feeds: Arrays) -> Arrays:
    options = ort.SessionOptions()
    options.log_severity_level = 4  # errors arrive as exceptions
    options.add_session_config_entry("session.x64quantprecision", "1")  # or 8-bit sums saturate
    if folder := model.network.file.folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(folder))
    session = ort.InferenceSession(model.network.file.whole(), options, ["CPUExecutionProvider"])
    names = [y.name for y in session.get_outputs()]
    results = dict(zip(names, session.run(names, feeds), strict=True))
    for y in (y for y in model.outputs if y.labels and not y.is_text):
        results[y.name] = [[row[key] for key in y.labels] for row in results[y.name]]
    return results


def _litert(litert: Any, model: Model, feeds: Arrays) -> Arrays:
    interpreter = litert.Interpreter(
        model_content=model.network.file.whole(),
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
    )
    if (signature := model.network.options.signature) is not None:
        return dict(interpreter.get_signature_runner(signature)(**feeds))
    inputs = {x["name"]: x["index"] for x in interpreter.get_input_details()}
    for name, index in inputs.items():
        interpreter.resize_tensor_input(index, feeds[name].shape)
    interpreter.allocate_tensors()
    for name, index in inputs.items():
        interpreter.set_tensor(index, feeds[name])
    interpreter.invoke()
    return {y["name"]: interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()}


def _as_ours(result: Any, info: TensorInfo) -> Array:
    """ONNX Runtime gives floats of 8 bits as their bytes."""
    is_bits = info.is_small_float and np.asarray(result).dtype == info.stored_as
    return np.asarray(result).view(info.dtype) if is_bits else np.asarray(result, info.dtype)


# Each one's format, package, module and runner.
PEERS = {
    "onnxruntime": ("onnx", "onnxruntime", "onnxruntime", _onnxruntime),
    "litert": ("tflite", "ai-edge-litert", "ai_edge_litert.interpreter", _litert),
}


def run_peer(peer: str, model: Model, feeds: Arrays) -> dict[str, Array]:
    expect(peer in PEERS, f"unknown peer {peer!r}: choose from {', '.join(PEERS)}")
    kind, package, module, run = PEERS[peer]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        library = import_module(module)
    except ImportError as error:
        raise FerruleError(f"{peer} is not installed: pip install {package}") from error
    with blame(model.network.name):
        expect(model.format == kind, f"{peer} runs {kind} models, and this is {model.format}")
        is_cut = model.network.options.inputs or model.network.options.outputs
        expect(not is_cut, f"{peer} runs whole models, so the graph cannot be cut")
        try:
            results = run(library, model, feeds)
            return {y.name: _as_ours(results[y.name], y) for y in model.outputs}
        except Exception as error:  # theirs share no narrower base
            raise FerruleError(f"{peer} cannot run it: {error}") from error

"""The rates that a model would reach at this machine's measured peaks, in tokens a second."""

import math

import onnx

from benchmarks.text import models
from benchmarks.text.engines import STEPS
from ferrule.codegen import Target
from ferrule.profiling import Peaks, measure_peaks

KV_BYTES = 4  # the file's keys and values are float32


def peaks(threads: int) -> Peaks:
    return measure_peaks(Target.host(), threads)


def prompt_rate(size: str, threads: int, tokens: int) -> float:
    """If only the 8-bit products took time. That of the logits is needed for one token."""
    operations = 0
    for node in products(graph(size)):
        k, n = (onnx.helper.get_node_attr_value(node, name) for name in "KN")
        operations += 2 * k * n * (1 if "logits" in node.output else tokens)
    return tokens * peaks(threads).integer_operations / operations


def decoding_rate(size: str, threads: int, prompt: int) -> float:
    """If a step only read the weights and the KV cache, at its mean length."""
    decoder = models.settings(size)["decoder"]
    counts = (decoder[name] for name in ("num_hidden_layers", "num_key_value_heads", "head_size"))
    cache = 2 * math.prod(counts) * KV_BYTES * (prompt + STEPS / 2)
    return peaks(threads).memory_bytes / (weight_bytes(graph(size)) + cache)


def weight_bytes(graph: onnx.GraphProto) -> int:
    """Of the products' weights and scales, as the file stores them."""
    names = {name for node in products(graph) for name in node.input}
    return sum(
        math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for tensor in graph.initializer
        if tensor.name in names
    )


def products(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for node in graph.node if node.op_type == "MatMulNBits"]


def graph(size: str) -> onnx.GraphProto:
    return onnx.load(models.int4(size) / "model.onnx", load_external_data=False).graph

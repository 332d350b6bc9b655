"""ONNX's checker and ONNX Runtime, as the judges of converted files."""

from collections import Counter

import onnx
import onnxruntime

from ferrule import formats
from ferrule.convert import Converter


def session(data):
    onnx.checker.check_model(data, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")  # float32
    return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])


def converter(source, inputs=None, outputs=None, signature=None):
    return Converter(formats.fetch(source), formats.Selection(inputs, outputs, signature))


def convert(source, feeds, **options):
    """The conversion of a path, bytes or an ONNX message."""
    is_message = isinstance(source, onnx.ModelProto)
    return converter(source.SerializeToString() if is_message else source).convert(feeds, **options)


def stored_bytes(data):
    """How many bytes of a file's constants are of each type."""
    sizes = Counter()
    for array in map(onnx.numpy_helper.to_array, onnx.load_from_string(data).graph.initializer):
        sizes[array.dtype.name] += array.nbytes
    return sizes

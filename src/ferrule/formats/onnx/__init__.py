"""ONNX models. Importing an operator family adds its operators to the table in `registry`."""

from ferrule.formats.onnx import (  # noqa: F401
    activations,
    attention,
    block_weights,
    casts,
    channels_last,
    control,
    dynamic,
    elementwise,
    experts,
    fused,
    grouped_attention,
    indexing,
    linear_attention,
    loops,
    microsoft,
    normalization,
    packed,
    products,
    quantized,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    scatter,
    selection,
    sequences,
    shapes,
    signal,
    standard_attention,
    windows,
)
from ferrule.formats.onnx.source import OnnxSource

__all__ = ["OnnxSource"]

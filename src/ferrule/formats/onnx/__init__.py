"""ONNX models. Importing an operator family adds its operators to the table in `registry`."""

from ferrule.formats.onnx import (  # noqa: F401
    activations,
    elementwise,
    indexing,
    normalization,
    products,
    reductions,
    resize,
    shapes,
    windows,
)
from ferrule.formats.onnx.source import OnnxSource

__all__ = ["OnnxSource"]

"""TFLite flatbuffers. Importing an operator family enters its functions in the table."""

from ferrule.formats.tflite import (  # noqa: F401
    activations,
    arithmetic,
    conversions,
    indexing,
    layers,
    lstm,
    normalizations,
    pooling,
    recurrent,
    reductions,
    resize,
    shapes,
)
from ferrule.formats.tflite.source import TFLiteSource

__all__ = ["TFLiteSource"]

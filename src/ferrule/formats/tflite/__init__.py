"""TFLite flatbuffers. Importing an operator family enters its functions in the table."""

from ferrule.formats.tflite import (  # noqa: F401
    activations,
    arithmetic,
    bidirectional,
    control,
    conversions,
    detection,
    indexing,
    layers,
    lstm,
    normalizations,
    pooling,
    random,
    recurrent,
    reductions,
    resize,
    shapes,
    spectral,
)
from ferrule.formats.tflite.source import TFLiteSource

__all__ = ["TFLiteSource"]

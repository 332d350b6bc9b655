"""TensorFlow models. Importing an operator family adds its operators to the table `IMPORTERS`."""

from ferrule.formats.tensorflow import (  # noqa: F401
    colors,
    control,
    elementwise,
    images,
    indexing,
    layers,
    linear,
    lists,
    quantized,
    recurrent,
    reductions,
    segments,
    shapes,
    special,
    spectral,
    variables,
)
from ferrule.formats.tensorflow.registry import IMPORTERS
from ferrule.formats.tensorflow.source import GraphSource, SavedModelSource

__all__ = ["IMPORTERS", "GraphSource", "SavedModelSource"]

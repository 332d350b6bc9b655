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
    random,
    recurrent,
    reductions,
    segments,
    shapes,
    special,
    spectral,
    suppression,
    tables,
    updates,
    variables,
    warps,
)
from ferrule.formats.tensorflow.registry import IMPORTERS
from ferrule.formats.tensorflow.source import GraphSource, SavedModelSource

__all__ = ["IMPORTERS", "GraphSource", "SavedModelSource"]

"""Ferrule compiles neural networks to machine code. `load` is the way in."""

from typing import TYPE_CHECKING

from ferrule.errors import FerruleError
from ferrule.formats import Quantization, TensorInfo
from ferrule.formats.custom import operator
from ferrule.generation import Decoder
from ferrule.model import Model, load
from ferrule.session import Session

if TYPE_CHECKING:
    from ferrule.quantizer import quantize
else:

    def __getattr__(name):
        """The quantizer is imported when it is first used, since it needs `onnx`."""
        if name != "quantize":
            raise AttributeError(f"module 'ferrule' has no attribute {name!r}")
        from ferrule.quantizer import quantize

        return quantize


__version__ = "0.1.0"

__all__ = [
    "Decoder",
    "FerruleError",
    "Model",
    "Quantization",
    "Session",
    "TensorInfo",
    "load",
    "operator",
    "quantize",
]

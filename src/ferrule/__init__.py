"""Ferrule compiles neural networks to machine code. `load` is the way in."""

from ferrule.errors import FerruleError
from ferrule.formats import Quantization, TensorInfo
from ferrule.formats.custom import operator
from ferrule.generation import Decoder
from ferrule.model import Model, load
from ferrule.session import Session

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
]

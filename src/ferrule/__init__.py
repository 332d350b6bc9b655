"""Ferrule compiles neural networks to machine code. `load` is the way in."""

from ferrule.errors import FerruleError
from ferrule.formats import Quantization, TensorInfo
from ferrule.formats.custom import operator
from ferrule.model import Model, load

__all__ = ["FerruleError", "Model", "Quantization", "TensorInfo", "load", "operator"]

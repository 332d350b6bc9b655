"""Weights as 16-bit floats."""

from dataclasses import dataclass

import numpy as np

from ferrule.graph import Value, constant
from ferrule.ops.elementwise import bitcast, cast
from ferrule.ops.weight_formats import WeightFormat


@dataclass(frozen=True)
class Float16(WeightFormat):
    bits: int = 16

    def decode(self, codes: Value) -> Value:
        return cast(codes, np.float32)

    def zero(self, codes: Value) -> Value:
        return constant(0, codes.dtype)


@dataclass(frozen=True)
class BFloat16(Float16):
    """The codes are uint16: the upper half of each float32."""

    def decode(self, codes: Value) -> Value:
        return bitcast(cast(codes, np.uint32) << 16, np.float32)

"""Weights as steps from an offset, with a scale and an offset for each block."""

from dataclasses import dataclass

import numpy as np

from ferrule.graph import Value
from ferrule.ops.elementwise import cast
from ferrule.ops.weight_formats import WeightFormat


@dataclass(frozen=True)
class Offset(WeightFormat):
    """Unlike a zero point, an offset can give a block whose scale is zero any value."""

    def decode(self, codes: Value, scale: Value, offset: Value) -> Value:
        return cast(codes, np.float32) * cast(scale, np.float32) + cast(offset, np.float32)

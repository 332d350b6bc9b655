"""Weights as indices into a table of levels, with a scale for each block."""

from dataclasses import dataclass

import numpy as np

from ferrule.graph import Value, apply
from ferrule.ops.elementwise import Lookup, cast
from ferrule.ops.weight_formats import WeightFormat

# The levels of bitsandbytes' two 4-bit types.
FP4 = tuple(sign * n / 12 for sign in (1, -1) for n in (0, 1 / 16, 8, 12, 4, 6, 2, 3))
NF4 = (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
    -0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0,
    0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
)  # fmt: skip


@dataclass(frozen=True)
class Codebook(WeightFormat):
    levels: tuple[float, ...] = ()

    def decode(self, codes: Value, scale: Value) -> Value:
        table = np.resize(np.array(self.levels, np.float32), 256)
        return apply(Lookup(table.tobytes(), table.dtype), codes) * cast(scale, np.float32)

"""Weights as floats of 16 bits or fewer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule.graph import DType, Value, apply, constant
from ferrule.ops.elementwise import Lookup, bitcast, cast
from ferrule.ops.weight_formats import WeightFormat


def small_float(name: str) -> DType:
    """One of `ml_dtypes`' types. Importing that can take longer than compiling a small model."""
    import ml_dtypes

    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def float_info(dtype: DType) -> Any:
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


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


@dataclass(frozen=True)
class TinyFloat(WeightFormat):
    """The codes are the bits of one of `ml_dtypes`' floats of 8 or 4 bits. A scale is optional."""

    name: str = ""

    def decode(self, codes: Value, scale: Value | None = None) -> Value:
        every = np.arange(256, dtype=np.uint8) & (1 << self.bits) - 1
        table = every.view(small_float(self.name)).astype(np.float32)
        x = apply(Lookup(table.tobytes(), table.dtype), codes)
        return x if scale is None else x * cast(scale, np.float32)

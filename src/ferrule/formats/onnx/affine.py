"""Tensors of integers that stand for `scale * (stored - zero_point)`.

DequantizeLinear gives a `Quantized` and computes nothing. An importer that can work on the
integers asks for one in its signature; every other importer gets the real values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ferrule import ops
from ferrule.graph import DType, Shape, Value, same


@dataclass(frozen=True)
class Quantized:
    """`scale` and `zero` are scalars, or have the rank of `stored` and broadcast to it."""

    stored: Value
    scale: Value
    zero: Value

    @property
    def dtype(self) -> DType:
        return self.scale.dtype

    @property
    def shape(self) -> Shape:
        return self.stored.shape

    @property
    def rank(self) -> int:
        return self.stored.rank

    @property
    def is_uniform(self) -> bool:
        """Whether one scale, known to be positive, and one zero point serve every element."""
        return self.scale.rank == self.zero.rank == 0 and (ops.scalar_of(self.scale) or 0) > 0

    @cached_property
    def centred(self) -> Value:
        """The int32 distances from the zero point: what integer products are taken of."""
        return ops.cast(self.stored, np.int32) - ops.cast(self.zero, np.int32)

    @cached_property
    def real(self) -> Value:
        product = ops.cast(self.centred, np.float32) * ops.cast(self.scale, np.float32)
        return ops.as_type(product, self.dtype)

    def holding(self, stored: Value) -> Quantized:
        return replace(self, stored=stored)

    def transposed(self, perm: Sequence[int]) -> Quantized:
        scale, zero = (ops.transpose(p, perm) if p.rank else p for p in (self.scale, self.zero))
        return Quantized(ops.transpose(self.stored, perm), scale, zero)

    def is_coded_as(self, scale: Value, zero: Value) -> bool:
        """Whether quantizing with these parameters would give back `stored`."""
        pairs = [(self.scale, scale), (self.zero, zero)]
        equal = all(a.dtype == b.dtype and ops.scalar_of(a) == ops.scalar_of(b) for a, b in pairs)
        exact = self.dtype == np.float32 and self.stored.dtype.itemsize <= 2
        return self.is_uniform and zero.data is not None and equal and exact

    def varies_only_along(self, *axes: int) -> bool:
        """Whether the scale is the same along every other axis, and so factors out of sums."""
        kept = ops.wrap_axes(axes, self.rank)
        return all(same(dim, 1) or axis in kept for axis, dim in enumerate(self.scale.shape))


def moved(x: Value | Quantized, function: Callable[[Value], Value]) -> Value | Quantized:
    """Apply a function that only picks among elements, to the integers if that is the same."""
    if isinstance(x, Quantized) and x.is_uniform:
        return x.holding(function(x.stored))
    return function(real(x))


def real(x: Value | Quantized) -> Value:
    return x.real if isinstance(x, Quantized) else x

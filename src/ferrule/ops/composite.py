"""Primitives that have no kernel. Lowering replaces each with its expansion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ferrule.graph import Array, Fusion, Graph, Halves, Op, Type, Value, ceil_div, placeholder, same
from ferrule.ops.checks import expect, replace_dim
from ferrule.ops.movement import pad
from ferrule.ops.views import narrow, reshape, unsqueeze


class Composite(Op):
    """A primitive that is defined by its expansion, so it needs only `infer` and `expand`."""

    fusion, halves = Fusion.NONE, Halves.KEEPS

    def expand(self, *inputs: Any) -> Value:
        raise NotImplementedError

    def evaluate(self, *inputs: Any) -> Array:
        values = [placeholder(x.dtype, x.shape) for x in inputs]
        return Graph(values, [self.expand(*values)]).evaluate(inputs)[0]


@dataclass(frozen=True)
class Blockwise(Composite):
    """A function of each element of a tensor, and of parameters that blocks of elements share.

    Parameters have the tensor's rank, and broadcast. With a `block` size, they have one entry along
    `axis` for each block, of which the last may be short. `bits` is the width of a stored number.
    """

    bits: int
    axis: int = 0
    block: int = 0
    keeps_recipe = True

    def pointwise(self, *inputs: Any) -> Value:
        raise NotImplementedError

    def result(self, *inputs: Any) -> np.dtype:
        return np.dtype(np.float32)

    def infer(self, x: Value, *parameters: Value) -> Type:
        most = x.shape
        if self.block:
            expect(self.block > 0, f"a block size of {self.block}")
            most = replace_dim(most, self.axis, ceil_div(most[self.axis], self.block))
        for p in parameters:
            pairs = zip(p.shape, most, strict=False)
            fits = p.rank == x.rank and all(same(dim, 1) or dim == size for dim, size in pairs)
            expect(fits, f"parameters of {list(p.shape)} where {list(most)} are needed")
        return Type(self.result(x, *parameters), x.shape)

    def transposed(self, perm: Sequence[int]) -> Self:
        return replace(self, axis=perm[self.axis]) if self.block else self

    def expand(self, x: Value, *parameters: Value) -> Value:
        if not self.block:
            return self.pointwise(x, *parameters)
        axis, length = self.axis, x.shape[self.axis]
        size = min(self.block, length) or 1 if isinstance(length, int) else self.block
        count = ceil_div(length, size)
        padded = pad(x, [(0, count * size - length if i == axis else 0) for i in range(x.rank)])
        blocks = reshape(padded, (*x.shape[:axis], count, size, *x.shape[axis + 1 :]))
        y = self.pointwise(blocks, *(unsqueeze(p, axis + 1) for p in parameters))
        return narrow(reshape(y, padded.shape), axis, 0, length)

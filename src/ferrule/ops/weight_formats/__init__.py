"""Weight formats: ways to store float32 weights in fewer bits. Each is one `WeightFormat`.

A format only says how a code and its block's parameters give a weight. From that come its reference
decoding, its packed layout, the code that loads a panel, and look-ups in an embedding table.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from operator import mul
from typing import Any, NamedTuple

from ferrule.graph import Op, Shape, Value, apply, ceil_div, same
from ferrule.ops.checks import expect
from ferrule.ops.composite import Blockwise
from ferrule.ops.elementwise import scalar_of
from ferrule.ops.movement import Concat, Gather, Pad, pad
from ferrule.ops.views import (
    Broadcast,
    Reshape,
    Slice,
    Transpose,
    broadcast_to,
    narrow,
    reshape,
)


@dataclass(frozen=True)
class WeightFormat(Blockwise):
    """Takes codes of `bits` bits, one to an element, and then parameters. Gives float32."""

    def __post_init__(self) -> None:
        expect(self.bits in (2, 4, 8, 16, 32, 64), f"codes of {self.bits} bits cannot be packed")

    def decode(self, *inputs: Any) -> Value:
        """The weights that the codes and parameters give, in pointwise primitives."""
        raise NotImplementedError

    def zero(self, *inputs: Any) -> Value | None:
        """The code that stands for zero, if there is one. Padding needs it."""
        return None

    def pointwise(self, x: Value, *parameters: Value) -> Value:
        return self.decode(x, *parameters)

    def followed_by(self, op: Op, inputs: Sequence[Value], others: Sequence[Value]) -> Value | None:
        """move(decode(codes, parameters)) == decode(move(codes), move(parameters))"""
        codes, *parameters = inputs
        match op:
            case Transpose(perm):
                axis = perm.index(self.axis) if self.block else 0
                return apply(replace(self, axis=axis), *(apply(op, x) for x in inputs))
            case Reshape(shape):
                return self._reshaped(codes, parameters, shape)
            case Broadcast():
                return apply(self, apply(op, codes), *parameters)
            case Slice(axis) | Gather(axis) if not self.block or axis != self.axis:
                picked = (
                    p if same(p.shape[axis], 1) else apply(op, p, *others) for p in parameters
                )
                return apply(self, apply(op, codes, *others), *picked)
            case Slice(axis, start, count, 1) if same(start % self.block, 0):
                part = axis, start // self.block, ceil_div(count, self.block)
                picked = (p if same(p.shape[axis], 1) else narrow(p, *part) for p in parameters)
                return apply(self, apply(op, codes), *picked)
            case Pad() if scalar_of(others[0]) == 0:
                return self._padded(op, codes, parameters)
            case Concat():
                return self._joined(op, inputs, others)
        return None

    def _reshaped(self, codes: Value, parameters: list[Value], shape: Shape) -> Value | None:
        if all(same(p.size, 1) for p in parameters):
            ones = (reshape(p, [1] * len(shape)) for p in parameters)
            return apply(replace(self, axis=0, block=0), reshape(codes, shape), *ones)
        if not all(isinstance(dim, int) and dim for dim in (*codes.shape, *shape)):
            return None
        axis, groups = 0, _groups(codes.shape, shape)
        if self.block:  # the blocked axis must stay whole
            kept = [new for old, new in groups if [*old] == [self.axis] and len(new) == 1]
            if not kept:
                return None
            axis = kept[0].start

        def moved(p: Value) -> Value:
            spread, result = list(p.shape), [1] * len(shape)
            for old, new in groups:
                if self.block and self.axis in old:
                    result[axis] = int(p.shape[self.axis])
                elif any(p.shape[i] != 1 for i in old):
                    spread[old.start : old.stop] = codes.shape[old.start : old.stop]
                    result[new.start : new.stop] = map(int, shape[new.start : new.stop])
            return reshape(broadcast_to(p, spread), result)

        return apply(replace(self, axis=axis), reshape(codes, shape), *map(moved, parameters))

    def _padded(self, op: Pad, codes: Value, parameters: list[Value]) -> Value | None:
        axes = [axis for axis, pair in enumerate(op.pads) if not same(pair, (0, 0))]
        is_shared = all(same(p.shape[axis], 1) for p in parameters for axis in axes)
        if self.block or not is_shared or (zero := self.zero(codes, *parameters)) is None:
            return None
        if same(zero.size, 1):
            return apply(self, apply(op, codes, reshape(zero, ())), *parameters)
        return apply(self, pad(codes - zero, op.pads) + zero, *parameters)

    def _joined(self, op: Concat, inputs: Sequence[Value], others: Sequence[Value]) -> Value | None:
        first = Encoded(self, inputs[0], tuple(inputs[1:]))
        parts = [first, *filter(None, map(encoded, others))]
        if len(parts) <= len(others) or not all(map(first.is_like, parts)):
            return None
        return apply(self, apply(op, *(part.codes for part in parts)), *first.parameters)


class Encoded(NamedTuple):
    format: WeightFormat
    codes: Value
    parameters: tuple[Value, ...]

    def is_like(self, other: "Encoded") -> bool:
        """Whether both have one format and equal scalar parameters, so their codes can join."""
        ours, theirs = (
            [x.format, x.codes.dtype, *((p.dtype, scalar_of(p)) for p in x.parameters)]
            for x in (self, other)
        )
        return ours == theirs and None not in map(scalar_of, self.parameters)


def encoded(x: Value) -> Encoded | None:
    """The parts of `x`, if a weight format gives it."""
    if x.recipe and isinstance(op := x.recipe.op, WeightFormat):
        return Encoded(op, x.recipe.inputs[0], x.recipe.inputs[1:])
    return None


def stored_bytes(x: Value) -> int:
    """The bytes that a constant takes in its weight format, parameters included."""
    if parts := encoded(x):
        return int(x.size) * parts.format.bits // 8 + sum(map(stored_bytes, parts.parameters))
    return int(x.size) * x.dtype.itemsize


def _groups(old: Shape, new: Shape) -> list[tuple[range, range]]:
    """The shortest runs of axes, before and after a reshape, that hold the same elements.

    Axes of size 1 at either end of a run are left out.
    """
    before, after = (list(accumulate(map(int, s), mul, initial=1)) for s in (old, new))

    def axes(sizes: list[int], low: int, high: int) -> range:
        return range(bisect_right(sizes, low) - 1, sizes.index(high))

    shared = sorted({*before} & {*after})
    return [(axes(before, *pair), axes(after, *pair)) for pair in pairwise(shared)]

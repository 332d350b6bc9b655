"""The dot product of small unsigned codes by signed bytes, four pairs to a lane, on each CPU.

It is exact: with codes below 16, a 16-bit sum has room for `MOST_STEPS` words.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ferrule.codegen.dot import byte_dot, multiply_bytes, multiply_pairs
from ferrule.codegen.target import Target
from ferrule.codegen.vec import Vec

MOST_STEPS = 8


@dataclass(frozen=True)
class NibbleDot:
    add: Callable[[Vec | None, Vec, Vec], Vec]  # (partial sums, words of codes, words of bytes)
    finish: Callable[[Vec], Vec]  # partial sums as one int32 for each lane
    registers: int = 1  # that the partial sums take
    bits: int = 4  # of the widest code that it takes


def nibble_dot(target: Target) -> NibbleDot:
    if dot := byte_dot(target):

        def add(total: Vec | None, codes: Vec, x: Vec) -> Vec:
            return dot.add(codes.like(0) if total is None else total, codes, x)

        return NibbleDot(add, lambda total: total, bits=8 if dot.left == np.uint8 else 4)
    if target.has("ssse3"):
        return NibbleDot(_summing(multiply_bytes), lambda x: multiply_pairs(x, x.like(1)))
    return NibbleDot(_summing(_widening_product), _sum_fours, registers=2)


def _summing(product: Callable[[Vec, Vec], Vec]) -> Callable[[Vec | None, Vec, Vec], Vec]:
    return lambda total, a, b: product(a, b) if total is None else total + product(a, b)


def _widening_product(a: Vec, b: Vec) -> Vec:
    """NEON has this as one instruction for each half."""
    return a.view(np.int8).to(np.int16) * b.view(np.int8).to(np.int16)


def _sum_fours(x: Vec) -> Vec:
    for dtype in (np.int16, np.int32):
        even, odd = (x.shuffle(range(i, x.lanes, 2)).to(dtype) for i in (0, 1))
        x = even + odd
    return x

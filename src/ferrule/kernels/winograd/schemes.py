"""The transforms of Winograd's convolution, along one axis.

With 8-bit inputs they are exact. Transformed inputs and filters fit in 16 bits, provided that the
filter transform's divisions come after the products. Dividing by an odd number is then multiplying
by its inverse modulo 2^32. Powers of two are shifted out last, so results need that many spare
bits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product

import numpy as np

from ferrule.codegen import Vec
from ferrule.graph import Array

Transform = Callable[[Sequence[Vec]], list[Vec]]


@dataclass(frozen=True, eq=False)
class Scheme:
    size: int
    filter: list[list[int]]
    divisors: list[int]  # of the filter's rows
    forward: Transform
    backward: Transform
    stride: int = 1

    @property
    def shift(self) -> int:
        """The exponent of the largest power of two in any transformed point's divisor."""
        return 2 * max((d & -d).bit_length() - 1 for d in self.divisors)

    def factors(self) -> Array:
        """For each point, 2^shift over its divisor, modulo 2^32."""
        ratios = (Fraction(2**self.shift, a * b) for a, b in product(self.divisors, repeat=2))
        return np.array([r.numerator * pow(r.denominator, -1, 2**32) for r in ratios]).astype("i4")

    def is_exact_for(self, weights: Array) -> bool:
        sides = (np.maximum(sign * weights.astype(np.int32), 0).sum((0, 1, 2)) for sign in (1, -1))
        return int(max(side.max() for side in sides)) * 255 << self.shift < 2**31


def _forward4(d: Sequence[Vec]) -> list[Vec]:
    a, b, c, e = d[2].fma(-4, d[4]), d[1].fma(-4, d[3]), d[4] - d[2], d[3] - d[1]
    first, last = (d[0] - d[2]).fma(4, c), e.fma(-4, d[5] - d[3])
    return [first, a + b, a - b, e.fma(2, c), e.fma(-2, c), last]


def _backward4(m: Sequence[Vec]) -> list[Vec]:
    near, near_odd, far, far_odd = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    last = far_odd.fma(8, near_odd) + m[5]
    return [m[0] + near + far, far_odd.fma(2, near_odd), far.fma(4, near), last]


def _forward_strided4(x: Sequence[Vec]) -> list[Vec]:
    d = x[::2]
    odd, step = d[3] - d[1], d[1] - d[2]
    first, last = (d[0] - d[2]).fma(2, odd), odd.fma(-2, d[4] - d[2])
    return [first, odd - d[1] - d[2], step.fma(3, odd), odd, last, *x[1::2]]


def _backward_strided4(m: Sequence[Vec]) -> list[Vec]:
    even, odd = m[1] + m[2], m[1] - m[2]
    sums = m[0] + even + m[3], m[3].fma(2, odd), m[3].fma(4, even), m[3].fma(8, odd) + m[4]
    return [a + b for a, b in zip(sums, m[5:], strict=True)]


SCHEMES = [
    Scheme(  # interpolates at 0, 1, -1 and infinity
        2,
        [[1, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 1]],
        [1, 2, 2, 1],
        lambda d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]],
        lambda m: [m[0] + m[1] + m[2], m[1] - m[2] - m[3]],
    ),
    Scheme(  # interpolates at 0, 1, -1, 2, -2 and infinity
        4,
        [[1, 0, 0], [1, 1, 1], [1, -1, 1], [1, 2, 4], [1, -2, 4], [0, 0, 1]],
        [4, -6, -6, 24, 24, 1],
        _forward4,
        _backward4,
    ),
    # At stride 2, the even inputs meet a filter of the outer taps, and the odd ones the middle tap.
    Scheme(
        2,
        [[1, 0, 0], [1, 0, 1], [0, 0, 1], [0, 1, 0], [0, 1, 0]],
        [1] * 5,
        lambda x: [x[0] - x[2], x[2], x[4] - x[2], x[1], x[3]],
        lambda m: [m[0] + m[1] + m[3], m[1] + m[2] + m[4]],
        stride=2,
    ),
    Scheme(
        4,
        [[1, 0, 0], [1, 0, 1], [1, 0, -1], [1, 0, 2], [0, 0, 1], *[[0, 1, 0]] * 4],
        [2, -2, -6, 6, *[1] * 5],
        _forward_strided4,
        _backward_strided4,
        stride=2,
    ),
]

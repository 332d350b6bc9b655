"""Elementary functions in fixed point, with the roundings that TFLite's integer kernels use.

Numbers are int32 values. "Qn" is a number with n integer bits: in a word of b bits it is stored
times 2^(b - 1 - n). The product of a Qm and a Qn is a Q(m + n).
"""

import math
from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.graph import Operand, Value


@dataclass(frozen=True)
class Word:
    bits: int

    @property
    def most(self) -> int:
        """The largest number, which also stands for a Q0 one."""
        return (1 << self.bits - 1) - 1

    def number(self, real: float, integer_bits: int = 0) -> int:
        return round(real * 2.0 ** (self.bits - 1 - integer_bits))

    def mul(self, a: Value, b: Operand) -> Value:
        return ops.high_mul(a, b) if self.bits == 32 else (a * b + (1 << 14)) >> 15

    def shift_up(self, x: Value, count: Value | int) -> Value:
        """x * 2^count, saturated."""
        limit = ops.as_value(self.most, np.int32) >> count
        return ops.where(x > limit, self.most, ops.where(x < -limit, -self.most - 1, x << count))

    def exp(self, x: Value, integer_bits: int) -> Value:
        """e^x as Q0, for x <= 0: a series inside a quarter, times a factor for each higher bit."""
        quarter = self.number(1 / 4, integer_bits)
        inside = (x & quarter - 1) - quarter
        y = self._exp_inside_quarter(inside << integer_bits)
        for k in range(-2, min(integer_bits, 5)):
            clear = ops.equal((inside - x) & quarter << k + 2, 0)
            y = ops.where(clear, y, self.mul(y, self.number(math.exp(-(2.0**k)))))
        if integer_bits > 5:
            y = ops.where(x < self.number(-32, integer_bits), 0, y)
        return ops.where(ops.equal(x, 0), self.most, y)

    def _exp_inside_quarter(self, x: Value) -> Value:
        z = x + self.number(1 / 8)
        z2 = self.mul(z, z)
        high = self.mul(ops.round_shift(self.mul(z2, z2), 2) + self.mul(z2, z), self.number(1 / 3))
        center = self.number(math.exp(-1 / 8))
        return ops.minimum(self.mul(z + ops.round_shift(high + z2, 1), center) + center, self.most)

    def _inverse(self, half: Value) -> Value:
        """1 / half as Q2, for a Q0 from 1/2 to 1, by Newton's method."""
        y = self.mul(half, self.number(-32 / 17, 2)) + self.number(48 / 17, 2)
        for _ in range(3):
            y = y + (self.mul(y, self.number(1, 2) - self.mul(half, y)) << 2)
        return y

    def _half_of_one_plus(self, x: Value) -> Value:
        return (x >> 1) + self.number(1 / 2)

    def over_one_plus(self, x: Value) -> Value:
        """1 / (1 + x), both Q0, for x >= 0."""
        return self.shift_up(self._inverse(self._half_of_one_plus(x)), 1)

    def sigmoid(self, x: Value, integer_bits: int) -> Value:
        y = self.over_one_plus(self.exp(-abs(x), integer_bits))
        return ops.where(x > 0, y, ops.where(x < 0, self.most - y, self.number(1 / 2)))

    def tanh(self, x: Value, integer_bits: int) -> Value:
        half = self._half_of_one_plus(self.exp(-abs(x), integer_bits + 1))
        y = self.shift_up(self._inverse(half) - self.number(1, 2), 2)
        return ops.where(x > 0, y, ops.where(x < 0, -y, 0))


SHORT, LONG = Word(16), Word(32)


def reciprocal(x: Value) -> tuple[Value, Value]:
    """The Q0 r and the n for which 1 / x = r / 2^n, for a positive integer."""
    zeros = ops.leading_zeros(x)
    return LONG.over_one_plus((x << zeros) & LONG.most), 31 - zeros


def inverse_sqrt(x: Value) -> tuple[Value, Value]:
    """The Q0 r and the e <= 0 for which 1 / sqrt(x) = r * 2^e. Zero counts as one."""
    pairs = ((ops.leading_zeros(x) - 1) >> 1) - 1  # bring x between 2^27 and 2^29
    scaled = ops.where(pairs < 0, x >> 2, x << 2 * pairs)
    half = ops.round_shift(scaled >> 1, 1)
    y = ops.as_value(LONG.number(1, 3), np.int32)
    for _ in range(5):
        cube = LONG.shift_up(LONG.mul(LONG.mul(y, y), y), 6)
        y = LONG.shift_up(LONG.mul(y, LONG.number(1.5, 3)) - LONG.mul(half, cube), 3)
    y = LONG.mul(y, LONG.number(math.sqrt(0.5))) << ops.maximum(pairs - 11, 0)
    return ops.where(x <= 1, LONG.most, y), ops.where(x <= 1, 0, ops.minimum(pairs - 11, 0))


def log(x: Value, integer_bits: Value) -> Value:
    """The logarithm, as Q5, of a number that is at least 1.

    It is written as r * 2^power with r near 2^(-1/4) and the power an odd number of quarters.
    Of the two such forms, one saturates r. A rational function then gives log r.
    """
    mul, number, root = LONG.mul, LONG.number, 2**0.25
    above = ops.leading_zeros(x)
    below = ops.leading_zeros(mul(x, number(root**-2))) - 1
    r = LONG.shift_up(mul(x << above - 1, number(root**-2)), 1)
    r = ops.minimum(r, LONG.shift_up(x, below))
    quarters = ops.maximum(4 * (integer_bits - above) + 1, 4 * (integer_bits - below) - 1)

    center = number(1 / root)
    middle, q = center + ((r - center + 1) >> 1), (r - center) * 2
    q2 = mul(q, q)
    top = mul(q, r) + mul(mul(q, q2), number(root * 11 / 240))
    bottom = mul(middle, q + number(2 / root - root) + mul(q2, number(root / 20)))
    bottom = bottom + mul(q, number(root / 4))
    fraction = mul(ops.round_shift(top, 6), LONG.over_one_plus(bottom))
    return LONG.shift_up(mul(quarters * number(1 / 4, 6), number(math.log(2))) + fraction, 1)

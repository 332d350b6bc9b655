"""TensorFlow's generator, Philox4x32-10 (Salmon et al., 2011), and how it makes numbers of words.

Each element computes its own block, so a draw is one pointwise chain. A uint64 holds each word.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ferrule import ops
from ferrule.formats.common.checks import expect_rank
from ferrule.formats.common.picks import entries_of
from ferrule.graph import Dim, DType, Value, ceil_div, constant

WIDE, MASK = np.dtype(np.uint64), 0xFFFFFFFF
MULTIPLIERS, KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
SCRAMBLER = 0x02461E29_3EC8F720  # the key that turns a seed into a key and a counter
LEAST_UNIFORM = 1e-7  # keeps the logarithm of Box and Muller's transform finite
RESERVED = 256  # words for each truncated normal number, and blocks for each gamma number
CANDIDATES = 16  # normal numbers tried for a group. Fewer than 4 pass once in 10 ** 14 groups


class Philox(NamedTuple):
    """uint64 scalars: the key, and the halves of the first block's counter."""

    key: Value
    low: Value
    high: Value

    @staticmethod
    def seeded(seed: Value) -> "Philox":
        ops.expect(seed.shape == (2,), f"a seed has the shape [2], not {list(seed.shape)}")
        zero = constant(0, WIDE)
        mixed = Philox(constant(SCRAMBLER, WIDE), *entries_of(ops.cast(seed, WIDE))).block(zero)
        return Philox(_joined(mixed[:2]), zero, _joined(mixed[2:]))

    def block(self, number: Value) -> list[Value]:
        low = self.low + number
        high = self.high + ops.cast(low < number, WIDE)
        a, b, c, d = low & MASK, low >> 32, high & MASK, high >> 32
        for turn in range(10):
            halves = zip((self.key, self.key >> 32), KEY_STEPS, strict=True)
            first, second = ((half + turn * step) & MASK for half, step in halves)
            p, q = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
            a, b, c, d = (q >> 32) ^ b ^ first, q & MASK, (p >> 32) ^ d ^ second, p & MASK
        return [a, b, c, d]

    def words(self, places: Value, count: int) -> list[Value]:
        """The stream is cut into items of 1, 2 or 4 words. These are the words of some items."""
        lane = (places * count) & 3
        block = self.block((places * count) >> 2)
        picked = block[:count]
        for start in range(count, 4, count):
            is_here = ops.equal(lane, start)
            picked = [ops.where(is_here, block[start + i], x) for i, x in enumerate(picked)]
        return picked

    def integers(self, shape: Sequence[Dim], dtype: DType) -> Value:
        """With every bit random."""
        fits = dtype.kind in "iu" and dtype.itemsize >= 4
        ops.expect(fits, f"expected integers of 32 or 64 bits, not {dtype}")
        words = self.words(_places(shape), dtype.itemsize // 4)
        return ops.reshape(ops.cast(_joined(words), dtype), shape)

    def uniform(self, shape: Sequence[Dim], digits: int) -> Value:
        """Multiples of 2 ** -digits below 1. They are float64 if float32 cannot hold them."""
        words = self.words(_places(shape), 1 + (digits > 23))
        return ops.reshape(_fraction(words, digits), shape)

    def normal(self, shape: Sequence[Dim], is_double: bool) -> Value:
        return ops.reshape(self._normal_at(_places(shape), is_double), shape)

    def truncated_normal(self, shape: Sequence[Dim], is_double: bool) -> Value:
        """Each group of results is the first numbers under 2 in size of a stretch of its own."""
        size, group = _places(shape).size, 2 if is_double else 4
        starts, tries = ops.positions((ceil_div(size, group), CANDIDATES))
        places = starts * (group * group * RESERVED // 4) + tries
        x = self._normal_at(ops.cast(places, WIDE), is_double)
        passes = abs(x) < 2
        ranks = ops.where(passes, ops.accumulate("add", ops.cast(passes, np.int32), 1), 0)
        is_taken = ops.equal(ops.unsqueeze(ranks, 1), np.arange(1, group + 1)[:, None])
        y = ops.reduce("add", ops.where(is_taken, ops.unsqueeze(x, 1), 0), 2)
        return ops.reshape(ops.narrow(ops.reshape(y, [y.size]), 0, 0, size), shape)

    def categorical(self, logits: Value, count: Dim) -> Value:
        """int64 classes for each row. A logit that is not finite is never drawn."""
        expect_rank(logits, 2, "logits")
        rows, classes = logits.shape
        ops.expect(classes > 0, "there are no classes")
        x = ops.cast(logits, np.float64)
        x = ops.where(abs(x) < math.inf, x, -math.inf)
        top = ops.maximum(ops.reduce("max", x, 1, keepdims=True), np.finfo(np.float64).min)
        totals = ops.accumulate("add", ops.exp(x - top), 1)
        marks = self.uniform([rows, count], 52) * ops.narrow(totals, 1, classes - 1, 1)
        passed = ops.unsqueeze(totals, 1) <= ops.unsqueeze(marks, 2)
        return ops.reduce("add", ops.cast(passed, np.int64), 2)

    def gamma(self, alpha: Value) -> Value:
        """float64 for `alpha` of [samples, kinds], by Marsaglia and Tsang's rejection (2000)."""
        alpha = ops.cast(ops.check(alpha, alpha > 0, "an alpha is not positive"), np.float64)
        sample, kind = ops.positions(alpha.shape)
        start = ops.cast(kind * alpha.shape[0] + sample, WIDE) * RESERVED
        d = ops.where(alpha < 1, alpha + 2 / 3, alpha - 1 / 3)

        def uniform_at(place: Value) -> Value:
            return _fraction(self.words(place, 2), 52)

        def attempt(states: list[Value]) -> list[Value]:
            y, block, normal, uniform = states
            normal, block = _next_place(normal, block)
            x = self._normal_at(normal, is_double=True)
            root = 1 + x * (1 / 3 / ops.sqrt(d))
            v, (place, after) = root * root * root, _next_place(uniform, block)
            passes = ops.log(uniform_at(place)) < x * x / 2 + d * (1 - v + ops.log(v))
            factor = ops.power(uniform_at(_next_place(place, after)[0]), 1 / alpha)
            y = ops.where((y < 0) & passes, d * v * ops.where(alpha < 1, factor, 1), y)
            return [y, ops.where(v > 0, after, block), normal, ops.where(v > 0, place, uniform)]

        # A negative result is one that is still to be drawn. An alpha of 1 is an exponential.
        known = ops.where(ops.equal(alpha, 1), -ops.log1p(-uniform_at(start * 2 + 1)), -1)
        known = ops.where(alpha < math.inf, known, math.inf)
        states = [known, start, start * 2, start * 2]
        return ops.while_loop(lambda s: ops.reduce("max", s[0] < 0), attempt, states)[0]

    def _normal_at(self, places: Value, is_double: bool) -> Value:
        """Two neighbours are the sine and the cosine of one angle."""
        width, digits = (2, 52) if is_double else (1, 23)
        words = self.words(places >> 1, 2 * width)
        first, second = _fraction(words[:width], digits), _fraction(words[width:], digits)
        radius = ops.sqrt(ops.log(ops.maximum(first, LEAST_UNIFORM)) * -2)
        angle = ops.cast(ops.cast(second, np.float64) * math.tau, second.dtype)
        return ops.where(ops.equal(places & 1, 0), ops.sin(angle), ops.cos(angle)) * radius


def _places(shape: Sequence[Dim]) -> Value:
    ops.expect(all(size >= 0 for size in shape), f"cannot draw a tensor of shape {list(shape)}")
    return ops.cast(ops.iota(math.prod(shape)), WIDE)


def _next_place(place: Value, block: Value) -> tuple[Value, Value]:
    """The place of the next double, and the first unused block. A block is read backwards."""
    has_spare = ops.equal(place & 1, 1)
    return ops.where(has_spare, place - 1, block * 2 + 1), ops.where(has_spare, block, block + 1)


def _joined(words: Sequence[Value]) -> Value:
    """One word, or two with the low one first."""
    return words[0] | (words[1] << 32) if len(words) == 2 else words[0]


def _fraction(words: Sequence[Value], digits: int) -> Value:
    """The low bits of one word, or of two with the high one first."""
    whole, real = (np.int64, np.float64) if len(words) == 2 else (np.int32, np.float32)
    bits = _joined(words[::-1]) & (2**digits - 1)
    return ops.cast(ops.cast(bits, whole), real) * 2.0**-digits

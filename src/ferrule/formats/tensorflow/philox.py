"""TensorFlow's generator, Philox4x32-10 (Salmon et al., 2011), and how it makes numbers of words.

A block is four words of 32 bits, each held in a uint64. It depends only on the key and its number.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ferrule import ops
from ferrule.formats.common.checks import expect_rank
from ferrule.formats.common.picks import entries_of
from ferrule.graph import Dim, DType, Value, constant, size_of

WIDE, MASK = np.dtype(np.uint64), 0xFFFFFFFF
MULTIPLIERS, KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
SINGLE, DOUBLE = 23, 52  # the digits of float32 and float64 after the point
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
        return Philox(_joined(*mixed[:2]), zero, _joined(*mixed[2:]))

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

    def integers(self, shape: Sequence[Dim], dtype: DType) -> Value:
        """With every bit random."""
        fits = dtype.kind in "iu" and dtype.itemsize >= 4
        ops.expect(fits, f"expected integers of 32 or 64 bits, not {dtype}")
        words = self._blocks(shape, 16 // dtype.itemsize)
        numbers = words if dtype.itemsize == 4 else [_joined(*words[:2]), _joined(*words[2:])]
        return _first(ops.stack([ops.cast(x, dtype) for x in numbers], -1), shape)

    def uniform(self, shape: Sequence[Dim], digits: int) -> Value:
        """Multiples of 2 ** -digits below 1, in float32 unless those are the digits of float64."""
        words = self._blocks(shape, _per_block(digits))
        return _first(ops.stack(_uniforms(words, digits), -1), shape)

    def normal(self, shape: Sequence[Dim], digits: int) -> Value:
        words = self._blocks(shape, _per_block(digits))
        return _first(ops.stack(_normals(words, digits), -1), shape)

    def truncated_normal(self, shape: Sequence[Dim], digits: int) -> Value:
        """Each group of results is the first numbers under 2 in size of a stretch of its own."""
        group = _per_block(digits)
        count = _block_count(shape, group)
        starts, tries = ops.positions((count, CANDIDATES // group))
        words = self.block(ops.cast(starts * (group * RESERVED // 4) + tries, WIDE))
        x = ops.reshape(ops.stack(_normals(words, digits), -1), [count, 1, CANDIDATES])
        passes = abs(x) < 2
        ranks = ops.where(passes, ops.accumulate("add", ops.cast(passes, np.int32), 2), 0)
        is_taken = ops.equal(ranks, np.arange(1, group + 1)[:, None])
        return _first(ops.reduce("add", ops.where(is_taken, x, 0), 2), shape)

    def categorical(self, logits: Value, count: Dim) -> Value:
        """int64 classes for each row. A logit that is not finite is never drawn."""
        expect_rank(logits, 2, "logits")
        rows, classes = logits.shape
        ops.expect(classes > 0, "there are no classes")
        x = ops.cast(logits, np.float64)
        x = ops.where(abs(x) < math.inf, x, -math.inf)
        top = ops.maximum(ops.reduce("max", x, 1, keepdims=True), np.finfo(np.float64).min)
        totals = ops.accumulate("add", ops.exp(x - top), 1)
        marks = self.uniform([rows, count], DOUBLE) * ops.narrow(totals, 1, classes - 1, 1)
        passed = ops.unsqueeze(totals, 1) <= ops.unsqueeze(marks, 2)
        return ops.reduce("add", ops.cast(passed, np.int64), 2)

    def gamma(self, alpha: Value) -> Value:
        """float64 for `alpha` of [samples, kinds], by Marsaglia and Tsang's rejection (2000)."""
        alpha = ops.cast(ops.check(alpha, alpha > 0, "an alpha is not positive"), np.float64)
        sample, kind = ops.positions(alpha.shape)
        start = ops.cast(kind * alpha.shape[0] + sample, WIDE) * RESERVED
        d = ops.where(alpha < 1, alpha + 2 / 3, alpha - 1 / 3)

        def at(place: Value, numbers: Callable[..., list[Value]] = _uniforms) -> Value:
            return ops.where(ops.equal(place & 1, 0), *numbers(self.block(place >> 1), DOUBLE))

        def attempt(states: list[Value]) -> list[Value]:
            y, block, normal, uniform = states
            normal, block = _next_place(normal, block)
            x = at(normal, _normals)
            root = 1 + x * (1 / 3 / ops.sqrt(d))
            v, (place, after) = root * root * root, _next_place(uniform, block)
            passes = ops.log(at(place)) < x * x / 2 + d * (1 - v + ops.log(v))
            factor = ops.power(at(_next_place(place, after)[0]), 1 / alpha)
            y = ops.where((y < 0) & passes, d * v * ops.where(alpha < 1, factor, 1), y)
            return [y, ops.where(v > 0, after, block), normal, ops.where(v > 0, place, uniform)]

        # A negative result is one that is still to be drawn. An alpha of 1 is an exponential.
        known = ops.where(ops.equal(alpha, 1), -ops.log1p(-at(start * 2 + 1)), -1)
        known = ops.where(
            (alpha > 0) & (alpha < math.inf), known, math.inf
        )  # or it would never end
        states = [known, start, start * 2, start * 2]
        return ops.while_loop(lambda s: ops.reduce("max", s[0] < 0), attempt, states)[0]

    def _blocks(self, shape: Sequence[Dim], each: int) -> list[Value]:
        return self.block(ops.cast(ops.iota(_block_count(shape, each)), WIDE))


def _per_block(digits: int) -> int:
    return 2 if digits == DOUBLE else 4


def _block_count(shape: Sequence[Dim], each: int) -> Dim:
    ops.expect(all(size >= 0 for size in shape), f"cannot draw a tensor of shape {list(shape)}")
    return (size_of(tuple(shape)) + each - 1) // each


def _first(x: Value, shape: Sequence[Dim]) -> Value:
    """As many of the elements as fill the shape."""
    return ops.reshape(ops.narrow(ops.reshape(x, [x.size]), 0, 0, math.prod(shape)), shape)


def _next_place(place: Value, block: Value) -> tuple[Value, Value]:
    """The place of the next double, and the first unused block. A block is read backwards."""
    has_spare = ops.equal(place & 1, 1)
    return ops.where(has_spare, place - 1, block * 2 + 1), ops.where(has_spare, block, block + 1)


def _joined(low: Value, high: Value) -> Value:
    return low | (high << 32)


def _uniforms(words: Sequence[Value], digits: int) -> list[Value]:
    """From the low bits of each word, or of each pair with the high one first."""
    a, b, c, d = words
    whole, real = (np.int64, np.float64) if digits == DOUBLE else (np.int32, np.float32)
    numbers = [_joined(b, a), _joined(d, c)] if digits == DOUBLE else words
    return [ops.cast(ops.cast(x & (2**digits - 1), whole), real) * 2.0**-digits for x in numbers]


def _normals(words: Sequence[Value], digits: int) -> list[Value]:
    """Each pair of uniform numbers is a radius and an angle. Narrow types start as float32."""
    uniforms, results = _uniforms(words, max(digits, SINGLE)), list[Value]()
    for first, second in zip(uniforms[::2], uniforms[1::2], strict=True):
        radius = ops.sqrt(ops.log(ops.maximum(first, LEAST_UNIFORM)) * -2)
        angle = ops.cast(ops.cast(second, np.float64) * math.tau, second.dtype)
        results += [ops.sin(angle) * radius, ops.cos(angle) * radius]
    return results

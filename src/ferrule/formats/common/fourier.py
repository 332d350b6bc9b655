"""Fourier transforms, on tensors whose last axis holds real and imaginary parts.

A fixed length gives matrix products. One that varies, or a large prime, takes a loop of passes.
"""

import math

import numpy as np

from ferrule import ops
from ferrule.graph import Array, Dim, Value, constant, same
from ferrule.graph.dims import ramp
from ferrule.ops.halves import widened

LONGEST_DIRECT = 512  # a longer transform is split into two shorter ones
LARGEST_FACTOR = 4096  # its matrix takes 256 MiB
LONGEST = 1 << 24


def dft(x: Value, length: Dim, *, inverse: bool = False, onesided: bool = False) -> Value:
    """Of [..., samples, 1 or 2], cut or padded to `length` samples, as [..., frequencies, 2].

    `onesided` keeps the first half. With `inverse` it takes that half, and gives [..., length, 1].
    """
    ops.expect_kind("a Fourier transform", x, "f")
    fits = x.rank >= 2 and x.shape[-1] in (1, 2) and length > 0
    ops.expect(fits, f"cannot take a Fourier transform of {length} samples of {list(x.shape)}")
    ops.expect(length <= LONGEST, f"a Fourier transform has at most {LONGEST} samples")
    half = length // 2 + 1
    if not inverse:
        return _transform(_fitted(x, length), -1, half if onesided else length)
    if not onesided:
        return _transform(_fitted(x, length), 1, length) / length
    # The missing half mirrors this one, so it adds the same real parts again.
    copies = ops.where(_is_own_mirror(half, length), ops.as_value(1, x.dtype), 2)
    samples = _transform(_fitted(_fitted(x, half) * copies, length), 1, length)
    return ops.narrow(samples, -1, 0, 1) / length


def _fitted(x: Value, length: Dim) -> Value:
    size, before = x.shape[-2], [(0, 0)] * (x.rank - 2)
    if isinstance(length, int) or same(size, length):
        return ops.pad(x, [*before, (0, length - size), (0, 0)])
    return ops.narrow(ops.pad(x, [*before, (0, ramp(length - size)), (0, 0)]), -2, 0, length)


def _transform(x: Value, sign: int, count: Dim) -> Value:
    """The first `count` sums of x[j] exp(sign 2 pi i j k / n)."""
    batch, n, parts = x.shape[:-2], x.shape[-2], int(x.shape[-1])
    if not isinstance(n, int):
        return _of_any_length(x, sign, count)
    factor = max(a for a in range(1, math.isqrt(n) + 1) if n % a == 0)
    if n > LONGEST_DIRECT and factor > 1:
        return ops.narrow(_split(x, sign, factor, n // factor), -2, 0, count)
    if n > LARGEST_FACTOR:
        return _of_any_length(x, sign, count)
    cos, sin = _roots(n, int(count), sign, n)
    matrix = np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)][:parts], 1)
    weights = ops.as_value(matrix.reshape(n * parts, count * 2), x.dtype)
    return ops.reshape(ops.matmul(ops.reshape(x, [*batch, n * parts]), weights), [*batch, count, 2])


def _split(x: Value, sign: int, rows: int, columns: int) -> Value:
    """Cooley and Tukey's step: transform a table's columns, turn each entry, transform its rows."""
    table = ops.reshape(x, [*x.shape[:-2], rows, columns, x.shape[-1]])
    real, imaginary = ops.split(_transform(ops.move_axis(table, -3, -2), sign, rows), -1, [1, 1])
    cos, sin = (part[..., None] for part in _roots(columns, rows, sign, rows * columns))
    turned = ops.concat([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
    sums = _transform(ops.move_axis(turned, -3, -2), sign, columns)
    return ops.reshape(ops.move_axis(sums, -3, -2), [*x.shape[:-1], 2])


def _roots(rows: int, columns: int, sign: int, n: int) -> tuple[Array, Array]:
    """The parts of exp(sign 2 pi i j k / n). Rounding makes the zeros among them exact."""
    roots = np.exp(sign * 2j * np.pi * np.arange(n) / n)
    steps = np.outer(np.arange(rows), np.arange(columns)) % n
    cos, sin = (np.where(abs(part) < 1e-15, 0, part) for part in (roots.real, roots.imag))
    return cos[steps], sin[steps]


def _of_any_length(x: Value, sign: int, count: Dim) -> Value:
    """Bluestein's algorithm: between two chirps, it is a convolution, whose length is free."""
    n, wide = x.shape[-2], widened(x)
    wide = ops.pad(wide, [*[(0, 0)] * (x.rank - 1), (0, 2 - x.shape[-1])])
    log = 64 - ops.leading_zeros(ops.as_value(2 * n - 1, np.int64))
    passes, half = ops.dims(ops.stack([log, constant(1) << (log - 1)], 0))

    def chirp(k: Value) -> Value:
        return _turned(ops.rem(k * k, 2 * n) * sign, n, wide)

    places = ops.iota(2 * half)
    response = _conjugate(chirp(ops.minimum(places, -places + 2 * half)))
    signal = ops.pad(
        _times(wide, chirp(ops.iota(n))), [*[(0, 0)] * (x.rank - 2), (0, 2 * half), (0, 0)]
    )
    a, b = (_radix_2(ops.narrow(y, -2, 0, 2 * half), passes) for y in (signal, response))
    sums = _conjugate(_radix_2(_conjugate(_times(a, b)), passes))
    kept = ops.gather(sums, ops.iota(count), -2, negative=False)
    y = _times(kept, chirp(ops.iota(count))) / (2 * half)
    if x.shape[-1] == 1:  # the entries of a real signal that mirror themselves are exactly real
        y = ops.where(_is_own_mirror(count, n) & np.array([False, True]), 0, y)
    return ops.as_type(y, x.dtype)


def _is_own_mirror(count: Dim, length: Dim) -> Value:
    """A column for the first `count` frequencies: true at zero, and at half the length."""
    return ops.equal(ops.rem(ops.unsqueeze(ops.iota(count), 1) * 2, length), 0)


def _radix_2(x: Value, passes: Dim) -> Value:
    """The forward transform of 2^passes samples, in Stockham's order, which needs no shuffle."""
    size = x.shape[-2]
    places = ops.iota(size)
    roots = _turned(-2 * places, size, x)

    def butterflies(states: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        bits = entries[0]
        span = constant(1) << bits
        first = (places >> (bits + 1) << bits) + (places & (span - 1))
        even, odd = (ops.gather(states[0], first + i, -2, negative=False) for i in (0, size // 2))
        root = ops.gather(roots, ops.rem(places << (-bits + (passes - 1)), size), negative=False)
        return [even + _times(odd, root)], []

    return ops.scan(butterflies, [x], [ops.iota(passes)])[0][0]


def _turned(top: Value, bottom: Dim, like: Value) -> Value:
    """exp(pi i top / bottom)"""
    angles = ops.cast(top, np.float64) * math.pi / bottom
    return ops.cast(ops.stack([ops.cos(angles), ops.sin(angles)], -1), like.dtype)


def _conjugate(x: Value) -> Value:
    return x * np.array([1, -1])


def _times(x: Value, y: Value) -> Value:
    (a, b), (c, d) = (ops.split(z, -1, [1, 1]) for z in (x, y))
    return ops.concat([a * c - b * d, a * d + b * c], -1)

"""Fourier transforms, as matrix products. The last axis holds real and imaginary parts."""

import math

import numpy as np

from ferrule import ops
from ferrule.graph import Array, Value

LONGEST_DIRECT = 512  # a longer transform is split into two shorter ones
LARGEST_FACTOR = 4096  # its matrix takes 256 MiB
LONGEST = 1 << 24


def dft(x: Value, length: int, *, inverse: bool = False, onesided: bool = False) -> Value:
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
    copies = np.where(2 * np.arange(half) % length, 2, 1)[:, None]
    samples = _transform(_fitted(_fitted(x, half) * copies, length), 1, length)
    return ops.narrow(samples, -1, 0, 1) / length


def _fitted(x: Value, length: int) -> Value:
    return ops.pad(x, [*[(0, 0)] * (x.rank - 2), (0, length - x.shape[-2]), (0, 0)])


def _transform(x: Value, sign: int, count: int) -> Value:
    """The first `count` sums of x[j] exp(sign 2 pi i j k / n)."""
    batch, n, parts = x.shape[:-2], int(x.shape[-2]), int(x.shape[-1])
    factor = max(a for a in range(1, math.isqrt(n) + 1) if n % a == 0)
    if n > LONGEST_DIRECT and factor > 1:
        return ops.narrow(_split(x, sign, factor, n // factor), -2, 0, count)
    ops.expect(n <= LARGEST_FACTOR, f"its length has a prime factor over {LARGEST_FACTOR}")
    cos, sin = _roots(n, count, sign, n)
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

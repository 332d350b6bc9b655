"""Reference kernels for the integer roundings of quantized models."""

from typing import Any

import numpy as np

from ferrule.graph import Array


def high_mul(a: Array, b: Array) -> Any:
    """a * b / 2^31 with ties rounded up. It saturates only when both are the least int32."""
    return np.minimum((a.astype(np.int64) * b + 2**30) >> 31, 2**31 - 1).astype(np.int32)


def round_shift(x: Array, count: Array) -> Any:
    """x / 2^count with ties away from zero. Only the count's bits below the width are read."""
    count = count & (8 * x.itemsize - 1)
    mask = ~(np.array(-1, x.dtype) << count)
    return (x >> count) + ((x & mask) > (mask >> 1) + (x < 0))


def rescale(x: Array, multiplier: Array, count: Array) -> Any:
    """Both roundings above, one after the other: TFLite's usual way to scale an accumulator."""
    return round_shift(high_mul(x, multiplier), count)


def leading_zeros(x: Array) -> Any:
    bits = 8 * x.itemsize
    unsigned = x.view(f"u{x.itemsize}")
    return np.sum([unsigned >> shift == 0 for shift in range(bits)], axis=0).astype(x.dtype)

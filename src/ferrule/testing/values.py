"""The types, sizes and numbers that cases choose from."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from ferrule.graph import DType

Values = Callable[[Generator, DType, tuple[int, ...]], Any]  # makes a tensor's contents

FLOATS = ["f4", "f4", "f4", "f2", "f8"]
INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
NUMBERS = FLOATS * 2 + INTEGERS
EVERY_TYPE = [*NUMBERS, "?"]

FEW = (1, 1, 2, 3, 4, 5)
AWKWARD = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 70, 129)


def small(rng: Generator, dtype: DType, shape: tuple[int, ...]) -> Any:
    return rng.integers(-3 if dtype.kind in "if" else 0, 2 if dtype.kind == "b" else 4, shape)


def between(low: float, high: float) -> Values:
    return lambda rng, dtype, shape: rng.uniform(low, high, shape)


def whole(low: int, high: int) -> Values:
    return lambda rng, dtype, shape: rng.integers(low, high + 1, shape)


def extreme(rng: Generator, dtype: DType, shape: tuple[int, ...]) -> Any:
    """Numbers from all over the type's range, many of them at its ends."""
    if dtype.kind == "b":
        return small(rng, dtype, shape)
    if dtype.kind == "f":
        floats = np.finfo(dtype)
        ends: Any = [
            0,
            0.5,
            1,
            1.5,
            2,
            2.5,
            floats.max,
            floats.tiny,
            floats.tiny / 8,
            np.inf,
            np.nan,
        ]
        sizes = rng.choice(ends, shape), rng.random(shape) * 4, np.exp(rng.normal(0, 8, shape))
        return np.choose(rng.integers(0, 3, shape), sizes) * rng.choice([-1, 1], shape)
    info = np.iinfo(dtype)
    ends = np.array([info.min, info.min + 1, info.max - 1, info.max], dtype)
    anything = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    near_zero = np.asarray(rng.integers(-3, info.bits + 3, shape)).astype(dtype)
    return np.choose(rng.integers(0, 3, shape), [rng.choice(ends, shape), anything, near_zero])

"""How far apart two tensors are."""

import numpy as np

from ferrule.graph import Array


def distance(a: Array, b: Array) -> Array:
    """For each element. NaN is no distance from NaN, and infinitely far from any number."""
    if a.dtype.kind == "U":
        return np.asarray(a != b, np.float64)
    with np.errstate(all="ignore"):
        apart = np.asarray(abs(np.subtract(a, b, dtype=np.float64)))
    if a.dtype.kind != "f":  # float64 cannot tell large integers apart
        return np.maximum(apart, a != b)  # type: ignore[no-any-return]
    if (undefined := np.isnan(apart)).any():
        alike = (a == b) | (np.isnan(a) & np.isnan(b))
        return np.where(undefined, np.where(alike, 0, np.inf), apart)
    return apart


def peak(x: Array) -> float:
    """The size of the largest finite element."""
    sizes = abs(x.astype(np.float64))
    return float(np.max(sizes, initial=0, where=np.isfinite(sizes)))


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference, over the largest expected element unless all are zero."""
    if actual.shape != expected.shape:
        return np.inf
    largest = float(distance(actual, expected).max(initial=0))
    return largest and largest / (1 if expected.dtype.kind == "U" else peak(expected) or 1)

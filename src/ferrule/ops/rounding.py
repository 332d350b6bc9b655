"""Error bounds that several primitives share. They count epsilons: see docs/validation.md."""

import math

import numpy as np

from ferrule.graph import Array, Op
from ferrule.graph.primitive import compute

LONGEST_SUM = 1024  # kernels widen a longer sum's accumulator, so its bound stops growing


def magnitudes(x: Array) -> Array:
    return abs(x.astype(np.float64))


def sum_error(op: Op, terms: int, size: Array, *sizes: Array) -> Array:
    """The error bound of a primitive that sums, from its result's and its inputs' magnitudes.

    Rounding errors of mixed signs grow as the square root of the number of terms. With similar
    terms they can all have one sign, and grow linearly.
    """
    return (2 + math.sqrt(terms) / 2) * compute(op, *sizes)[0] + terms / 4 * size


def reduction_error(op: Op, function: str, terms: int, x: Array, size: Array) -> Array:
    if function == "mul":
        return terms * size
    return sum_error(op, min(terms, LONGEST_SUM), size, magnitudes(x))

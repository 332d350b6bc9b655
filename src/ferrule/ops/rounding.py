"""Error bounds that several primitives share. They count epsilons: see docs/validation.md."""

import math

import numpy as np

from ferrule.graph import Array, Op
from ferrule.graph.primitive import compute

LONGEST_SUM = 1024  # a longer reduction must widen its total, so it earns no more


def magnitudes(x: Array) -> Array:
    return abs(x.astype(np.float64))


def sum_error(op: Op, terms: int, size: Array, *sizes: Array) -> Array:
    """Of a primitive that sums. Given its inputs' `sizes`, it gives the sum of its terms' sizes.

    Roundings of mixed signs grow as a square root. Those of like terms can all agree.
    """
    return (2 + math.sqrt(terms) / 2) * compute(op, *sizes)[0] + terms / 4 * size


def reduction_error(op: Op, function: str, terms: int, x: Array, size: Array) -> Array:
    if function == "mul":
        return terms * size
    return sum_error(op, min(terms, LONGEST_SUM), size, magnitudes(x))

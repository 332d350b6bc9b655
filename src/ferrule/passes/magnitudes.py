"""Rough bounds on what a tensor can hold, from its type and from how it was made."""

import math
from collections.abc import Callable

import numpy as np

from ferrule.graph import Array, Value
from ferrule.ops.elementwise import Cast, Elementwise
from ferrule.ops.views import ViewOp

REACHES: dict[str, Callable[[list[float]], float]] = {
    **dict.fromkeys(["add", "sub"], sum),
    **dict.fromkeys(["max", "min", "cast"], max),
    "mul": math.prod,
    "round": lambda parts: parts[0] + 1,
}


def reach(x: Value, depth: int = 32) -> float:
    """A bound on the magnitudes in `x`, which is infinite if they may be, or may be NaN."""
    op, inputs = (x.recipe.op, x.recipe.inputs) if x.recipe and depth else (None, ())
    if isinstance(op, ViewOp):
        return reach(inputs[0], depth - 1)
    if isinstance(op, Cast | Elementwise) and op.name in REACHES:
        parts = [reach(y, depth // 2 if i else depth - 1) for i, y in enumerate(inputs)]
        most = REACHES[op.name](parts) * 1.001  # with room for rounding
    else:
        most = x.constant.fact(_largest) if x.constant and x.dtype.itemsize > 1 else math.inf
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype.name)
        is_exact = x.dtype.kind == "i" and most <= limits.max  # or else it may have wrapped
        return most if is_exact else limits.max + 1.0
    return most if x.dtype == np.float32 and most < 1e38 else math.inf


def _largest(x: Array) -> float:
    return float(abs(x.astype(np.float64)).max(initial=0))

"""What the math functions are built from."""

from collections.abc import Callable, Sequence
from functools import wraps

import numpy as np

from ferrule.codegen.vec import Vec, align, from_lanes, maximum, minimum


def libm(name: str, *xs: Vec) -> Vec:
    """Call the C library's function, lane by lane."""
    operands = align(*xs)
    x, scalar = operands[0], operands[0][0].type
    symbol = x.f.external(name + "f" * (x.bits == 32), scalar, *[scalar] * len(xs))
    calls = (", ".join(str(v[lane]) for v in operands) for lane in range(x.lanes))
    return from_lanes([x.emit(f"call {scalar} {symbol}({c})", lanes=1) for c in calls], x.lanes)


def float64_in_libm(function: Callable[[Vec], Vec]) -> Callable[[Vec], Vec]:
    """Decorator: for float64, call the C library's function of the same name instead."""

    @wraps(function)
    def either(x: Vec) -> Vec:
        return function(x) if x.dtype == np.float32 else libm(function.__name__, x)

    return either


def polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    """Horner's rule. The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def clamp(x: Vec, low: float, high: float) -> Vec:
    """x limited to [low, high]. NaN stays NaN."""
    inside: Vec = minimum(maximum(x, low), high)
    return inside


def nearest(x: Vec, factor: float) -> tuple[Vec, Vec]:
    """x * factor rounded to a whole number, as a float and as an integer. It must be below 2^22.

    A large addend leaves no room for a fraction, so the sum's low bits are the integer. That needs
    no rounding instruction, and unlike a conversion it is defined for NaN.
    """
    large = x.dtype.type(1.5 * 2.0 ** np.finfo(x.dtype).nmant)
    integer = np.dtype(f"i{x.dtype.itemsize}")
    total = x.fma(factor, float(large))
    return total - float(large), total.view(integer) - int(large.view(integer))

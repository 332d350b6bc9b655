"""Vector math functions for float32 and float64."""

from functools import partial

from ferrule.codegen.vec import Vec, align, from_lanes


def _libm(name: str, *xs: Vec) -> Vec:
    operands = align(*xs)
    x, scalar = operands[0], operands[0][0].type
    symbol = x.f.external(name + "f" * (x.bits == 32), scalar, *[scalar] * len(xs))
    calls = (", ".join(str(v[lane]) for v in operands) for lane in range(x.lanes))
    return from_lanes([x.emit(f"call {scalar} {symbol}({c})", lanes=1) for c in calls], x.lanes)


exp, expm1, log, log1p, tanh, erf, sin, cos, atan2, power = (
    partial(_libm, name) for name in "exp expm1 log log1p tanh erf sin cos atan2 pow".split()
)


def sigmoid(x: Vec) -> Vec:
    return 1 / (1 + exp(-x))


def rsqrt(x: Vec) -> Vec:
    return 1 / x.intrinsic("sqrt")

"""Vector math functions for float32 and float64. `docs/accuracy.md` gives their errors.

Each table of coefficients is a minimax fit to the function's relative error over the stated range:
Lawson's reweighted least squares on 1,000 Chebyshev nodes in float64, then rounded to float32.
A ratio P/Q is fitted the same way, as P - f Q weighted by the previous round's Q.
"""

from ferrule.codegen.math.exponential import RAISE, exp, expm1, normal_exp, raised_exp, sigmoid
from ferrule.codegen.math.logarithm import log, log1p
from ferrule.codegen.math.powers import power, rsqrt
from ferrule.codegen.math.saturating import erf, tanh
from ferrule.codegen.math.trigonometry import atan2, cos, sin

__all__ = [
    "RAISE",
    "atan2",
    "cos",
    "erf",
    "exp",
    "expm1",
    "log",
    "log1p",
    "normal_exp",
    "power",
    "raised_exp",
    "rsqrt",
    "sigmoid",
    "sin",
    "tanh",
]

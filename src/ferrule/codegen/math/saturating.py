"""tanh and erf: odd functions that level off at 1, which x P(x^2) / Q(x^2) follows closely."""

from typing import NamedTuple

from ferrule.codegen.math.parts import clamp, float64_in_libm, polynomial
from ferrule.codegen.vec import Vec, minimum


class _Ratio(NamedTuple):
    limit: float  # the end of the fitted range, where the function is within 2 ULP of 1
    p: tuple[float, ...]
    q: tuple[float, ...]

    def at(self, x: Vec) -> Vec:
        """Past the limit the ratio is frozen, so the product grows until it is clamped to 1."""
        square = minimum(x * x, self.limit**2)
        return clamp(x * (polynomial(square, self.p) / polynomial(square, self.q)), -1, 1)


# Both fits have an error of 1e-8: the rest is rounding.
_TANH = _Ratio(
    8.5,
    (1.0, 0.1341586, 0.0035370793, 2.1299395e-05, 1.433304e-08),
    (1.0, 0.46749187, 0.026034493, 0.00033537735, 8.1718946e-07),
)
_ERF = _Ratio(
    3.75,
    (1.1283791, 0.18471952, 0.052160293, 0.0035615447, 0.00028754206, 2.1945364e-06),
    (1.0, 0.49703643, 0.111906305, 0.014560923, 0.0011260873, 3.9711438e-05),
)


@float64_in_libm
def tanh(x: Vec) -> Vec:
    return _TANH.at(x)


@float64_in_libm
def erf(x: Vec) -> Vec:
    return _ERF.at(x)

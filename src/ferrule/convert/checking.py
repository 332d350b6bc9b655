"""Comparing a converted model's outputs with its source's."""

from dataclasses import dataclass

import numpy as np

from ferrule.convert.nodes import is_operator
from ferrule.errors import FerruleError
from ferrule.formats import TensorInfo
from ferrule.graph import Array, Value

MOST_ERROR = 1e-3  # relative, for an output that is not quantized
MOST_STEPS = 8  # for one that is
MOVES = ("Reshape", "Slice", "Transpose")


class Mismatch(FerruleError):
    """The converted model does not give its source's answer."""


@dataclass(frozen=True)
class Difference:
    output: str
    largest: float  # of any element, in steps where the output is quantized
    relative: float  # in the L2 norm, of the numbers that the output stands for


def difference(info: TensorInfo, actual: Array, expected: Array) -> Difference:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        found, wanted = (f"{x.dtype}{list(x.shape)}" for x in (actual, expected))
        raise Mismatch(f"the output {info.name!r} is {found} and not {wanted}")
    a, b = actual.astype(np.float64), expected.astype(np.float64)
    with np.errstate(all="ignore"):
        gaps = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, abs(a - b))
        gaps = np.where(np.isnan(gaps), np.inf, gaps)
        zero = info.quantization.zero_point[0] if info.quantization else 0
        norm = np.linalg.norm(np.where(np.isfinite(b), b - zero, 0)) or 1.0
        return Difference(info.name, float(gaps.max(initial=0)), float(np.linalg.norm(gaps) / norm))


def step_of(info: TensorInfo, y: Value) -> float | None:
    """The gap between the values that an output can take, if it is quantized or dequantized."""
    if info.quantization and info.dtype.kind in "iu":
        return 1
    while any(is_operator(y, kind) for kind in MOVES) or _is_guard(y):
        y = y.operands[_is_guard(y)]
    if is_operator(y, "DequantizeLinear"):
        return float(np.min(abs(np.asarray(y.operands[1].data))))
    return 1 if is_operator(y, "QuantizeLinear") else None


def _is_guard(y: Value) -> bool:
    return is_operator(y, "Where") and y.operands[1] is y.operands[2]


def expect_close(found: Difference, step: float | None) -> None:
    output = f"the output {found.output!r}"
    if step and (steps := np.rint(found.largest / step)) > MOST_STEPS:
        raise Mismatch(f"{output} is off by {steps:.0f} steps, past the limit of {MOST_STEPS}")
    if not step and not found.relative <= MOST_ERROR:
        fault = f"{output} has a relative error of {found.relative:.2g}"
        raise Mismatch(f"{fault}, past the limit of {MOST_ERROR}")

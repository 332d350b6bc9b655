"""Comparing a converted model's outputs with its source's."""

from dataclasses import dataclass

import numpy as np

from ferrule.formats import TensorInfo
from ferrule.graph import Array
from ferrule.ops import expect

MOST_ERROR = 1e-3  # relative, for a model that is not quantized


@dataclass(frozen=True)
class Difference:
    output: str
    largest: float  # of any element, in steps where the output is quantized
    relative: float  # in the L2 norm, of the numbers that the output stands for


def difference(info: TensorInfo, actual: Array, expected: Array) -> Difference:
    alike = (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    found, wanted = (f"{x.dtype}{list(x.shape)}" for x in (actual, expected))
    expect(alike, f"the output {info.name!r} is {found} and not {wanted}")
    a, b = actual.astype(np.float64), expected.astype(np.float64)
    with np.errstate(all="ignore"):
        gaps = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, abs(a - b))
        gaps = np.where(np.isnan(gaps), np.inf, gaps)
        zero = info.quantization.zero_point[0] if info.quantization else 0
        norm = np.linalg.norm(np.where(np.isfinite(b), b - zero, 0)) or 1.0
        return Difference(info.name, float(gaps.max(initial=0)), float(np.linalg.norm(gaps) / norm))


def expect_close(differences: list[Difference]) -> None:
    for found in differences:
        fault = f"the output {found.output!r} has a relative error of {found.relative:.2g}"
        expect(found.relative <= MOST_ERROR, f"{fault}, past the limit of {MOST_ERROR}")

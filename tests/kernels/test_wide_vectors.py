"""The kernels as they are written for AVX-512 with VNNI, judged on any CPU."""

import numpy as np
import pytest

from ferrule.codegen import Target, dot
from ferrule.testing.cases import select
from ferrule.testing.judge import judge


class Wide(Target):
    """LLVM splits its vectors into ones that the host has."""

    vector_bytes, registers, has_masks = 64, 32, True

    def has(self, feature):
        return feature == "avx512vnni" or super().has(feature)


def portable_bytes(total, a, b):
    for shift in (0, 8, 16, 24):
        total += (a >> shift & 255) * (b << 24 - shift >> 24)
    return total


@pytest.mark.parametrize("case", select("quantized"), ids=lambda case: case.name)
def test_integer_kernels(case, monkeypatch):
    forms = {np.dtype("i1"): portable_bytes, np.dtype("i2"): dot.portable_pairs}
    monkeypatch.setattr(dot, "_vnni", lambda name, part: forms[part])
    for seed in range(4):
        judge(case.build, seed, Wide(**vars(Target.host())))

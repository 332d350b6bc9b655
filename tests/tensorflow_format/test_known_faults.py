"""Cases that other engines get wrong, with the right values. More are in `test_operators`."""

import pytest
from numpy.testing import assert_allclose

from tests.tensorflow_format.graphs import Graph, f32


@pytest.mark.parametrize(
    ("logits", "beta", "expected"),
    [([0, 1, 2], 2, [0.0158762, 0.11731, 0.866813]), ([0, 100], -1, [1, 0])],
)
def test_a_factor_scales_the_logits(engine, logits, beta, expected):
    g = Graph()
    (y,) = g.run(engine, [g.Softmax(g.Mul(g.input("x"), f32(beta)))], x=f32([logits]))
    assert_allclose(y, [expected], 1e-5, 1e-37)


def test_folded_rsqrt_of_a_subnormal(engine):
    g = Graph()
    assert_allclose(g.run(engine, [g.Rsqrt(f32([1e-40]))])[0], [1e20], 1e-5)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule.generation.sampling import Sampler

SHARES = np.array([0.1, 0.4, 0.05, 0.3, 0.15])
DRAWS = 4000


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [
        (1, 0, 1, SHARES),
        (0.5, 0, 1, SHARES**2),
        (2, 9, 1, SHARES**0.5),
        (1, 2, 1, [0, 4, 0, 3, 0]),
        (1, 0, 0.75, [0, 4, 0, 3, 1.5]),
        (1, 3, 0.75, [0, 4, 0, 3, 0]),  # top_p is a share of what top_k leaves
        (0.5, 0, 0.75, [0, 16, 0, 9, 0]),  # and of what the temperature makes
        (1e-320, 0, 1, [0, 1, 0, 0, 0]),
        (0, 3, 0.9, [0, 1, 0, 0, 0]),
    ],
)
def test_the_distribution(temperature, top_k, top_p, weights):
    sample, logits = Sampler(temperature, top_k, top_p, 0), np.float32(np.log(SHARES) + 100)
    counts = np.bincount([sample(logits) for _ in range(DRAWS)], minlength=len(SHARES))
    shares = np.divide(weights, np.sum(weights))
    assert np.all(abs(counts - DRAWS * shares) <= 4 * np.sqrt(DRAWS * shares * (1 - shares)))


@given(
    st.lists(st.integers(-3, 3) | st.just(-np.inf), max_size=12),
    st.integers(0, 14),
    st.floats(1e-9, 1),
    st.integers(0, 99),
)
def test_a_token_is_always_among_the_best(scores, top_k, top_p, seed):
    logits = np.float32([*scores, 0])
    order = np.argsort(-logits, kind="stable")[: top_k or None].tolist()
    weights, sample = np.exp(np.float64(logits[order])), Sampler(1, top_k, top_p, seed)
    for _ in range(10):
        rank = order.index(sample(logits))
        assert weights[rank] > 0 and weights[:rank].sum() / weights.sum() < top_p + 1e-12


def test_top_k_may_be_unsigned():
    assert Sampler(1, np.uint32(1), 1, 0)(np.log(SHARES)) == 1

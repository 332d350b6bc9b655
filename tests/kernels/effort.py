"""How many examples to try. `FERRULE_TEST_EFFORT=100` runs 100 times as many."""

import os

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

EFFORT = float(os.environ.get("FERRULE_TEST_EFFORT", "1"))


def seeded(examples):
    """Draws a test's `seed`. A smaller seed is no simpler, so there is no shrinking."""
    count = max(round(examples * EFFORT), 1)
    limits = settings(max_examples=count, phases=[Phase.explicit, Phase.generate])
    return lambda test: limits(given(seed=st.integers(0, 2**32))(test))

"""Deeplearning4j's TensorFlow import tests. Each agrees with TensorFlow, or is listed here."""

import re

import numpy as np
import pytest

from ferrule.errors import FerruleError
from tests.support import suite
from tests.tensorflow_format.recordings import assert_agrees, replay

ROOT = suite("tf_graphs")
CASES = sorted(path.parent.relative_to(ROOT).as_posix() for path in ROOT.rglob("model.pb"))

# Patterns of case names, and what the refusal must say.
REFUSED = {
    "betainc/": "unsupported operators: Betainc",
    "draw_bounding_boxes/": "unsupported operators: DrawBoundingBoxesV2",
    "igammac?/": "unsupported operators: Igamma",
    "ragged/reduce_mean/2d_a0": "unsupported operators: RaggedRange",
    "svd/": "unsupported operators: Svd",
}

# TopKV2 with `sorted=false` may give any order. The recording has that of TensorFlow's heap.
UNORDERED = "topk/rank2_k5"


@pytest.mark.parametrize("case", CASES)
def test_graph(engine, case):
    files = ROOT / case / "model.pb", ROOT / case / "io.npz"
    for message in (message for pattern, message in REFUSED.items() if re.match(pattern, case)):
        with pytest.raises(FerruleError, match=message):
            replay(*files, engine)
        pytest.xfail(f"refused: {message}")
    for actual, expected in replay(*files, engine):
        if case == UNORDERED:
            np.testing.assert_array_equal(np.sort(actual), np.sort(expected))
            pytest.xfail("the same elements in another order")
        assert_agrees(actual, expected, 1e-3, 1e-6)

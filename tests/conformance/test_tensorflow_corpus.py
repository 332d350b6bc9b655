"""Every TensorFlow model of the corpus, against the outputs that TensorFlow recorded."""

import pytest

from tests.support import corpus
from tests.tensorflow_format.recordings import assert_agrees, replay

MODELS = sorted(path for path in (corpus() / "tf").iterdir() if path.suffix != ".npz")


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.name)
def test_model(engine, path):
    for actual, expected in replay(path, path.with_suffix(".io.npz"), engine):
        assert_agrees(actual, expected, 1e-4)

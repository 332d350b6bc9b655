"""Exports of scikit-learn, XGBoost and LightGBM, on the stand-in and on ONNX Runtime."""

import onnxruntime
import pytest

from benchmarks.classical.agreement import LIMIT, distance, session
from ferrule.compat import onnxruntime as stand_in
from tests.support import unavailable

try:
    from benchmarks.classical.models import RECIPES
except ImportError as error:
    unavailable(f"{error}: install the `test` extra")


@pytest.mark.parametrize("name", RECIPES)
def test_an_export(name):
    model, x = RECIPES[name].export(samples=200)
    ours, theirs = session(stand_in, model), session(onnxruntime, model)
    for a, b in zip(ours.get_outputs(), theirs.get_outputs(), strict=True):
        assert (a.name, a.type, a.shape) == (b.name, b.type, b.shape)
    for rows in (x, x[:1]):
        assert distance(ours.run(None, {"X": rows}), theirs.run(None, {"X": rows})) <= LIMIT

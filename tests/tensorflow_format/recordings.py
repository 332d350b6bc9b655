"""Comparing with the outputs that TensorFlow recorded in an `io.npz`."""

import ml_dtypes
import numpy as np

import ferrule
from tests.support import relative_error


def restored(array):
    """NumPy saves bfloat16 as plain pairs of bytes."""
    return array.view(ml_dtypes.bfloat16) if array.dtype == "V2" else array


def read(path):
    with np.load(path) as io:
        sides = ("in:", "out:")
        return [{k.removeprefix(s): restored(io[k]) for k in io if k.startswith(s)} for s in sides]


def replay(model, recording, engine):
    """Each output beside the recorded one. Every recorded input is fed at run time."""
    feeds, expected = read(recording)
    loaded = ferrule.load(model, 1, engine, inputs=list(feeds), outputs=list(expected))
    return list(zip(loaded.run(feeds).values(), expected.values(), strict=True))


def assert_agrees(actual, expected, relative, absolute=0.0):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    inexact = np.isfinite(expected) & (expected.dtype.kind == "f")
    np.testing.assert_array_equal(actual[~inexact], expected[~inexact])
    a, b = actual[inexact].astype(np.float64), expected[inexact].astype(np.float64)
    if not (abs(a - b) <= absolute).all():
        scale = abs(b).max()  # squares of doubles may overflow
        assert scale and relative_error(a / scale, b / scale) <= relative

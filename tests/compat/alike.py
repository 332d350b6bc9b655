"""Comparing what one script gives on a real package and on its stand-in."""

import numpy as np
import pytest

from ferrule import FerruleError
from tests.tflite_format.models import assert_same


def assert_alike(ours, theirs, tolerance=1e-5):
    """Nested lists and dicts, in the same order and of the same types."""
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert_alike(list(ours.items()), list(theirs.items()), tolerance)
    elif isinstance(theirs, list | tuple):
        for a, b in zip(ours, theirs, strict=True):
            assert_alike(a, b, tolerance)
    elif isinstance(theirs, np.ndarray):
        assert_same([ours], [theirs], tolerance)
    else:
        assert ours == theirs


def assert_refused(script, ours, theirs, kind_in, message):
    """Both raise the type that `kind_in` finds for them, and ours is a `FerruleError` too."""
    with pytest.raises(kind_in(theirs)):
        script(theirs)
    with pytest.raises(kind_in(ours), match=message) as caught:
        script(ours)
    assert isinstance(caught.value, FerruleError)

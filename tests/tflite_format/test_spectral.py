"""The Fourier transform, and the complex tensors after it, against LiteRT."""

import numpy as np
import pytest

import ferrule
from ferrule import FerruleError
from tests.tflite_format.models import LiteRT, Net, Op, T, assert_same, call, fed, serialize


def transform(shape, lengths):
    x = fed(np.float32(np.random.default_rng(0).normal(size=shape)))
    return Op("RFFT2D", [x, lengths], T(np.complex64))


@pytest.mark.parametrize(
    ("shape", "lengths"), [((3, 1, 20), [1, 32]), ((2, 5, 9), [4, 8]), ((3, 600), [4, 1024])]
)
def test_transforms(shape, lengths, engine):
    first, flat = transform(shape, lengths), T(np.complex64)
    parts = [Op(kind, [flat], T()) for kind in ("REAL", "IMAG", "COMPLEX_ABS")]
    moved = Op("RESHAPE", [*first.outputs, [-1]], flat)
    net = Net(first, moved, *parts, outputs=[op.outputs[0] for op in parts])
    data = serialize(net)
    assert_same(call(ferrule.load(data, engine=engine), net.arrays), LiteRT(data)(net.arrays))


@pytest.mark.parametrize("kind", [None, "NEG"])
def test_other_uses_of_complex_tensors_are_refused(kind):
    first = transform((2, 4), [2, 4])
    rest = [Op(kind, first.outputs, T())] if kind else []
    with pytest.raises(FerruleError, match="COMPLEX64, is not supported"):
        ferrule.load(serialize(Net(first, *rest)))

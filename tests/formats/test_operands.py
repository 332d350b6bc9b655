"""Operands of the wrong rank, count or type are refused with the cause."""

import numpy as np
import pytest

import ferrule
from ferrule import FerruleError
from tests.fuzz.tensorflow_seeds import IDS, IMAGE, ONE, X, node
from tests.tensorflow_format.graphs import FLOAT, f32
from tests.tflite_format.models import Net, Op, T, fed, options, serialize

NO_PADS = [[0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (node("ReverseSequence", X, IDS, seq_dim=2), "axis 2 is out of range"),
        (node("TopKV2", X, [1, 1]), r"expected one number, not shape \[2\]"),
        (node("OneHot", IDS, [], ONE, ONE, T=FLOAT), "expected one number"),
        (node("Range", [0, 1], 5, 1, fed=()), "one number each"),
        (node("Range", ONE, f32(np.inf), ONE, fed=()), "cannot be counted"),
        (node("SpaceToDepth", IMAGE, block_size=0), r"blocks of \[0, 0\]"),
        (node("BatchToSpaceND", X, [1, 1], NO_PADS), r"blocks of \[1, 1\] from \[2, 3\]"),
        (node("Slice", X, [[0], [0]], [1, 1]), "the start must have rank 1"),
        (node("Roll", X, [1, 1], [0]), "2 shifts for 1 axes"),
        (node("MatrixDiag", ONE), "rank 1 or more"),
        (node("MatrixBandPart", IDS, 0, 0), "rank 2 or more"),
        (node("TensorScatterAdd", X, 0, X), "the indices must have rank 1 or more"),
        (node("DynamicStitch", IDS, X, X), "as many lists of places as of rows"),
        (node("SegmentMax", X > 0, IDS), "numbers, not bool"),
        (node("Conv2D", IMAGE, IMAGE[:, :, :0], strides=[1] * 4, padding="SAME"), "no input chan"),
        (node("Unique", X), "must have rank 1"),
        (node("Dequantize", np.uint8([1]), ONE, ONE, axis=-(2**63)), "out of range"),
    ],
)
def test_tensorflow(graph, message):
    with pytest.raises(FerruleError, match=message):
        graph.load()


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (Op("MIRROR_PAD", [fed(X), NO_PADS], T(), options("MirrorPad", mode=2)), "no mode 2"),
        (Op("RESIZE_BILINEAR", [fed(IMAGE > 0), [2, 2]], T(bool)), "not bool"),
        (Op("UNSORTED_SEGMENT_SUM", [fed(X), IDS, IDS], T()), "expected one number"),
        (Op("CONV_2D", [fed(ONE), IMAGE, [0.0]], T(), options("Conv2D")), "must have rank 4"),
    ],
)
def test_tflite(operator, message):
    with pytest.raises(FerruleError, match=message):
        ferrule.load(serialize(Net(operator)))


@pytest.mark.parametrize("kind", ["ADD", "GATHER", "PRELU", "FULLY_CONNECTED", "CONCATENATION"])
def test_a_tflite_input_that_may_not_be_left_out(kind):
    with pytest.raises(FerruleError, match=rf"\({kind}\): its input 1 is missing"):
        ferrule.load(serialize(Net(Op(kind, [fed(X), None], T()))))

"""Non-maximum suppression and detection post-processing, against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from ferrule import FerruleError
from tests.tflite_format.models import (
    LiteRT,
    Net,
    Op,
    T,
    assert_same,
    call,
    check,
    const,
    fed,
    run,
    serialize,
)
from tests.tflite_format.quantized import pick

OPTIONS = {
    "num_classes": 3,
    "max_detections": 6,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 0.25,
    "nms_iou_threshold": 0.3,
    **{"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0},
}


def post_process(rng, count=30, quantized=False, **changes):
    """Quantized scores often tie, and may equal the threshold."""
    shapes = (1, count, pick(rng, 4, 6)), (1, count, pick(rng, 3, 4)), (count, 4)
    if quantized:
        offsets, scores, anchors = (np.uint8(rng.integers(1, 17, shape)) for shape in shapes)
        inputs = [fed(offsets, 0.2, 8), fed(scores, 1 / 16), const(anchors, 0.05)]
    else:
        offsets, scores, anchors = (np.float32(rng.random(shape)) for shape in shapes)
        inputs = [fed(offsets * 4 - 2), fed(scores), anchors]
    packed = bytes(flexbuffers.Dumps(OPTIONS | changes))
    return Op("TFLite_Detection_PostProcess", inputs, [T() for _ in range(4)], packed)


def check_detections(engine, operator, each=1):
    """LiteRT leaves the slots past the last detection unset."""
    net = Net(operator)
    model = ferrule.load(serialize(net), engine=engine)
    *lists, count = expected = LiteRT(serialize(net))(net.arrays)
    for x in lists:
        x[:, int(count[0]) * each :] = 0
    assert_same(call(model, net.arrays), expected, 1e-6)
    assert [x.shape for x in model.outputs] == [x.shape for x in expected]


@settings(max_examples=40)
@given(
    st.integers(0, 999),
    st.integers(1, 40),
    st.booleans(),
    st.fixed_dictionaries(
        {
            "use_regular_nms": st.booleans(),
            "max_detections": st.integers(1, 12),
            "detections_per_class": st.integers(1, 5),
            "nms_score_threshold": st.sampled_from([-np.inf, 0.25, 0.875, 2.0]),
            "nms_iou_threshold": st.sampled_from([0.05, 0.5, 1.0]),
        }
    ),
)
def test_post_processing_of_any_kind(seed, count, quantized, changes):
    operator = post_process(np.random.default_rng(seed), count, quantized, **changes)
    check_detections("reference", operator)


@pytest.mark.parametrize(("regular", "each"), [(False, 2), (True, 1)])
def test_post_processing(regular, each, engine):
    changes = {"use_regular_nms": regular, "max_classes_per_detection": each}
    check_detections(engine, post_process(np.random.default_rng(0), 70, **changes), each)


@pytest.mark.parametrize(
    ("packed", "message"),
    [
        (b"\x01", "damaged"),
        (flexbuffers.Dumps({"num_classes": 3}), "incomplete.*max_detections"),
        (flexbuffers.Dumps(OPTIONS | {"max_detections": 0}), "positive"),
        (flexbuffers.Dumps(OPTIONS | {"num_classes": 9}), "9 classes"),
    ],
)
def test_bad_options_name_the_node(packed, message):
    operator = post_process(np.random.default_rng(0))
    operator.options = bytes(packed)
    with pytest.raises(FerruleError, match=f"node 't3'.*{message}"):
        run("reference", operator)


def test_suppression(engine):
    """Corners may come in any order, and an overlap equal to the limit is too much."""
    rng = np.random.default_rng(0)
    boxes, scores = fed(np.float32(rng.random((40, 4)))), fed(np.float32(rng.random(40)))
    halves = [fed([[0.0, 0, 2, 2], [0, 0, 1, 2]]), fed([0.9, 0.8])]

    def counts():
        return T(np.int32), T(np.int32)

    (a, b), (c, d), (e, f) = counts(), counts(), counts()
    check(
        engine,
        Op("NON_MAX_SUPPRESSION_V4", [boxes, scores, 50, fed(0.3), 0.2], [a, b]),
        Op("NON_MAX_SUPPRESSION_V4", [*halves, 2, 0.5, 0.0], [c, d]),
        Op("NON_MAX_SUPPRESSION_V5", [boxes, scores, 20, 0.6, 0.1, 0.2], [e, T(), f]),
    )


def test_suppression_of_no_boxes(engine):
    empty = [fed(np.zeros(shape, np.float32)) for shape in ((0, 4), 0)]
    operator = Op("NON_MAX_SUPPRESSION_V4", [*empty, 2, 0.5, 0.0], [T(np.int32), T(np.int32)])
    assert run(engine, operator).tolist() == [0, 0]


def test_options_may_follow_the_flatbuffer():
    operator = post_process(np.random.default_rng(0))
    net, start = Net(operator), 1 << 16

    def moved(model):
        step = model.subgraphs[0].operators[0]
        step.largeCustomOptionsOffset, step.largeCustomOptionsSize = start, len(operator.options)
        step.customOptions = None

    data = serialize(net, edit=moved).ljust(start, b"\0") + operator.options
    boxes = call(ferrule.load(data, engine="reference"), net.arrays)[0]
    np.testing.assert_array_equal(boxes, run("reference", operator))
    with pytest.raises(FerruleError, match="truncated"):
        ferrule.load(data[:-1])

"""Non-maximum suppression, and the decoding of a detector's boxes. Results have fixed sizes.

Entries past the number of boxes found are zero.
"""

from typing import NamedTuple

import numpy as np
from flatbuffers import flexbuffers

from ferrule import ops
from ferrule.errors import FerruleError, blame
from ferrule.formats.common.checks import single_size
from ferrule.formats.common.suppression import OUT, greedy, padded, soft_picks
from ferrule.formats.tflite.reader import DAMAGE, Operator
from ferrule.formats.tflite.table import on_reals
from ferrule.graph import Value, constant

POST_PROCESS = "TFLite_Detection_PostProcess"


@on_reals("NON_MAX_SUPPRESSION_V5")
def soft_suppression(
    boxes: Value, scores: Value, most: Value, overlap: Value, least: Value, sigma: Value
) -> list[Value]:
    """A positive `sigma` also lowers the scores of boxes that overlap a pick too little to go."""
    limit = ops.reshape(overlap, ())
    return soft_picks(boxes, scores, single_size(most), least, sigma, lambda x: x < limit)


@on_reals("NON_MAX_SUPPRESSION_V4")
def suppression(
    boxes: Value, scores: Value, most: Value, overlap: Value, least: Value
) -> list[Value]:
    return soft_suppression(boxes, scores, most, overlap, least, constant(0, np.float32))[::2]


class Settings(NamedTuple):
    """The post-processing's options, named as in its FlexBuffer."""

    num_classes: int
    max_detections: int
    max_classes_per_detection: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    detections_per_class: int = 100
    use_regular_nms: bool = False

    @property
    def slots(self) -> int:
        return self.max_detections * self.max_classes_per_detection


def _settings(raw: bytes) -> Settings:
    try:
        table = flexbuffers.GetRoot(raw).AsMap
        keys = {key.AsKey for key in table.Keys}
        kinds = Settings.__annotations__.items()
        found = Settings(**{key: kind(table[key].AsFloat) for key, kind in kinds if key in keys})
    except DAMAGE as error:
        raise FerruleError(f"its options are incomplete or damaged ({error})") from error
    counts = (*found[:3], found.detections_per_class)
    ops.expect(min(counts) > 0, "its numbers of classes and detections must be positive")
    return found


def declare_results(operator: Operator) -> None:
    """Files leave the shapes and types of the post-processing's results to its options."""
    if operator.kind == POST_PROCESS:
        with blame(f"node {operator.name!r} ({POST_PROCESS})"):
            n = _settings(operator.options.get("custom_options", b"")).slots
        for spec, shape in zip(operator.outputs, [(1, n, 4), (1, n), (1, n), (1,)], strict=False):
            spec.dtype, spec.shape, spec.varying, spec.affine = np.dtype("f4"), shape, (), None


@on_reals(POST_PROCESS)
def post_process(
    offsets: Value, scores: Value, anchors: Value, *, custom_options: bytes
) -> list[Value]:
    """The boxes, classes and scores of the detections, and how many there are."""
    settings = _settings(custom_options)
    count, classes = anchors.shape[0], settings.num_classes
    fits = offsets.rank == 3 and offsets.shape[:2] == (1, count) and anchors.shape == (count, 4)
    ops.expect(fits, f"boxes of {list(offsets.shape)} with anchors of {list(anchors.shape)}")
    fits = scores.shape in ((1, count, classes), (1, count, classes + 1))  # a background is first
    ops.expect(fits, f"scores of {list(scores.shape)} for {count} boxes and {classes} classes")
    scores = ops.narrow(ops.squeeze(scores, 0), 1, scores.shape[2] - classes, classes)
    corners = _decoded(ops.squeeze(offsets, 0), anchors, settings)

    choose = _by_class if settings.use_regular_nms else _by_box
    places, labels, picked, total = choose(corners, scores, settings)
    found = picked > OUT
    boxes = ops.where(ops.unsqueeze(found, 1), ops.gather(corners, places, negative=False), 0)
    results = [boxes, *(ops.where(found, ops.cast(x, np.float32), 0) for x in (labels, picked))]
    return [ops.unsqueeze(x, 0) for x in (*(padded(x, 0, settings.slots) for x in results), total)]


def _decoded(offsets: Value, anchors: Value, settings: Settings) -> Value:
    """Corners, from the centres and sizes of anchors and the offsets from them."""
    scales = np.array([settings.y_scale, settings.x_scale, settings.h_scale, settings.w_scale])
    steps = ops.cast(ops.narrow(offsets, 1, 0, 4), np.float64) / scales
    shift, growth = ops.split(steps, 1, [2, 2])
    centre, size = ops.split(ops.cast(anchors, np.float64), 1, [2, 2])
    middle = ops.cast(shift * size + centre, np.float32)
    half = ops.cast(ops.exp(growth) * size / 2, np.float32)
    return ops.concat([middle - half, middle + half], 1)


def _survivors(corners: Value, scores: Value, count: int, settings: Settings) -> list[Value]:
    def lower(scores: Value, overlaps: Value) -> Value:
        return ops.where(overlaps > settings.nms_iou_threshold, OUT, scores)

    passing = ops.where(scores >= settings.nms_score_threshold, scores, OUT)
    return [ops.reshape(x, [-1]) for x in greedy(corners, passing, count, lower)]


def _total(picked: Value) -> Value:
    return ops.reduce("add", ops.cast(picked > OUT, np.float32))


def _by_box(corners: Value, scores: Value, settings: Settings) -> list[Value]:
    """Boxes compete by their best scores. Each survivor is listed with its best few classes."""
    best = ops.unsqueeze(ops.reduce("max", scores, 1), 0)
    places, picked = _survivors(corners, best, settings.max_detections, settings)
    rows = ops.gather(scores, places, negative=False)
    rows = ops.where(ops.unsqueeze(picked > OUT, 1), rows, OUT)
    each = settings.max_classes_per_detection
    rows = padded(rows, 1, max(each, settings.num_classes), OUT)
    labels = ops.narrow(ops.argsort(rows, descending=True), 1, 0, each)
    repeated = ops.broadcast_to(ops.unsqueeze(places, 1), labels.shape)
    listed = (repeated, labels, ops.gather_elements(rows, labels, 1))
    return [*(ops.reshape(x, [-1]) for x in listed), _total(picked)]


def _by_class(corners: Value, scores: Value, settings: Settings) -> list[Value]:
    """Boxes compete within each class, and the best survivors of all classes are listed."""
    each = min(settings.detections_per_class, settings.max_detections)
    places, picked = _survivors(corners, ops.transpose(scores, [1, 0]), each, settings)
    order = ops.slice_axis(ops.argsort(picked, descending=True), 0, 0, settings.max_detections, 1)
    places, picked = (ops.gather(x, order, negative=False) for x in (places, picked))
    return [places, order / each, picked, _total(picked)]

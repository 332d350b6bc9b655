"""Choosing among boxes: non-maximum suppression."""

import numpy as np

from ferrule import ops
from ferrule.formats.common import picks
from ferrule.formats.common.checks import expect_rank, single_size
from ferrule.formats.common.sizes import at_most, required
from ferrule.formats.common.suppression import OUT, corners_of, expect_scored, padded, soft_picks
from ferrule.formats.tensorflow.registry import importer
from ferrule.graph import Operand, Value


def _kept(boxes: Value, scores: Value, most: Value, overlap: Operand, least: Operand) -> Value:
    """The places of the boxes that non-maximum suppression keeps, best first."""
    expect_scored(boxes, scores)
    order = ops.argsort(scores, descending=True)
    corners = corners_of(ops.gather(boxes, order, negative=False))
    allowed = ops.gather(scores, order, negative=False) > least
    kept = ops.suppress(ops.unsqueeze(corners, 0), ops.unsqueeze(allowed, 0), overlap, most)
    return ops.cast(ops.compress(order, ops.squeeze(kept, 0)), np.int32)


def _padded(x: Value, most: Value, pad: bool) -> Value:
    return ops.pad(x, [(0, ops.dims(most)[0] - x.size)]) if pad else x


def _count(places: Value) -> Value:
    return ops.as_value(places.size, np.int32)


@importer("NonMaxSuppression", gives="int32")
def suppress_v1(boxes: Value, scores: Value, most: Value, *, iou_threshold: float = 0.5) -> Value:
    return _kept(boxes, scores, most, iou_threshold, -np.inf)


@importer("NonMaxSuppressionV2", "NonMaxSuppressionV3", gives="int32")
def suppress_v3(
    boxes: Value, scores: Value, most: Value, overlap: Value, least: Value | None = None
) -> Value:
    bound = -np.inf if least is None else ops.as_type(least, scores.dtype)
    return _kept(boxes, scores, most, overlap, bound)


@importer("NonMaxSuppressionV4", gives={"selected_indices": "int32", "valid_outputs": "int32"})
def suppress_v4(
    boxes: Value,
    scores: Value,
    most: Value,
    overlap: Value,
    least: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Value]:
    places = suppress_v3(boxes, scores, most, overlap, least)
    return [_padded(places, most, pad_to_max_output_size), _count(places)]


@importer(
    "NonMaxSuppressionV5",
    gives={"selected_indices": "int32", "selected_scores": "T", "valid_outputs": "int32"},
)
def suppress_v5(
    boxes: Value,
    scores: Value,
    most: Value,
    overlap: Value,
    least: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Value]:
    if ops.scalar_of(sigma) == 0:
        places = suppress_v3(boxes, scores, most, overlap, least)
        results = (places, picks.gather(scores, places))
        return [*(_padded(x, most, pad_to_max_output_size) for x in results), _count(places)]
    sigma = required(sigma, sigma >= 0, "its sigma is negative")

    def stays(overlaps: Value) -> Value:
        """Unlike in TFLite, soft suppression ignores the threshold."""
        return (ops.reshape(sigma, ()) > 0) | (overlaps <= ops.reshape(overlap, ()))

    count = single_size(most)
    count = count if pad_to_max_output_size else at_most(count, scores.size)
    *lists, total = soft_picks(boxes, scores, count, least, sigma, stays)
    length = count if pad_to_max_output_size else ops.dims(total, most=count)[0]
    return [*(ops.narrow(x, 0, 0, length) for x in lists), total]


@importer(
    "CombinedNonMaxSuppression",
    gives={f"nmsed_{name}": "float" for name in ("boxes", "scores", "classes")}
    | {"valid_detections": "int32"},
)
def suppress_by_class(
    boxes: Value,
    scores: Value,
    most_each: Value,
    most: Value,
    overlap: Value,
    least: Value,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> list[Value]:
    """Boxes compete within each class, and the best survivors of each image are listed."""
    expect_rank(scores, 3, "scores")
    images, count, classes = scores.shape
    fits = boxes.shape in ((images, count, 1, 4), (images, count, classes, 4))
    ops.expect(fits, f"boxes of {list(boxes.shape)} with scores of {list(scores.shape)}")
    each, slots = single_size(most_each), single_size(most)
    ops.expect(each > 0 and slots > 0, "the numbers of boxes to keep must be positive")
    slots = at_most(slots, each * classes) if pad_per_class else slots

    by_class = ops.transpose(scores, [0, 2, 1])
    order = ops.argsort(by_class, descending=True)
    image, own, _ = ops.positions((images, boxes.shape[2], 1))
    ranked = ops.gather_at(boxes, [image, order, own], negative=False)
    ranks = ops.gather_elements(by_class, order, 2, negative=False)
    lists = ops.reshape(corners_of(ranked), [images * classes, count, 4])
    kept = ops.suppress(lists, ops.reshape(ranks > least, lists.shape[:2]), overlap, most_each)

    flat = [images, classes * count]
    left = ops.where(ops.reshape(kept, flat), ops.reshape(ranks, flat), OUT)
    best = ops.argsort(left, descending=True, count=at_most(slots, flat[1]))
    picked = ops.gather_elements(left, best, 1, negative=False)
    chosen = picks.gather(ops.reshape(ranked, [*flat, 4]), best, axis=1, batch_dims=1)
    found = picked > OUT
    results = [
        ops.where(ops.unsqueeze(found, 2), ops.clip(chosen, 0, 1) if clip_boxes else chosen, 0),
        ops.where(found, picked, 0),
        ops.where(found, ops.cast(best / count, np.float32), 0),
    ]
    return [
        *(padded(x, 1, slots) for x in results),
        ops.reduce("add", ops.cast(found, np.int32), 1),
    ]

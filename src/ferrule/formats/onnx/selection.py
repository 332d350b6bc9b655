"""Operators whose result has a size that depends on the data."""

from ferrule import ops
from ferrule.formats.common.unique import unique as distinct
from ferrule.formats.onnx.arguments import given, scalar
from ferrule.formats.onnx.registry import expect_one_of, importer
from ferrule.graph import Value, apply
from ferrule.ops.ordering import Shortlist, count_true


@importer("NonZero")
def nonzero(x: Value) -> Value:
    return ops.transpose(ops.nonzero(x), [1, 0])


@importer("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    ops.expect(condition.rank == 1, f"expected a list of conditions, not {list(condition.shape)}")
    ops.expect_kind("a condition", condition, "b")
    return ops.compress(ops.reshape(x, [x.size]) if axis is None else x, condition, axis or 0)


@importer("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    entries = ops.reshape(x, [x.size]) if axis is None else x
    return list(distinct(entries, axis or 0, ascending=bool(sorted)))


@importer("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value | None,
    overlap: Value | None,
    least: Value | None,
    *,
    center_point_box: int = 0,
) -> Value:
    """The (batch, class, box) of each box that is kept."""
    expect_one_of("center_point_box", center_point_box, 0, 1)
    fits = scores.rank == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
    ops.expect(fits, f"boxes of {list(boxes.shape)} for scores of {list(scores.shape)}")
    order, allowed = _candidates(scores, given(least))
    batches = ops.positions(order.shape)[0]
    ranked = ops.gather_at(_corners(boxes, center_point_box), [batches, order], negative=False)
    lists = (order.shape[0] * order.shape[1], order.shape[2])
    limits = (0 if x is None else scalar(x) for x in (given(overlap), given(most)))
    kept = ops.suppress(ops.reshape(ranked, (*lists, 4)), ops.reshape(allowed, lists), *limits)
    places = ops.nonzero(ops.reshape(kept, order.shape))
    chosen = ops.gather_nd(order, places, negative=False)
    return ops.concat([ops.narrow(places, 1, 0, 2), ops.unsqueeze(chosen, 1)], 1)


def _candidates(scores: Value, least: Value | None) -> tuple[Value, Value]:
    """The boxes of each class, best first, and which of them pass the threshold."""
    if least is None:
        return ops.argsort(scores, descending=True), ops.full(scores.shape, True, bool)
    # A detector scores thousands of boxes, of which few pass. Only that many are ranked.
    least = ops.cast(scalar(least), scores.dtype)
    counts = count_true(scores > least, -1)
    (count,) = ops.dims(ops.maximum(ops.reduce("max", counts), int(scores.shape[-1] > 0)))
    order = apply(Shortlist(count), scores, least)
    return order, ops.iota(count) < counts


def _corners(boxes: Value, centred: int) -> Value:
    a, b = ops.split(boxes, -1, [2, 2])
    ends = [a - b / 2, a + b / 2] if centred else [ops.minimum(a, b), ops.maximum(a, b)]
    return ops.concat(ends, -1)

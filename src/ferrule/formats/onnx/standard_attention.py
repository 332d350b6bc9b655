"""The standard's Attention. Its function body differs between releases of `onnx`."""

import math

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.arguments import along
from ferrule.formats.onnx.attention import default_scale, in_heads, joined, shared_product
from ferrule.formats.onnx.messages import TensorProto
from ferrule.formats.onnx.registry import expect_one_of, importer
from ferrule.graph import Dim, DType, Operand, Value


@importer("Attention", since=23)
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    past_keys: Value | None,
    past_values: Value | None,
    lengths: Value | None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> list[Value]:
    """`lengths` counts each row's keys, in a cache that is kept outside and padded."""
    expect_one_of("qk_matmul_output_mode", qk_matmul_output_mode, 0, 1, 2, 3)
    ops.expect(min(left_window_size, right_window_size) >= -1, "a window's size is below -1")
    ops.expect(lengths is None or past_keys is None, "it has both a past and counts of keys")
    if is_joined := q.rank == 3:
        q, k, v = in_heads(q, q_num_heads), in_heads(k, kv_num_heads), in_heads(v, kv_num_heads)
    _check_heads(q, k, v)
    start: Operand = 0  # the first query's place among the keys
    if past_keys is not None and past_values is not None:
        k, v = ops.concat([past_keys, k], 2), ops.concat([past_values, v], 2)
        start = past_keys.shape[2]
    else:
        ops.expect(past_keys is past_values, "past keys and past values must come together")
    if lengths is not None:
        lengths = along(ops.cast(lengths, np.int64), 0, 4)
        start = lengths - q.shape[2]

    factor = default_scale(q) if scale is None else scale
    raw = shared_product(q, ops.move_axis(k, 3, 2)) * factor
    capped = ops.tanh(raw / softcap) * softcap if softcap > 0 else raw
    queries, keys = ops.positions(raw.shape[2:])
    reach = left_window_size, 0 if is_causal else right_window_size
    limits = _window(keys - (queries + start), *reach)
    limits += [] if lengths is None else [keys < lengths]
    bias = _bias(mask, limits, k.shape[2], raw.dtype)
    scores = capped if bias is None else capped + bias
    ops.expect(scores.shape == raw.shape, f"its mask does not fit scores of {list(raw.shape)}")

    precise = np.float64 if softmax_precision == TensorProto.DOUBLE else raw.dtype
    shares = ops.as_type(ops.softmax(ops.as_type(scores, precise)), raw.dtype)
    if bias is not None and (mask is not None or lengths is not None or left_window_size >= 0):
        shares = ops.where(ops.equal(ops.reduce("max", bias, -1, True), -math.inf), 0, shares)
    y = shared_product(shares, ops.as_type(v, q.dtype))
    shown = (raw, capped, scores, shares)[qk_matmul_output_mode]
    return [joined(y) if is_joined else y, k, v, shown]


def _check_heads(q: Value, k: Value, v: Value) -> None:
    fits = q.rank == k.rank == v.rank == 4 and k.shape[:3] == v.shape[:3]
    fits = fits and k.shape[1] > 0 and q.shape[1] % k.shape[1] == 0
    ops.expect(fits, f"its queries, keys and values of {[list(x.shape) for x in (q, k, v)]} differ")


def _window(ahead: Value, left: int, right: int) -> list[Value]:
    """What a key must meet, given how far it is ahead of the query. A reach of -1 has no limit."""
    return [distance <= reach for distance, reach in ((-ahead, left), (ahead, right)) if reach >= 0]


def _bias(mask: Value | None, limits: list[Value], keys: Dim, dtype: DType) -> Value | None:
    """What is added to the scores. Keys past the end of a short mask are hidden."""
    zero = ops.as_value(0, dtype)
    bias = None
    if mask is not None:
        fits = mask.rank > 0 and mask.shape[-1] <= keys
        ops.expect(fits, f"a mask of {list(mask.shape)} does not fit {keys} keys")
        bias = ops.where(mask, zero, -math.inf) if mask.dtype == bool else ops.as_type(mask, dtype)
        bias = ops.pad(bias, [*[(0, 0)] * (mask.rank - 1), (0, keys - mask.shape[-1])], -math.inf)
    for seen in limits:
        bias = ops.where(seen, zero if bias is None else bias, -math.inf)
    return bias

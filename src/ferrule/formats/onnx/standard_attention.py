"""The standard's Attention. Its function body differs between releases of `onnx`."""

import math

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.arguments import along
from ferrule.formats.onnx.attention import default_scale, in_heads, joined
from ferrule.formats.onnx.fused import plus
from ferrule.formats.onnx.messages import TensorProto
from ferrule.formats.onnx.registry import expect_one_of, importer
from ferrule.graph import Dim, DType, Operand, Value, constant
from ferrule.graph.values import MOST_ELEMENTS
from ferrule.ops.attend import shared_product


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

    # All is spelled out, for the last output and for float64. Otherwise only the primitive is live.
    factor = default_scale(q) if scale is None else scale
    raw = shared_product(q, ops.move_axis(k, 3, 2)) * factor
    capped = ops.tanh(raw / softcap) * softcap if softcap > 0 else raw
    queries, keys = ops.positions(raw.shape[2:])
    reach = left_window_size, 0 if is_causal else right_window_size
    firsts, ends = _bounds(queries + start, k.shape[2], *reach)
    ends = ends if lengths is None else ops.minimum(ends, lengths)
    bias = None if mask is None else _bias(mask, k.shape[2], raw.dtype)
    hidden = plus(
        ops.where((keys >= firsts) & (keys < ends), ops.as_value(0, raw.dtype), -math.inf), bias
    )
    scores = capped + hidden
    ops.expect(scores.shape == raw.shape, f"its mask does not fit scores of {list(raw.shape)}")

    precise = np.float64 if softmax_precision == TensorProto.DOUBLE else raw.dtype
    shares = ops.as_type(ops.softmax(ops.as_type(scores, precise)), raw.dtype)
    shares = ops.where(ops.equal(ops.reduce("max", hidden, -1, True), -math.inf), 0, shares)
    if precise == np.float64:
        y = shared_product(shares, ops.as_type(v, q.dtype))
    else:
        y = ops.attention(
            *(q, k, ops.as_type(v, q.dtype)),
            scale=factor,
            softcap=max(softcap, 0),
            firsts=firsts,
            ends=ends,
            bias=bias,
            gives_zeros=True,
        )
    shown = (raw, capped, scores, shares)[qk_matmul_output_mode]
    return [joined(y) if is_joined else y, k, v, shown]


def _check_heads(q: Value, k: Value, v: Value) -> None:
    fits = q.rank == k.rank == v.rank == 4 and k.shape[:3] == v.shape[:3]
    fits = fits and k.shape[1] > 0 and q.shape[1] % k.shape[1] == 0
    ops.expect(fits, f"its queries, keys and values of {[list(x.shape) for x in (q, k, v)]} differ")


def _bounds(places: Value, keys: Dim, left: int, right: int) -> tuple[Value, Value]:
    """The keys that queries at these places see. A reach of -1 has no limit."""
    first = places - min(left, MOST_ELEMENTS) if left >= 0 else constant(0, np.int64)
    return first, places + (min(right, MOST_ELEMENTS) + 1) if right >= 0 else constant(
        keys, np.int64
    )


def _bias(mask: Value, keys: Dim, dtype: DType) -> Value:
    """What is added to the scores. Keys past the end of a short mask are hidden."""
    fits = mask.rank > 0 and mask.shape[-1] <= keys
    ops.expect(fits, f"a mask of {list(mask.shape)} does not fit {keys} keys")
    zero = ops.as_value(0, dtype)
    bias = ops.where(mask, zero, -math.inf) if mask.dtype == bool else ops.as_type(mask, dtype)
    return ops.pad(bias, [*[(0, 0)] * (mask.rank - 1), (0, keys - mask.shape[-1])], -math.inf)

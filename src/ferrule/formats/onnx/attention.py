"""ONNX Runtime's attention operators. Inside, tensors are [batch, heads, tokens, width]."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.formats.common.checks import expect_axes
from ferrule.formats.onnx.arguments import along
from ferrule.formats.onnx.fused import plus
from ferrule.formats.onnx.registry import Ints, importer
from ferrule.graph import Dim, Value, same


def in_heads(x: Value, heads: Dim) -> Value:
    fits = x.rank == 3 and heads > 0 and x.shape[2] % heads == 0
    ops.expect(fits, f"cannot split {list(x.shape)} into {heads} heads")
    return ops.move_axis(ops.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads]), 2, 1)


def joined(x: Value) -> Value:
    batch, heads, tokens, width = x.shape
    return ops.reshape(ops.move_axis(x, 1, 2), [batch, tokens, heads * width])


def default_scale(q: Value) -> float:
    return float(max(int(q.shape[3]), 1) ** -0.5)


def padding_bias(mask: Value | None, batch: Dim, keys: Dim, penalty: Value) -> Value | None:
    """The mask bounds each row's keys, or marks the keys of each row or of each query."""
    if mask is None:
        return None
    if mask.rank == 1:
        kept = _within_bounds(ops.cast(mask, np.int64), batch, keys)
    elif mask.rank in (2, 3) and (mask.shape[0], mask.shape[-1]) == (batch, keys):
        kept = ops.unsqueeze(mask > 0, range(1, 5 - mask.rank))
    else:  # one mark for all of a row's keys moves their scores alike, which changes nothing
        fits = mask.shape in ((batch, 1), (1, 1))
        ops.expect(fits, f"a mask of {list(mask.shape)} is not supported for {keys} keys")
        return None
    return ops.where(kept, 0, penalty)


def _within_bounds(mask: Value, batch: Dim, keys: Dim) -> Value:
    """Each row's end. Each row's start may follow, or else offsets that only GPUs read."""
    fits = mask.size in (batch, 2 * batch, 3 * batch + 2)
    ops.expect(fits, f"a mask of {list(mask.shape)} is not supported for {batch} rows")
    kept = ops.iota(keys) < along(ops.narrow(mask, 0, 0, batch), 0, 4)
    if mask.size == 2 * batch:
        return kept & (ops.iota(keys) >= along(ops.narrow(mask, 0, batch, batch), 0, 4))
    return kept


@importer("com.microsoft:MultiHeadAttention")
def multi_head_attention(
    q: Value,
    k: Value,
    v: Value,
    bias: Value | None,
    mask: Value | None,
    score_bias: Value | None,
    past_keys: Value | None,
    past_values: Value | None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    if bias is not None:
        expect_axes(q, 3, "query")
        width = q.shape[-1]
        biases = ops.split(bias, 0, [width, width, bias.size - 2 * width])
        q, k, v = (x + b if x.rank == 3 else x for x, b in zip((q, k, v), biases, strict=True))
    q = in_heads(q, num_heads)
    k, v = (x if x.rank == 4 else in_heads(x, num_heads) for x in (k, v))  # 4: already cached
    past: Dim = 0
    if past_keys is not None and past_values is not None:
        past = past_keys.shape[2]
        k, v = ops.concat([past_keys, k], 2), ops.concat([past_values, v], 2)
    batch, _, tokens, _ = q.shape
    penalties = padding_bias(mask, batch, k.shape[2], ops.as_value(mask_filter_value, q.dtype))
    bias = score_bias if penalties is None else plus(penalties, score_bias)
    ends = None
    if unidirectional:
        ends = (queries := ops.unsqueeze(ops.iota(tokens), 1)) + (past + 1)
        if not same(k.shape[2], tokens + past):  # the last query sees every key, however many
            ends = ops.where(ops.equal(queries, tokens - 1), k.shape[2], ends)
    return [
        joined(ops.attention(q, k, v, scale=scale or default_scale(q), ends=ends, bias=bias)),
        k,
        v,
    ]


@importer("com.microsoft:Attention", defaults={"do_rotary": 0, "past_present_share_buffer": 0})
def attention(
    x: Value,
    weights: Value,
    bias: Value | None,
    mask: Value | None,
    past: Value | None,
    score_bias: Value | None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,  # only concerns `do_rotary`
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> list[Value]:
    widths: Sequence[Dim] = qkv_hidden_sizes or [weights.shape[-1] // 3] * 3
    y, present = self_attention(
        *(plus(ops.matmul(x, weights), bias), widths, mask, past, score_bias),
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return [y] if outputs == 1 else [y, ops.stack(present, 0)]


def self_attention(
    projected: Value,
    widths: Sequence[Dim],
    mask: Value | None,
    past: Value | None,
    score_bias: Value | None,
    **attributes: Any,
) -> tuple[Value, list[Value]]:
    """The result, and all the keys and values. `past` stacks the earlier ones."""
    q, k, v = ops.split(projected, -1, widths)
    keys = values = None
    if past is not None:
        keys, values = (ops.squeeze(half, 0) for half in ops.split(past, 0, [1, 1]))
    y, *present = multi_head_attention(q, k, v, None, mask, score_bias, keys, values, **attributes)
    return y, present

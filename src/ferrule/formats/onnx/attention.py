"""ONNX Runtime's attention operators. Inside, tensors are [batch, heads, tokens, width]."""

from collections.abc import Sequence

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.common.checks import expect_axes
from ferrule.formats.onnx.arguments import along, dim_of, given
from ferrule.formats.onnx.fused import plus
from ferrule.formats.onnx.registry import Ints, importer
from ferrule.graph import Dim, Value, apply, constant, same
from ferrule.graph.dims import larger
from ferrule.ops.caches import Splice, caches_are_whole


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
    q, k, v = ops.split(plus(ops.matmul(x, weights), bias), -1, widths)
    keys = values = None
    if past is not None:
        keys, values = (ops.squeeze(half, 0) for half in ops.split(past, 0, [1, 1]))
    y, *present = multi_head_attention(
        *(q, k, v, None, mask, score_bias, keys, values),
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return [y] if outputs == 1 else [y, ops.stack(present, 0)]


def rotated(x: Value, positions: Value | Dim, cos: Value, sin: Value, interleaved: int) -> Value:
    """Turns pairs of each head's first entries, by the angles of [batch, tokens] positions.

    A size stands for the positions from there on.
    """

    def rows(table: Value) -> Value:
        if isinstance(positions, Value):
            return ops.gather(table, positions, negative=False)
        return ops.unsqueeze(ops.narrow(table, 0, positions, x.shape[2]), 0)

    half, axis = cos.shape[1], 4 if interleaved else 3
    pairs, rest = ops.split(x, 3, [2 * half, x.shape[3] - 2 * half])
    layout = [half, 2] if interleaved else [2, half]
    a, b = ops.split(ops.reshape(pairs, [*x.shape[:3], *layout]), axis, [1, 1])
    c, s = (ops.unsqueeze(rows(table), [1, axis]) for table in (cos, sin))
    turned = ops.reshape(ops.concat([a * c - b * s, a * s + b * c], axis), pairs.shape)
    return ops.concat([turned, rest], 3) if rest.shape[3] else turned


@importer("com.microsoft:RotaryEmbedding")
def rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    ops.expect(not is_packed_batching and scale == 1, "packed batches and scales are not supported")
    fits = cos.rank == 2 and rotary_embedding_dim in (0, 2 * cos.shape[1])
    ops.expect(fits, f"tables of {list(cos.shape)} for {rotary_embedding_dim} entries")
    heads = x if x.rank == 4 else in_heads(x, num_heads or x.shape[-1] // (2 * cos.shape[1]))
    if positions.rank < 2:  # only the first token's
        positions = ops.reshape(positions, [1, 1]) + ops.iota(heads.shape[2])
    y = rotated(heads, positions, cos, sin, interleaved)
    return y if x.rank == 4 else joined(y)


@importer(
    "com.microsoft:GroupQueryAttention",
    defaults={
        "causal": 1,
        "k_quant_type": "NONE",
        "kv_cache_bit_width": 0,
        "qk_output": 0,
        "v_quant_type": "NONE",
    },
)
def group_query_attention(
    q: Value,
    k: Value | None,
    v: Value | None,
    past_keys: Value | None,
    past_values: Value | None,
    lasts: Value,
    total: Value,
    cos: Value | None,
    sin: Value | None,
    positions: Value | None,
    score_bias: Value | None,
    *,
    kv_num_heads: int,
    num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    k_norm_epsilon: float = 1e-6,  # these three only concern the norms' weights, which are refused
    q_norm_epsilon: float = 1e-6,
    qk_norm_epsilon: float = 1e-6,
) -> list[Value]:
    """`lasts` is the place of each row's last token, and `total` the longest row's length."""
    ops.expect(smooth_softmax != 1, "a smooth softmax is not supported")
    if k is None or v is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = ops.split(in_heads(q, sum(counts)), 1, counts)
    else:
        q, k, v = in_heads(q, num_heads), in_heads(k, kv_num_heads), in_heads(v, kv_num_heads)
    (batch, _, tokens, _), length = q.shape, dim_of(total)
    lasts = along(ops.cast(lasts, np.int64), 0, 2)
    if is_full := _are_all(lasts, length - 1):  # no row is padded
        starts = constant([[length - tokens]], np.int64)
    else:
        lasts = ops.check(lasts, (lasts >= 0) & (lasts < length), "a row's length is out of range")
        starts = ops.maximum(lasts + 1 - tokens, 0)  # a prompt may be padded at its end
    places = starts + ops.iota(tokens)
    if do_rotary and cos is not None and sin is not None:
        angles = positions if positions is not None else length - tokens if is_full else places
        q, k = (rotated(x, angles, cos, sin, rotary_interleaved) for x in (q, k))
    else:
        ops.expect(not do_rotary, "it has no tables to rotate by")
    evicts = sliding_window_cache and not caches_are_whole.get()
    if evicts:
        if past_keys is None or score_bias is not None or local_window_size <= 0:
            raise FerruleError("a window's cache needs a past and a window, and takes no bias")
        capacity = past_keys.shape[2]
        ops.expect(capacity >= local_window_size, f"a cache of {capacity} is less than its window")
        gone, last_gone = (_evicted(n, capacity, local_window_size) for n in (starts, lasts + 1))
        starts, places, lasts, length = (
            starts - gone,
            places - gone,
            lasts - gone,
            capacity + tokens,
        )
    starts = ops.broadcast_to(ops.squeeze(starts, 1), [batch])
    k, v = _appended(past_keys, k, starts, length), _appended(past_values, v, starts, length)

    ends = ops.unsqueeze((places if is_full else ops.minimum(places, lasts)) + 1, [1, 3])
    y = ops.attention(
        *(q, ops.narrow(k, 2, 0, length), ops.narrow(v, 2, 0, length)),
        scale=scale or default_scale(q),
        softcap=max(softcap, 0),
        firsts=ends - local_window_size if local_window_size > 0 else 0,
        ends=ends,
        bias=given(score_bias),
    )
    if evicts:
        kept = ops.minimum(last_gone - gone + ops.iota(capacity), length - 1)
        at = [*ops.positions((batch, kv_num_heads, 1))[:2], ops.unsqueeze(kept, 1)]
        k, v = (ops.gather_at(x, at, negative=False) for x in (k, v))
    return [joined(y), k, v]


def _evicted(total: Value, capacity: Dim, window: int) -> Value:
    """How many of a text's first tokens a window's cache has dropped: all it can, when full."""
    step = capacity - window + 1
    return (ops.maximum(total - capacity, 0) + (step - 1)) / step * step


def _are_all(x: Value, size: Dim) -> bool:
    known = x.data if x.sizes is None else x.sizes
    return known is not None and all(same(each, size) for each in known.ravel().tolist())


def _appended(past: Value | None, new: Value, starts: Value, length: Dim) -> Value:
    past = ops.narrow(new, 2, 0, 0) if past is None else past
    return apply(Splice(larger(length, past.shape[2])), past, new, starts)

"""ONNX Runtime's operators for decoders: rotary positions, and attention with a KV cache."""

from functools import partial

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.onnx.arguments import along, dim_of, given
from ferrule.formats.onnx.attention import default_scale, in_heads, joined
from ferrule.formats.onnx.normalization import rms_normalization
from ferrule.formats.onnx.registry import Ints, expect_one_of, importer
from ferrule.graph import Dim, Operand, Value, apply, constant, same
from ferrule.graph.dims import larger
from ferrule.ops.attend import AttendBlocks, MergeBlocks
from ferrule.ops.caches import Splice, caches_are_whole
from ferrule.ops.halves import widened


def rotated(x: Value, positions: Value | Dim, cos: Value, sin: Value, interleaved: int) -> Value:
    """Turns pairs of each head's first entries, by the angles of [batch, tokens] positions.

    A size stands for the positions from there on. A third axis gives each pair its own position.
    """

    def rows(table: Value) -> Value:
        if isinstance(positions, Value) and positions.rank == 3:
            return ops.gather_at(table, [positions, ops.iota(half)], negative=False)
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


@importer("com.microsoft:MRotaryEmbedding", defaults={"is_packed_batching": 0})
def multimodal_rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    mrope_section: Ints,
    interleaved: int = 0,
    mrope_layout: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """A token has a time, a row and a column, and each of those turns one section of the pairs."""
    expect_one_of("mrope_layout", mrope_layout, 0, 1)
    fits = len(mrope_section) == 3 and cos.shape[1:] == (sum(mrope_section),)
    ops.expect(fits, f"tables of {list(cos.shape)} for sections of {list(mrope_section)}")
    fits = positions.rank == 3 and positions.shape[0] == 3
    ops.expect(fits, f"expected [3, batch, tokens] positions, not {list(positions.shape)}")
    sections = np.repeat(range(3), mrope_section)
    if mrope_layout:  # the three take turns, and time fills in for one that has run out
        rounds, turns = np.divmod(np.arange(sections.size), 3)
        sections = np.where(rounds < np.take(mrope_section, turns), turns, 0)
    by_pair = ops.gather(ops.move_axis(positions, 0, -1), constant(sections, np.int64), 2)
    return rotary_embedding(
        *(x, by_pair, cos * scale, sin * scale),
        interleaved=interleaved,
        num_heads=num_heads,
        rotary_embedding_dim=rotary_embedding_dim,
    )


@importer(
    "com.microsoft:GroupQueryAttention",
    defaults={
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
    sinks: Value | None,
    key_steps: Value | None,
    value_steps: Value | None,
    q_gains: Value | None,
    k_gains: Value | None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    k_norm_epsilon: float | None = None,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
) -> list[Value]:
    """`lasts` is the place of each row's last token, and `total` the longest row's length."""
    ops.expect(key_steps is None and value_steps is None, "a quantized cache is not supported")
    ops.expect(causal or local_window_size <= 0, "only causal attention can have a window")
    if k is None or v is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = ops.split(in_heads(q, sum(counts)), 1, counts)
    else:
        q, k, v = in_heads(q, num_heads), in_heads(k, kv_num_heads), in_heads(v, kv_num_heads)
    if q_gains is not None:
        q = rms_normalization(q, q_gains, epsilon=q_norm_epsilon or qk_norm_epsilon)
    if k_gains is not None:
        k = rms_normalization(k, k_gains, epsilon=k_norm_epsilon or qk_norm_epsilon)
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

    seen = lasts if not causal else places if is_full else ops.minimum(places, lasts)
    ends = ops.unsqueeze(seen + 1, [1, 3])
    if sinks is None and smooth_softmax == 1:
        sinks = ops.full([num_heads], 0, q.dtype)
    y = (ops.attention if sinks is None else partial(_attention_with_sinks, sinks))(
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


def _attention_with_sinks(
    sinks: Value,
    q: Value,
    k: Value,
    v: Value,
    *,
    scale: float,
    softcap: float,
    firsts: Operand,
    ends: Value,
    bias: Value | None,
) -> Value:
    """A head's sink is the score of one more key, whose value is zero: a block of its own."""
    ops.expect(sinks.shape == q.shape[1:2], f"sinks of {list(sinks.shape)} for {q.shape[1]} heads")
    given = (ops.as_value(firsts, np.int64), ends, bias)
    others = (ops.with_rank(x, 4) for x in given if x is not None)
    blocks = widened(apply(AttendBlocks(scale, float(softcap)), q, k, v, *others))
    tops = along(ops.as_type(sinks, blocks.dtype), 1, 5)
    sink = ops.pad(ops.pad(tops, [*[(0, 0)] * 4, (1, 0)], 1), [*[(0, 0)] * 4, (v.shape[3], 0)])
    sink = ops.broadcast_to(sink, [*q.shape[:3], 1, blocks.shape[4]])
    return ops.as_type(apply(MergeBlocks(), ops.concat([blocks, sink], 3)), q.dtype)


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

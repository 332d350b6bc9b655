"""ONNX Runtime's operators for decoders whose layers keep a state of fixed size."""

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.common.checks import expect_axes
from ferrule.formats.common.formulas import softplus
from ferrule.formats.onnx.activations import swish
from ferrule.formats.onnx.attention import default_scale, in_heads, joined
from ferrule.formats.onnx.normalization import rms_normalization
from ferrule.formats.onnx.registry import expect_one_of, importer
from ferrule.formats.onnx.windows import conv
from ferrule.graph import Dim, Value
from ferrule.ops.halves import widened


@importer("com.microsoft:LinearAttention", defaults={"state_window": 0})
def linear_attention(
    q: Value,
    k: Value,
    v: Value,
    past: Value | None,
    decay: Value | None,
    rate: Value | None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,  # only concerns speed
    scale: float = 0.0,
    update_rule: str = "gated_delta",
) -> list[Value]:
    """Each head's state is a matrix from keys to values, which a token updates and then reads."""
    expect_one_of("update_rule", update_rule, "linear", "gated", "delta", "gated_delta")
    dtype, q, v = q.dtype, in_heads(widened(q), q_num_heads), in_heads(widened(v), kv_num_heads)
    (batch, _, tokens, depth), width = q.shape, v.shape[3]
    scale, k = scale or default_scale(q), in_heads(widened(k), k.shape[-1] // depth)
    heads = max(q_num_heads, kv_num_heads)
    q = ops.reshape(
        ops.move_axis(_repeated(q, heads), 2, 0),
        [tokens, batch, kv_num_heads, heads // kv_num_heads, depth],
    )

    def by_token(x: Value) -> Value:
        """[tokens, batch, heads, 1, width]"""
        return ops.unsqueeze(ops.move_axis(x, 2, 0), 3)

    def gate(x: Value | None, rule: str) -> list[Value]:
        if rule not in update_rule:
            return []
        if x is None:
            raise FerruleError(f"the rule {update_rule!r} lacks one of its inputs")
        return [by_token(in_heads(widened(x), min(kv_num_heads, x.shape[-1])))]

    decays, rates = [ops.exp(x) for x in gate(decay, "gated")], gate(rate, "delta")

    def step(states: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        (state,), (query, key, value, *gates) = states, entries
        state = state * ops.move_axis(gates[0], 3, 2) if decays else state
        value = gates[-1] * (value - ops.matmul(key, state)) if rates else value
        state += ops.move_axis(key, 3, 2) * value
        return [state], [ops.matmul(query, state)]

    shape = (batch, kv_num_heads, depth, width)
    first = ops.full(shape, 0, q.dtype) if past is None else widened(past)
    ops.expect(first.shape == shape, f"a state of {list(first.shape)}, not {list(shape)}")
    sequences = [q, by_token(_repeated(k, kv_num_heads)), by_token(v), *decays, *rates]
    (last,), (y,) = ops.scan(step, [first], sequences)
    y = joined(ops.move_axis(ops.reshape(y * scale, [tokens, batch, heads, width]), 0, 2))
    return [ops.as_type(y, dtype), ops.as_type(last, dtype if past is None else past.dtype)]


def _repeated(x: Value, heads: Dim) -> Value:
    """Neighbouring heads share one of `x`."""
    batch, own, *rest = x.shape
    ops.expect(heads % own == 0, f"{heads} heads cannot share {own}")
    copies = ops.broadcast_to(ops.unsqueeze(x, 2), [batch, own, heads // own, *rest])
    return ops.reshape(copies, [batch, heads, *rest])


@importer("com.microsoft:LinearAttentionGate")
def linear_attention_gate(a: Value, bias: Value, factors: Value, b: Value | None) -> list[Value]:
    decay = ops.as_type(factors * softplus(widened(a) + bias), a.dtype)
    return [decay] if b is None else [decay, ops.sigmoid(b)]


@importer(
    "com.microsoft:CausalConvWithState",
    defaults={
        "input_channel_offset": 0,
        "input_channels": 0,
        "ndim": 1,
        "state_channels_last": -1,
        "state_length": 0,
        "state_update_capacity": 0,
        "state_window": 0,
    },
)
def causal_conv_with_state(
    x: Value,
    w: Value,
    bias: Value | None,
    past: Value | None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
) -> list[Value]:
    """A depthwise convolution, whose state is the last entries that it saw."""
    expect_one_of("activation", activation, "none", "silu", "swish")
    expect_axes(x, 3, "input")
    expect_axes(w, 3, "filter")
    axis, reach = 1 if channels_last else 2, (w.shape[2] - 1) * dilation
    shape = (*x.shape[:axis], reach, *x.shape[axis + 1 :])
    past = ops.full(shape, 0, x.dtype) if past is None else past
    ops.expect(past.shape == shape, f"a state of {list(past.shape)}, not {list(shape)}")
    whole = ops.concat([past, x], axis)
    y = conv(ops.move_axis(whole, axis, 2), w, bias, dilations=[dilation], group=int(w.shape[0]))
    y = ops.move_axis(y if activation == "none" else swish(y), 2, axis)
    return [y, ops.narrow(whole, axis, x.shape[axis], reach)]


@importer("com.microsoft:GatedRMSNorm")
def gated_rms_normalization(
    x: Value, gains: Value, gate: Value, *, activation: str = "silu", epsilon: float = 1e-5
) -> Value:
    expect_one_of("activation", activation, "silu", "swish", "sigmoid")
    groups = ops.reshape(x, [*x.shape[:-1], x.shape[-1] // gains.size, gains.size])
    y = ops.reshape(rms_normalization(groups, gains, epsilon=epsilon), x.shape)
    return y * (ops.sigmoid(gate) if activation == "sigmoid" else swish(gate))


@importer("com.microsoft:GatedAdd")
def gated_add(x: Value, y: Value, gate: Value) -> Value:
    return x + y * gate

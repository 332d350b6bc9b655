"""Experts, sinks and linear attention, which ONNX Runtime GenAI's builder writes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

import ferrule
from tests.onnx_format.helpers import (
    assert_close,
    assert_like_peer,
    compiles_for,
    noise,
    peer,
    run,
    single,
)
from tests.onnx_format.test_fused import check, flags, i32, new

few = settings(max_examples=25)
SWIGLU = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "activation_alpha": 1.7,
    "activation_beta": 1.0,
    "swiglu_limit": 1.5,
}
activations = st.sampled_from(
    [SWIGLU, *({"activation_type": name} for name in ("relu", "gelu", "silu", "identity"))]
)


def experts(tokens, inner):
    layers = new(5, inner, 32) / 6, new(5, inner), new(5, 32, 32) / 6, new(5, 32)
    return new(1, tokens, 32), new(tokens, 5), *layers


def quantized_experts(tokens, bits, block, zeros=False):
    def layer(rows):
        scales = (5, rows, 32 // block) if block else (5, rows)
        codes = noise(5, rows, 4 * bits, dtype=np.uint8)
        zero = noise(*scales[:-1], -(-scales[-1] * bits // 8), dtype=np.uint8)
        return [codes, new(*scales) / 2**bits / 3, new(5, rows)], zero

    (up, up_zero), (down, down_zero) = layer(64), layer(32)
    others = [None, None, None, *((up_zero, down_zero) if zeros else (None, None)), None]
    return new(1, tokens, 32), new(tokens, 5), *up, *down, *others


def mixture(operator, inputs, **options):
    model, feeds = single(f"com.microsoft:{operator}", *inputs, fed=2, **options)
    result = helper.make_tensor_value_info("y0", TensorProto.FLOAT, [1, "tokens", 32])
    model.graph.output[0].CopyFrom(result)
    return model, feeds


@few
@given(st.integers(1, 6), st.integers(1, 5), flags, activations)
def test_experts(tokens, k, normalize, options):
    inputs = experts(tokens, 64 if options is SWIGLU else 32)
    assert_like_peer(*mixture("MoE", inputs, k=k, normalize_routing_weights=normalize, **options))


@few
@given(st.sampled_from([(2, 16), (4, 0), (4, 16), (8, 0)]), flags, flags, flags)
def test_quantized_experts(form, zeros, normalize, has_shares):
    bits, block = form
    inputs = *quantized_experts(3, bits, block, zeros), abs(new(3, 5)) if has_shares else None
    options = {"expert_weight_bits": bits, "normalize_routing_weights": normalize, "k": 2}
    assert_like_peer(*mixture("QMoE", inputs, block_size=block or None, **options, **SWIGLU))


def test_the_choice_of_experts_compiles_nothing():
    options = {"k": 2, "block_size": 16, "normalize_routing_weights": 1, **SWIGLU}
    model, _ = mixture("QMoE", quantized_experts(1, 4, 16), **options)
    for x, axis in zip(model.graph.input, (1, 0), strict=True):
        x.type.tensor_type.shape.dim[axis].dim_param = "tokens"
    calls = [{"x0": new(1, n, 32), "x1": new(n, 5)} for n in (7, 2, 40, 3, 1, 1, 1, 9)]
    assert compiles_for(model, "native", calls) <= 2


def test_experts_that_no_cpu_runs_are_refused():
    with pytest.raises(ferrule.FerruleError, match="swiglu_fusion is 2"):
        run(*mixture("MoE", experts(2, 64), **SWIGLU | {"swiglu_fusion": 2}))


def grouped(tokens, past, *extras):
    parts = [new(1, tokens, heads * 16) for heads in (4, 2, 2)]
    cache = [new(1, 2, past, 16) for _ in "kv"]
    total = past + tokens
    return *parts, *cache, i32(total - 1), np.int32(total), new(200, 8), new(200, 8), None, *extras


HEADS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, "fed": 5, "do_rotary": 1}


@pytest.mark.parametrize(("tokens", "past"), [(1, 150), (100, 0)])
@pytest.mark.parametrize(
    ("sinks", "options"),
    [(new(4) * 3, {"local_window_size": 20}), (None, {"smooth_softmax": 1}), (None, {"causal": 0})],
)
def test_sinks_and_seeing_ahead(engine, tokens, past, sinks, options):
    inputs = grouped(tokens, past, None, sinks)
    check("GroupQueryAttention", *inputs, engine=engine, **HEADS, **options)


def test_norms_of_queries_and_keys(engine):
    """ONNX Runtime has them only on a GPU, so it is given what they should make."""

    def normalized(x, gains, epsilon):
        heads = x.reshape(1, 3, -1, 16)
        y = heads / np.sqrt((heads**2).mean(3, keepdims=True) + epsilon) * gains
        return y.reshape(x.shape)

    (q, k, *rest), gains, node = grouped(3, 2), new(2, 16), "com.microsoft:GroupQueryAttention"
    epsilons = {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 2.0}
    fused = single(node, q, k, *rest, *[None] * 4, *gains, **HEADS, **epsilons)
    plain = single(node, normalized(q, gains[0], 0.5), normalized(k, gains[1], 2), *rest, **HEADS)
    assert_close(run(*fused, engine), peer(*plain))


@few
@given(
    flags, flags, st.sampled_from([[2, 1, 1], [4, 0, 0], [1, 1, 2]]), st.sampled_from([1.0, 0.5])
)
def test_three_kinds_of_position(layout, interleaved, sections, scale):
    positions = noise(3, 2, 3, dtype=np.uint8).astype(np.int64) % 6
    options = {"mrope_layout": layout, "interleaved": interleaved, "mrope_section": sections}
    inputs = new(2, 3, 24), positions, new(6, 4), new(6, 4)
    check("MRotaryEmbedding", *inputs, num_heads=2, rotary_embedding_dim=8, scale=scale, **options)


def linear(heads, per_key=False, shared_rate=False, past=True):
    queries, keys, values = heads
    parts = new(2, 3, queries * 4), new(2, 3, keys * 4) / 2, new(2, 3, values * 5)
    gates = -abs(new(2, 3, values * (4 if per_key else 1))), new(2, 3, 1 if shared_rate else values)
    options = {"q_num_heads": queries, "kv_num_heads": values, "outputs": 2, "fed": 6}
    return [*parts, new(2, values, 4, 5) if past else None, *gates], options


@few
@given(
    st.sampled_from([(2, 2, 2), (4, 2, 2), (2, 2, 4), (2, 4, 4)]),
    st.sampled_from(["linear", "gated", "delta", "gated_delta"]),
    st.tuples(flags, flags, flags),
)
def test_linear_attention(heads, rule, forms):
    inputs, options = linear(heads, *forms)
    check("LinearAttention", *inputs, update_rule=rule, **options)


X = new(2, 3, 8)
LAYERS = [
    ("LinearAttention", *linear((2, 2, 4))),
    ("LinearAttentionGate", [X, new(8), new(8), new(2, 3, 8)], {"outputs": 2}),
    ("CausalConvWithState", [X, new(3, 1, 4), new(3), new(2, 3, 3)], {"outputs": 2}),
    (
        "CausalConvWithState",
        [X, new(8, 1, 3)],
        {"outputs": 2, "activation": "silu", "channels_last": 1, "dilation": 2},
    ),
    ("GatedRMSNorm", [X, new(4), new(2, 3, 8)], {}),
    ("GatedRMSNorm", [X, new(8), new(2, 3, 8)], {"activation": "sigmoid"}),
    ("GatedAdd", [X, new(2, 3, 8), new(2, 3, 1)], {}),
]


@pytest.mark.parametrize(("operator", "inputs", "options"), LAYERS)
def test_layer(engine, operator, inputs, options):
    check(operator, *inputs, engine=engine, **options)

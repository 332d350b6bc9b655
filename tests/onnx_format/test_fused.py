"""The fused operators of `com.microsoft`, against ONNX Runtime, which defines them."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from tests.onnx_format.helpers import (
    assert_close,
    assert_like_peer,
    compiling_nothing,
    noise,
    parse,
    peer,
    run,
    single,
)

few = settings(max_examples=60)
flags, seeds = st.integers(0, 1), itertools.count()


def new(*shape):
    return noise(*shape, seed=next(seeds))


def i32(*values):
    return np.array(values, np.int32)


def check(operator, *inputs, engine="reference", **options):
    assert_like_peer(*single(f"com.microsoft:{operator}", *inputs, **options), engine)


X, IMAGE, FILTERS, IDS = new(2, 3, 8), new(1, 2, 5, 5), new(4, 2, 3, 3), i32([1, 2, 0], [3, 3, 1])
EMBEDDED = [
    IDS,
    IDS % 2,
    new(4, 8),
    new(5, 8),
    new(2, 8),
    new(8),
    new(8),
    i32([1, 1, 0], [1, 1, 1]),
]
CLIPPED = {"activation": "Clip", "activation_params": [-1.0, 2.0]}
LAYERS = [
    ("BiasGelu", [X, new(8)], {}),
    ("FastGelu", [X, new(8)], {}),
    ("QuickGelu", [X], {}),
    ("FusedConv", [IMAGE, FILTERS, new(4), new(1, 4, 3, 3)], {"activation": "Relu"}),
    ("FusedConv", [IMAGE, FILTERS], CLIPPED),
    ("FusedGemm", [X[0], new(8, 4), new(4)], {"activation": "LeakyRelu", "activation_alpha": 0.2}),
    ("FusedMatMul", [X, new(2, 5, 8)], {"transB": 1, "alpha": 0.5}),
    ("FusedMatMul", [X, new(3, 2, 5)], {"transA": 1, "transBatchA": 1}),
    ("TransposeMatMul", [X, new(2, 5, 8)], {"transB": 1, "alpha": 0.5}),
    ("SkipLayerNormalization", [X, new(2, 3, 8), new(8), new(8), new(8)], {"outputs": 4}),
    ("SkipSimplifiedLayerNormalization", [X, new(2, 3, 8), new(8), new(8)], {"outputs": 4}),
    ("EmbedLayerNormalization", EMBEDDED, {"outputs": 3}),
]


@pytest.mark.parametrize(("operator", "inputs", "options"), LAYERS)
def test_layer(engine, operator, inputs, options):
    check(operator, *inputs, engine=engine, **options)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *((name, "") for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")),
        *((name, "alpha") for name in ("Celu", "Elu", "LeakyRelu", "ThresholdedRelu")),
        *((name, "alpha beta") for name in ("HardSigmoid", "ParametricSoftplus", "ScaledTanh")),
        ("Selu", "alpha gamma"),
    ],
)
def test_every_activation_of_a_product(name, parameters):
    values = {f"activation_{key}": 0.3 + i for i, key in enumerate(parameters.split())}
    check("FusedGemm", X[0], new(8, 4), activation=name, **values)


def test_an_attribute_away_from_its_default_is_refused():
    inputs = X, new(8, 24), new(24)
    check("Attention", *inputs, num_heads=2, do_rotary=0, past_present_share_buffer=0)
    with pytest.raises(ferrule.FerruleError, match="'do_rotary' is not supported"):
        check("Attention", *inputs, num_heads=2, do_rotary=1)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(
    "mask", [i32(3, 2, 1, 1), i32(9, 3, -1, 2), i32([1], [0]), i32([0]), i32(2, 1, *[0, 3, 6] * 2)]
)
def test_other_layouts_of_masks(engine, mask, causal):
    inputs = X, noise(8, 24) / 9, noise(24), mask
    options = {"num_heads": 2, "unidirectional": causal, "mask_filter_value": -100.0}
    check("Attention", *inputs, engine=engine, fed=4, **options)


@pytest.mark.parametrize("past", [0, 2])
@pytest.mark.parametrize(("queries", "keys"), [(1, 3), (2, 5), (4, 2)])
def test_the_last_query_sees_every_key(queries, keys, past):
    cache = [new(2, 2, past, 4), new(2, 2, past, 4)] if past else []
    inputs = new(2, queries, 8), new(2, keys, 8), new(2, keys, 8), None, None, None, *cache
    check("MultiHeadAttention", *inputs, num_heads=2, unidirectional=1, outputs=3 if past else 1)


def masks(keys):
    marks = (np.arange(keys) < [[keys], [2]]).astype(np.int32)
    return st.sampled_from([None, i32(keys, 2), marks, np.stack([marks] * 3, 1)])


@few
@given(st.sampled_from([0, 2]), flags, flags, st.data())
def test_attention(past, causal, biased, data):
    mask, score_bias = data.draw(masks(3 + past)), new(1, 2, 3, 3 + past) if biased else None
    options = {"num_heads": 2, "unidirectional": causal}
    cache = [new(2, 2, past, 4), new(2, 2, past, 4)] if past else []
    inputs = X, new(2, 3, 8), new(2, 3, 8), new(24), mask, score_bias, *cache
    check("MultiHeadAttention", *inputs, outputs=3 if past else 1, **options)
    extras = [np.stack(cache)] if past else [None, score_bias]
    check("Attention", X, new(8, 24) / 3, new(24), mask, *extras, outputs=1 + bool(past), **options)


@few
@given(flags, st.sampled_from([[2], [[0, 1, 2], [4, 5, 5]]]), st.sampled_from([2, 4]), flags)
def test_rotary_embedding(interleaved, positions, half, in_heads):
    x = new(2, 2, 3, 8) if in_heads else new(2, 3, 16)
    options = {"interleaved": interleaved, "num_heads": 2, "rotary_embedding_dim": 2 * half}
    check("RotaryEmbedding", x, positions, new(6, half), new(6, half), **options)


@few
@given(
    st.sampled_from([(3, 0, [2, 2]), (1, 4, [4, 2]), (1, 9, [4, 2]), (3, 4, [6])]),
    st.fixed_dictionaries(
        {"do_rotary": flags, "rotary_interleaved": flags},
        optional={"local_window_size": st.just(2), "softcap": st.just(1.5), "scale": st.just(0.1)},
    ),
    flags,
)
def test_group_query_attention(sizes, options, packed):
    tokens, held, lasts = sizes
    parts = [new(len(lasts), tokens, heads * 16) for heads in (4, 2, 2)]
    parts = [np.concatenate(parts, 2), None, None] if packed else parts
    cache = [new(len(lasts), 2, held, 16) for _ in "kv"]
    inputs = *parts, *cache, i32(*lasts), np.int32(max(lasts) + 1), new(9, 8), new(9, 8)
    check("GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2, outputs=3, **options)


def test_a_growing_cache_compiles_nothing_after_the_third_token():
    model = parse(
        """g (float[1,n,128] x, int32[1,t] mask, float[1,2,p,16] k, float[1,2,p,16] v)
            => (float[1,n,64] y, float[1,2,t,16] keys, float[1,2,t,16] values) {
            count = ReduceSum<keepdims=0>(mask, axes)
            lasts = Sub(count, one)
            size = Size(mask)
            total = Cast<to=6>(size)
            y, keys, values = com.microsoft.GroupQueryAttention
                <num_heads=4, kv_num_heads=2, do_rotary=1>(x, , , k, v, lasts, total, cos, sin)
        }""",
        axes=[1],
        one=np.int32(1),
        cos=new(32, 8),
        sin=new(32, 8),
    )
    loaded, k, v = ferrule.load(model.SerializeToString()), new(1, 2, 0, 16), new(1, 2, 0, 16)
    for step, tokens in enumerate([4] + [1] * 20):
        mask = np.ones((1, k.shape[2] + tokens), np.int32)
        feeds = {"x": new(1, tokens, 128), "mask": mask, "k": k, "v": v}
        if step < 3:
            loaded.plan(feeds)
        with compiling_nothing():
            y, k, v = loaded.run(feeds).values()
        assert_close([y, k, v], peer(model, feeds))


@pytest.mark.parametrize("capacity", [4, 7])
def test_a_cache_that_keeps_only_a_window(engine, capacity):
    """Step by step it gives what a whole cache does, and holds the rows that the operator says."""
    tables = new(30, 8), new(30, 8)

    def step(parts, cache, total, **options):
        inputs = *parts, *cache, i32(total - 1), np.int32(total), *tables
        heads = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": 4}
        node = "com.microsoft:GroupQueryAttention"
        y, *cache = run(*single(node, *inputs, fed=6, outputs=3, **heads, **options), engine)
        return y, cache

    whole, window = ([np.zeros((1, 2, n, 16), np.float32)] * 2 for n in (0, capacity))
    total, evicted = 0, capacity - 3
    for tokens in (3, 1, 9, 1, 1, 1):
        parts, total = [new(1, tokens, heads * 16) for heads in (4, 2, 2)], total + tokens
        expected, whole = step(parts, whole, total)
        y, window = step(parts, window, total, sliding_window_cache=1)
        held = total - evicted * -(-max(total - capacity, 0) // evicted)
        assert_close([y, window[0][:, :, :held]], [expected, whole[0][:, :, -held:]])
        assert window[1].shape == (1, 2, capacity, 16)

"""The standard's Attention and windows, which must not come from the installed `onnx`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator

from ferrule import FerruleError
from ferrule.formats.onnx import schemas
from tests.onnx_format.helpers import apply, assert_close, assert_like_peer, noise, run, single

Q, K, V = noise(2, 4, 3, 4), noise(2, 2, 5, 4), noise(2, 2, 5, 6)
MARKS = noise(4, 3, 5) > 0
MARKS[0, 1] = False
MASKS = [None, MARKS, MARKS[0, :, :3], np.where(MARKS, noise(2, 1, 3, 5), -np.inf)]
CACHES = [[], [K[:, :, :2], V[:, :, :2]], [None, None, np.int64([2, 4])]]


@pytest.fixture(scope="module", autouse=True)
def no_bodies():
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(schemas, "standard_body")
        yield


def joined(x):
    return x.swapaxes(1, 2).reshape(2, x.shape[2], -1)


@settings(max_examples=100)
@given(
    st.sampled_from(MASKS),
    st.sampled_from(CACHES),
    st.booleans(),
    st.fixed_dictionaries(
        {"qk_matmul_output_mode": st.integers(0, 3), "is_causal": st.integers(0, 1)},
        optional={
            "left_window_size": st.integers(-1, 2),
            "right_window_size": st.integers(-1, 2),
            "scale": st.just(0.3),
            "softcap": st.just(1.5),
            "softmax_precision": st.sampled_from([1, 11]),
        },
    ),
)
def test_attention_is_the_standards(mask, cache, is_joined, options):
    inputs = [*(map(joined, (Q, K, V)) if is_joined else (Q, K, V)), mask, *cache]
    heads = {"q_num_heads": 4, "kv_num_heads": 2} if is_joined else {}
    model, feeds = single("Attention", *inputs, opset=25, fed=7, outputs=4, **heads, **options)
    expected = ReferenceEvaluator(model).run(None, feeds)
    if not options["qk_matmul_output_mode"]:  # the evaluator caps what the standard says is raw
        uncapped = {name: x for name, x in options.items() if name != "softcap"} | heads
        plain, _ = single("Attention", *inputs, opset=25, fed=7, outputs=4, **uncapped)
        expected[3] = ReferenceEvaluator(plain).run(None, feeds)[3]
    assert_close(run(model, feeds), expected)


def test_a_wholly_masked_row_gives_zeros(engine):
    y = apply(engine, "Attention", Q, K, V, MARKS, opset=23, fed=4)
    assert not y[:, 0, 1].any()
    assert_like_peer(*single("Attention", Q, K, V, MARKS, opset=23, fed=4, is_causal=1), engine)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([Q, K, V, MARKS, K], "come together"),
        ([Q[:, :3], K, V], "differ"),
        ([Q, K[:, :, :2], V[:, :, :2], MARKS], "does not fit 2 keys"),
        ([joined(Q), joined(K), joined(V)], "into 0 heads"),
    ],
)
def test_inputs_that_do_not_fit(inputs, message):
    with pytest.raises(FerruleError, match=message):
        apply("reference", "Attention", *inputs, opset=24)


@pytest.mark.parametrize(
    ("name", "opset", "expected"),
    [
        ("Hann", 17, np.hanning(9)),
        ("Blackman", 17, np.blackman(9)),
        ("Hamming", 17, (4 + 42 * np.hanning(9)) / 46),
        ("Hamming", 29, np.hamming(9)),
    ],
)
def test_windows(engine, name, opset, expected):
    for size, periodic in ((9, 0), (8, 1)):
        y = apply(engine, f"{name}Window", np.int64(size), opset=opset, periodic=periodic)
        assert_allclose(y, expected[:size], 1e-6, 1e-12)

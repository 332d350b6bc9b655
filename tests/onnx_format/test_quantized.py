"""Quantized operators: their arithmetic, what stays in integers, and bad parameters."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule.errors import FerruleError
from tests.onnx_format.helpers import (
    apply,
    assert_close,
    assert_like_peer,
    f32,
    imported,
    noise,
    parse,
    read,
    run,
    single,
)

bytes_types = st.sampled_from([np.uint8, np.int8])
ONE = np.float32(1)


@given(bytes_types, bytes_types, st.integers(1, 40), st.booleans(), st.integers(1, 4))
def test_matmul_integer_is_exact(a_type, b_type, depth, per_axis, fed):
    a, b = noise(2, 3, depth, dtype=a_type), noise(depth, 5, dtype=b_type)
    a_zero = noise(*[3] * per_axis, dtype=a_type, seed=depth)
    b_zero = noise(*[5] * per_axis, dtype=b_type, seed=depth)
    expected = (np.int32(a) - np.int32(a_zero)[..., None]) @ (np.int32(b) - b_zero)
    assert_close([apply("reference", "MatMulInteger", a, b, a_zero, b_zero, fed=fed)], [expected])


@pytest.mark.parametrize("group", [1, 2, 4])
@pytest.mark.parametrize("fed", [1, 3])
def test_conv_integer_pads_with_the_zero_point(engine, group, fed):
    x, w = noise(1, 4, 5, 5, dtype=np.uint8), noise(4, 4 // group, 3, 3, dtype=np.uint8)
    zeros = np.uint8(200), np.uint8(17)
    model = single("ConvInteger", x, w, *zeros, pads=[1, 2, 0, 1], group=group, fed=fed)
    assert_like_peer(*model, engine)


@given(st.integers(-30, 30), st.integers(-3, 3))
def test_dynamic_quantize(exponent, offset):
    x = (noise(3, 7) + offset) * np.float32(2.0**exponent)
    assert_like_peer(*single("DynamicQuantizeLinear", x, outputs=3), tolerance=0)


def test_dynamic_quantize_of_zeros(engine):
    assert_like_peer(*single("DynamicQuantizeLinear", f32(0, 0), outputs=3), engine, 0)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, ml_dtypes.int4])
@pytest.mark.parametrize(
    ("attributes", "shape"), [("", ()), ("<axis=0>", (3,)), ("<axis=1, block_size=4>", (3, 3))]
)
def test_quantize_then_dequantize(engine, dtype, attributes, shape):
    text = f"""g (float[3,10] x) => (float[3,10] y) {{
        q = QuantizeLinear{attributes}(x, scale, zero)
        y = DequantizeLinear{attributes}(q, scale, zero)
    }}"""
    zero = (noise(*shape, dtype=np.uint8) % 5).astype(dtype)
    model = parse(text, scale=abs(noise(*shape)) / 50, zero=zero)
    assert_like_peer(model, {"x": noise(3, 10)}, engine, 0)


def test_int4_weights_in_blocks_with_signed_scales_fold(engine):
    w, scale = noise(64, 600, dtype=np.int8) >> 4, noise(2, 600)
    text = """g (float[1,64] x) => (float[1,600] y) {
        real = DequantizeLinear<axis=0, block_size=32>(w, scale)
        y = MatMul(x, real)
    }"""
    model, x = parse(text, w=w.astype(ml_dtypes.int4), scale=scale), noise(1, 64)
    assert_close(run(model, {"x": x}, engine), [x @ (w * scale.repeat(32, 0))], 1e-4)
    assert [node.op.name for node in imported(model).nodes] == ["matmul"]


@pytest.mark.parametrize("zeros", [None, noise(5 * 2, dtype=np.uint8)])
def test_matmul_n_bits(engine, zeros):
    inputs = noise(2, 40), noise(5, 3, 8, dtype=np.uint8), noise(15), zeros
    model = single("com.microsoft:MatMulNBits", *inputs, K=40, N=5, bits=4, block_size=16)
    assert_like_peer(*model, engine, 1e-4)


def test_qlinear_where(engine):
    a, b = (noise(3, 5, dtype=np.uint8, seed=seed) for seed in range(2))
    sides = a, np.float32(0.13), np.uint8(9), b, np.float32(0.37), np.uint8(200)
    inputs = noise(3, 5) > 0, *sides, np.float32(0.37), np.uint8(200)
    assert_like_peer(*single("com.microsoft:QLinearWhere", *inputs, fed=2), engine)


@pytest.mark.parametrize(
    ("node", "x_shape", "w_shape", "axis", "sums"),
    [
        ("Conv<pads=[1,1]>(a, b)", (1, 4, 5), (3, 4, 3), 0, np.int32),
        ("Conv(a, b)", (1, 4, 5), (3, 4, 3), 1, np.float32),  # these scales do not factor out
        ("ConvTranspose<strides=[2], group=2>(a, b)", (1, 4, 5), (4, 3, 3), 1, np.int32),
        ("MatMul(a, b)", (2, 3, 4), (4, 5), 1, np.int32),
        ("MatMul(a, b)", (2, 3, 4), (4, 5), 0, np.float32),
        ("MatMul(a, t) t = Transpose(b)", (3, 4), (5, 4), 0, np.int32),
        ("Gemm<transA=1, transB=1>(a, b)", (4, 3), (5, 4), 0, np.int32),
    ],
)
def test_products_of_dequantized_tensors(engine, node, x_shape, w_shape, axis, sums):
    text = f"""g (uint8{list(x_shape)} x) => (float[] y) {{
        a = DequantizeLinear(x, x_scale, x_zero)
        b = DequantizeLinear<axis={axis}>(w, w_scale, w_zero)
        y = {node}
    }}"""
    weights = {"w": noise(*w_shape, dtype=np.int8), "w_zero": noise(w_shape[axis], dtype=np.int8)}
    weights |= {"w_scale": abs(noise(w_shape[axis])) / 100}
    model = parse(text, x_scale=np.float32(0.01), x_zero=np.uint8(100), **weights)
    assert_like_peer(model, {"x": noise(*x_shape, dtype=np.uint8)}, engine)
    products = [n for n in imported(model).nodes if n.op.name in ("conv", "matmul")]
    assert [n.output.dtype for n in products] == [sums]


MOVES = """g (int8[1,2,4,4] x) => (int8[] y) {{
    a = DequantizeLinear(x, scale, zero)
    b = MaxPool<kernel_shape=[2,2], pads=[1,1,0,0]>(a)
    c = Concat<axis=1>(a, b)
    d = Transpose(c)
    p = Pad(d, pads)
    e = Flatten(p)
    y = QuantizeLinear(e, {}, zero)
}}"""


@pytest.mark.parametrize(("scale", "in_integers"), [("scale", True), ("other", False)])
def test_moving_data_stays_in_integers(engine, scale, in_integers):
    weights = {"scale": np.float32(0.3), "other": np.float32(0.7), "zero": np.int8(3)}
    model = parse(MOVES.format(scale), pads=[1, 0, 0, 0, 0, 2, 0, 0], **weights)
    assert_like_peer(model, {"x": noise(1, 2, 4, 4, dtype=np.int8)}, engine)
    assert all(n.output.dtype == np.int8 for n in imported(model).nodes) == in_integers


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        (f32(1, 0), "positive"),
        (f32(-1), "positive"),
        (f32(1, np.nan), "not finite"),
        (f32(np.inf), "not finite"),
        (f32(1, 1, 1), "3 entries, not 2"),
    ],
)
def test_scales_that_make_no_sense_are_refused_at_load(scale, message):
    w, zero = np.ones((2, 2, 1), np.uint8), np.uint8(0)
    with pytest.raises(FerruleError, match=f"the scale 'x1'.*{message}"):
        read(single("DequantizeLinear", w, scale, fed=0)[0])
    with pytest.raises(FerruleError, match=f"the scale 'x4'.*{message}"):
        read(single("QLinearConv", w, ONE, zero, w, scale, zero, ONE, zero)[0])


def test_a_scale_in_a_constant_node_is_checked():
    text = """g (float[2] x) => (uint8[2] y) {
        step = Constant<value = float {0}>()
        y = QuantizeLinear(x, step)
    }"""
    with pytest.raises(FerruleError, match="the scale 'step': it must be positive"):
        read(parse(text))


PRUNED, SCALES = np.int8([[2, 0], [-4, 0]]), f32(0.25, 0)
A, ZEROS, CODING = np.uint8([[3, 200]]), np.int8([0, 0]), (np.float32(0.5), np.uint8(7))
FILTERS = PRUNED.T.reshape(2, 2, 1)
WITH_A_PRUNED_CHANNEL = [
    ("QLinearConv", A[..., None], *CODING, FILTERS, SCALES, ZEROS, *CODING, np.int32([4, 9])),
    ("QLinearMatMul", A, *CODING, PRUNED, SCALES, ZEROS, *CODING),
    ("com.microsoft:QGemm", A, *CODING, PRUNED, SCALES, ZEROS, None, *CODING),
    ("com.microsoft:MatMulIntegerToFloat", A, PRUNED, CODING[0], SCALES, CODING[1], ZEROS),
    ("com.microsoft:DynamicQuantizeMatMul", f32([1, 2]), PRUNED, SCALES, ZEROS),
    ("DequantizeLinear", PRUNED, SCALES, ZEROS),
]


@pytest.mark.parametrize("node", WITH_A_PRUNED_CHANNEL, ids=lambda node: node[0])
def test_a_pruned_channel_may_have_a_scale_of_zero(engine, node):
    assert_like_peer(*single(*node), engine)


@pytest.mark.parametrize(
    ("w", "scale", "blocks", "expected"),
    [
        (f32([1, 0], [2, 0]), SCALES, "", [[5, 0]]),
        (f32([0, 0], [0, 0]), np.float32(0), "", [[0, 0]]),
        (f32([1, 2], [0, 0]), f32([0.5], [0]), "<block_size=2>", [[1, 2]]),
    ],
    ids=["channel", "tensor", "block"],
)
def test_zeros_are_quantized_at_a_scale_of_zero(engine, w, scale, blocks, expected):
    text = f"""g (float[1,2] x) => (float[1,2] y, int8[2,2] q) {{
        q = QuantizeLinear{blocks}(w, scale, zero)
        real = DequantizeLinear{blocks}(q, scale, zero)
        y = MatMul(x, real)
    }}"""
    model = parse(text, w=w, scale=scale, zero=np.full(scale.shape, 3, np.int8))
    y, q = run(model, {"x": f32([1, 2])}, engine)
    assert y.tolist() == expected and (q[w == 0] == 3).all()


def test_a_zero_point_of_one_element_on_an_open_axis(engine):
    text = "g (uint8[m, 3] a, uint8[n] z) => (int32[m, 2] y) {y = MatMulInteger(a, w, z)}"
    feeds = {"a": noise(4, 3, dtype=np.uint8), "z": np.uint8([7])}
    assert_like_peer(parse(text, w=noise(3, 2, dtype=np.uint8)), feeds, engine)

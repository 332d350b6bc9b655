"""Operators with many attributes, against ONNX Runtime or NumPy.

The properties test the lowering, which both engines share, so they run on the reference engine.
"""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.onnx_format.helpers import (
    apply,
    assert_close,
    assert_like_peer,
    f32,
    noise,
    parse,
    peer,
    run,
    single,
)

small = st.integers(1, 3)
flags = st.integers(0, 1)


def lists(elements, length):
    return st.lists(elements, min_size=length, max_size=length)


@st.composite
def windows(draw):
    """Spatial sizes, and the attributes of a window that fits in them."""
    rank = draw(small)
    kernel, strides = draw(lists(small, rank)), draw(lists(small, rank))
    attributes = {"kernel_shape": kernel, "strides": strides}
    if auto_pad := draw(st.sampled_from(["", "", "", "VALID", "SAME_UPPER", "SAME_LOWER"])):
        assume(all(k >= s for k, s in zip(kernel, strides, strict=True)))  # else the peer crops
        attributes["auto_pad"] = auto_pad
    else:
        attributes["pads"] = [draw(st.integers(0, k - 1)) for k in kernel * 2]
        attributes["dilations"] = draw(lists(st.integers(1, 2), rank))
    return draw(lists(st.integers(5, 8), rank)), attributes


@given(windows(), small, small, small)
def test_conv(window, group, depth, width):
    spatial, attributes = window
    x, w = (
        noise(2, group * depth, *spatial),
        noise(group * width, depth, *attributes["kernel_shape"]),
    )
    assert_like_peer(*single("Conv", x, w, noise(group * width), group=group, **attributes))


@given(windows(), small, small, st.data())
def test_conv_transpose(window, group, width, data):
    spatial, attributes = window
    x, w = noise(2, group * 2, *spatial), noise(group * 2, width, *attributes["kernel_shape"])
    attributes["output_padding"] = [data.draw(st.integers(0, s - 1)) for s in attributes["strides"]]
    bias = noise(group * width)
    assert_like_peer(*single("ConvTranspose", x, w, bias, group=group, **attributes))


@given(windows(), flags, flags)
def test_pools(window, ceil_mode, option):
    spatial, attributes = window
    x = noise(2, 3, *spatial)
    attributes |= {"opset": 22, "ceil_mode": int(ceil_mode and "pads" in attributes)}
    assert_like_peer(*single("MaxPool", x, outputs=2, storage_order=option, **attributes))
    assert_like_peer(*single("AveragePool", x, count_include_pad=option, **attributes))
    assert_like_peer(*single("LpPool", x, p=2 + option, **attributes))


TRANSFORMATIONS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]


@given(
    st.sampled_from(["linear", "cubic"]),
    st.sampled_from([*TRANSFORMATIONS, "half_pixel_symmetric"]),
    lists(st.integers(2, 9), 2),
    lists(st.integers(1, 12), 2) | lists(st.sampled_from([0.5, 0.7, 1.5, 2.0, 3.0]), 2),
)
def test_smooth_resize(mode, transformation, spatial, target):
    by_sizes = isinstance(target[0], int)
    # The peer skips a resize that keeps the shape, even if its scales are not 1.
    assume(by_sizes or any(int(n * s) != n for n, s in zip(spatial, target, strict=True)))
    target = (None, [1, 2, *target]) if by_sizes else (f32(1, 1, *target),)
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
    assert_like_peer(*single("Resize", noise(1, 2, *spatial), None, *target, **attributes))


@given(
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    st.integers(1, 60),
    st.integers(1, 60),
)
def test_nearest_resize_is_exact(rounding, old, new):
    top, bottom = (2 * np.arange(new) + 1) * old - new, 2 * new
    expected = {
        "floor": top // bottom,
        "ceil": -(-top // bottom),
        "round_prefer_ceil": (top + new) // bottom,
        "round_prefer_floor": -((new - top) // bottom),
    }[rounding]
    y = apply("reference", "Resize", f32(*range(old)), None, None, [new], nearest_mode=rounding)
    assert y.tolist() == expected.clip(0, old - 1).tolist()


@pytest.mark.parametrize(("operator", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resizes(engine, operator, opset, mode):
    scales = f32(1, 1, 2, 1.5) if operator == "Upsample" else f32(1, 1, 0.6, 1.5)
    assert_like_peer(*single(operator, noise(1, 2, 7, 5), scales, mode=mode, opset=opset), engine)


bounds = st.integers(-9, 9) | st.sampled_from([-(2**63), 2**63 - 1])


@given(bounds, bounds, st.sampled_from([-3, -1, 1, 2]))
def test_slice(start, end, step):
    assume(step > 0 or end < 2**63 - 1)  # the peer reads that as "to the start"
    assert_like_peer(*single("Slice", noise(2, 6), [start], [end], [-1], [step]))


@given(st.sampled_from(["constant", "reflect", "edge", "wrap"]), lists(st.integers(-1, 2), 4))
def test_pad(mode, pads):
    assert_like_peer(*single("Pad", noise(5, 6), pads, np.float32(7), mode=mode))


@settings(max_examples=60)
@given(
    st.sampled_from([("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)]),
    st.sampled_from(["forward", "reverse", "bidirectional"]),
    lists(st.booleans(), 4),
)
def test_recurrent_layers(kind, direction, options):
    (operator, gates, states), count = kind, 1 + (direction == "bidirectional")
    weights = [noise(count, gates * 4, 3), noise(count, gates * 4, 4), noise(count, gates * 8)]
    lengths = np.int32([5, 2]) if options[0] else None
    firsts = [noise(count, 2, 4, seed=i) if options[1] else None for i in range(states)]
    attributes = {"direction": direction, "hidden_size": 4, "outputs": 1 + states}
    attributes |= {"clip": 1.5} if options[2] else {}
    if options[3] and operator == "GRU":
        attributes["linear_before_reset"] = 1
    if options[3] and operator == "LSTM":
        firsts.append(noise(count, 12))
    assert_like_peer(*single(operator, noise(5, 2, 3), *weights, lengths, *firsts, **attributes))


@given(st.lists(st.text("abcd", max_size=3), min_size=1, max_size=3), st.data())
def test_einsum(terms, data):
    sizes = {"a": 2, "b": 3, "c": 4, "d": 1}
    order = data.draw(st.permutations(sorted(set("".join(terms)))))
    result = "".join(order[: data.draw(st.integers(0, len(order)))])
    equation = ",".join(terms) + data.draw(st.sampled_from(["", f"->{result}"]))
    xs = [noise(*map(sizes.get, term), seed=i) for i, term in enumerate(terms)]
    y = apply("reference", "Einsum", *xs, equation=equation, fed=3)
    assert_close([y], [np.asarray(np.einsum(equation, *xs))])


@given(st.lists(st.sampled_from([-np.inf, -1, 0, 2, np.inf, np.nan]), min_size=1), flags)
def test_top_k_sorts_stably(values, largest):
    x = f32(*values)
    keys = np.nan_to_num(x, nan=9, posinf=8, neginf=-8)
    _, order = run(*single("TopK", x, [len(x)], largest=largest, outputs=2))
    assert order.tolist() == np.argsort(-keys if largest else keys, kind="stable").tolist()


@given(lists(st.integers(-4, 3), 5), st.sampled_from(["none", "add", "max"]), st.integers(1, 2))
def test_scatter(rows, reduction, fed):
    inputs = noise(4, 3), np.array(rows)[:, None], noise(5, 3)
    assert_like_peer(*single("ScatterND", *inputs, reduction=reduction, fed=fed))


@given(
    st.sampled_from(["nearest", "linear"]),
    st.sampled_from(["zeros", "border", "reflection"]),
    flags,
)
def test_grid_sample(mode, padding, aligned):
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    assert_like_peer(*single("GridSample", noise(2, 3, 4, 5), noise(2, 6, 7, 2) * 2, **attributes))


FORMULAS = {
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sign": np.sign,
}


@pytest.mark.parametrize("operator", FORMULAS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_formulas_hold_at_the_extremes(engine, operator, dtype):
    magnitudes = [0, 1e-20, 1e-4, 0.5, 0.999, 1, 1.001, 11, 30, 89, 1e4, 1e30, np.inf, np.nan]
    with np.errstate(all="ignore"):
        x = np.array([magnitudes, np.negative(magnitudes)]).astype(dtype)
        expected = FORMULAS[operator](x.astype(np.float64)).astype(dtype)
    y, info = apply(engine, operator, x), np.finfo(dtype)
    assert y.dtype == dtype
    np.testing.assert_allclose(y, expected, 8 * info.eps, info.tiny)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-2), (np.float64, 1e-5)])
def test_a_network_in_other_float_types(engine, dtype, tolerance):
    def network(dtype):
        kind = {np.float16: "float16", np.float32: "float", np.float64: "double"}[dtype]
        text = f"""g ({kind}[1,3,6,6] x) => ({kind}[1,5] y) {{
            a = Conv<pads=[1,1,1,1]>(x, w, b)
            n = BatchNormalization(a, b, b, b, v)
            h = HardSwish(n)
            p = AveragePool<kernel_shape=[2,2], strides=[2,2]>(h)
            f = Flatten(p)
            z = LayerNormalization(f, g)
            m = Gemm(z, k)
            y = Softmax(m)
        }}"""
        weights = {"w": noise(4, 3, 3, 3), "b": noise(4), "v": f32(1, 2, 3, 4), "g": noise(36)}
        weights |= {"k": noise(36, 5) / 8}
        model = parse(text, **{name: x.astype(dtype) for name, x in weights.items()})
        return model, {"x": noise(1, 3, 6, 6).astype(dtype)}

    expected = [y.astype(dtype) for y in peer(*network(np.float32))]
    assert_close(run(*network(dtype), engine), expected, tolerance)


def test_float16_statistics_do_not_overflow(engine):
    x = np.tile(np.float16([300, -300]), (2, 400))
    y = apply(engine, "LayerNormalization", x, np.ones(800, np.float16))
    np.testing.assert_array_equal(y, x / 300)

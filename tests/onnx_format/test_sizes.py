"""Sizes, scales and ranges that change from call to call take one program."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ferrule
from ferrule.errors import FerruleError
from ferrule.formats.onnx.stretches import as_fraction, as_ratios
from ferrule.graph import Graph, placeholder
from tests.convert.peer import convert, session
from tests.onnx_format.helpers import assert_close, compiles_for, f32, noise, parse, peer, run

SCALES = [(1.5, 2), (0.5, 0.75), (1, 1), (3, 0.3), (0.125, 1.25)]
SIZES = [(5, 12), (1, 1), (8, 10), (20, 3), (2, 1)]
IMAGES = [noise(*shape) for shape in [(2, 3, 8, 10), (1, 3, 16, 20), (3, 3, 8, 10)] * 2]


def resize(inputs, declared, attributes, opset=21, **weights):
    text = (
        f"g (float[n,3,h,w] x {declared}) => (float[] y) {{ y = Resize<{attributes}>({inputs}) }}"
    )
    return parse(text, opset, **weights)


@pytest.mark.parametrize(
    "attributes",
    [
        'mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric"',
        'mode="linear", coordinate_transformation_mode="pytorch_half_pixel"',
        'mode="linear", antialias=1',
    ],
)
def test_scales_from_data(engine, attributes):
    model = resize('x, "", s', ", float[4] s", attributes)
    calls = [{"x": x, "s": f32(1, 1, *s)} for x, s in zip(IMAGES, SCALES, strict=False)]
    assert compiles_for(model, engine, calls) <= 1


@pytest.mark.parametrize(
    "attributes",
    [
        'mode="linear", coordinate_transformation_mode="align_corners"',
        'mode="cubic", antialias=1',
        'mode="nearest", keep_aspect_ratio_policy="not_smaller"',
        'mode="linear", keep_aspect_ratio_policy="not_larger", antialias=1',
    ],
)
def test_sizes_from_data(engine, attributes):
    model = resize('x, "", "", s', ", int64[2] s", f"axes=[2, 3], {attributes}")
    calls = [{"x": x, "s": s} for x, s in zip(IMAGES, SIZES, strict=False)]

    def fixed(x, s):
        return run(resize('x, "", "", s', "", f"axes=[2, 3], {attributes}", s=s), {"x": x})

    # With an aspect ratio, ONNX Runtime samples at the rounded size's scale, unlike the standard.
    assert compiles_for(model, engine, calls, expected=fixed if "keep" in attributes else None) <= 1


def test_antialiasing_any_image_to_one_size(engine):
    model = resize('x, "", "", s', "", 'axes=[2, 3], mode="linear", antialias=1', s=[6, 7])
    calls = [{"x": noise(*s)} for s in [(2, 3, 9, 30), (1, 3, 1, 1), (1, 3, 40, 5)]]
    assert compiles_for(model, engine, calls) <= 1
    converted = session(convert(model, calls[0]).data)
    assert_close(converted.run(None, calls[2]), peer(model, calls[2]))


def test_a_region_from_data(engine):
    attributes = 'mode="linear", coordinate_transformation_mode="tf_crop_and_resize"'
    model = resize('x, r, "", s', ", float[8] r, int64[4] s", attributes)
    regions = [(0.1, 0.2, 0.9, 0.7), (0.3, 0, 0.6, 1), (-0.2, 0.5, 1.3, 0.6)]
    calls = [
        {"x": x, "r": f32(0, 0, *r[:2], 1, 1, *r[2:]), "s": (len(x), 3, *s)}
        for x, r, s in zip(IMAGES, regions, [(5, 12), (1, 1), (20, 3)], strict=False)
    ]
    assert compiles_for(model, engine, calls) <= 1


def test_upsampling_by_scales_from_data(engine):
    model = resize("x, s", ", float[4] s", 'mode="nearest"', opset=10)
    calls = [{"x": x, "s": f32(1, 1, *s)} for x, s in zip(IMAGES, SCALES, strict=False)]
    assert compiles_for(model, engine, calls) <= 1


@given(st.floats(2**-20, 2**10, width=32) | st.fractions(1, 9, max_denominator=5000))
def test_a_scale_is_one_ratio_whether_fixed_or_not(number):
    scale, x = f32(float(number)), placeholder(np.float32, [1])
    (top,), (bottom,) = Graph([x], as_ratios(x)).evaluate([scale])
    assert top / bottom == float(as_fraction(scale.item()))


@pytest.mark.parametrize("scale", [0, -1, np.nan, np.inf])
def test_a_bad_scale_from_data(engine, scale):
    model = resize('x, "", s', ", float[4] s", 'mode="nearest"')
    with pytest.raises(FerruleError, match="scale"):
        run(model, {"x": IMAGES[0], "s": f32(1, 1, scale, 1)}, engine)


def ranges(kind):
    return parse(f"g ({kind} a, {kind} b, {kind} c) => ({kind}[?] y) {{ y = Range(a, b, c) }}")


@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("int64", np.int64)])
def test_a_range_from_data(engine, kind, dtype):
    bounds = [(0, 9.5, 1.25), (-3, 4, 2), (7, -20, -3), (5, 1, 1), (1, 2, 7), (0, 0, -1)]
    calls = [dict(zip("abc", np.array(row).astype(dtype), strict=True)) for row in bounds]
    assert compiles_for(ranges(kind), engine, calls) <= 1


@pytest.mark.parametrize(("bounds", "cause"), [((0, 1, 0), "zero"), ((0, np.inf, 1), "counted")])
def test_a_range_from_data_that_has_no_end(engine, bounds, cause):
    with pytest.raises(FerruleError, match=cause):
        run(ranges("float"), dict(zip("abc", map(np.array, f32(*bounds)), strict=True)), engine)


@pytest.mark.parametrize(
    ("nodes", "values"),
    [
        ("y, _ = TopK(x, k)", [[3], [1], [0], [7]]),
        ("_, y = Split<axis=1>(x, k)", [[3, 4], [1, 6], [7, 0], [6, 1]]),
        ("y = Pad(x, k)", [[1, 2, 0, 3], [0, 0, 0, 0], [4, 1, 1, 0]]),
        ("y = Tile(x, k)", [[2, 3], [1, 1], [0, 2]]),
        ("s = SplitToSequence<axis=1>(x) y = SequenceAt(s, k)", [2, 0, -1, 6]),
        ("z = Neg(x) s = SequenceConstruct(x, z, x) y = SequenceAt(s, k)", [1, 0, -2]),
    ],
)
def test_counts_from_data(engine, nodes, values):
    shape = str(list(np.shape(values[0]))) if np.ndim(values[0]) else ""
    model = parse(f"g (float[n,7] x, int64{shape} k) => (float[] y) {{ {nodes} }}")
    calls = [{"x": noise(n, 7), "k": k} for n, k in zip((3, 1, 2, 5), values, strict=False)]
    assert compiles_for(model, engine, calls) <= 1


def test_the_total_length_of_grouped_attention(engine):
    text = """g (float[1,1,32] q, float[1,1,16] k, float[1,1,16] v, float[1,1,p,16] pk,
                 float[1,1,p,16] pv, int32[1] last, int32 total) => (float[] y) {
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>
            (q, k, v, pk, pv, last, total)
    }"""
    new = {"q": noise(1, 1, 32), "k": noise(1, 1, 16), "v": noise(1, 1, 16, seed=1)}
    calls = [
        new
        | {"pk": noise(1, 1, held, 16), "pv": noise(1, 1, held, 16, seed=1)}
        | {"last": np.int32([total - 1]), "total": np.int32(total)}
        for held, total in [(4, 5), (1, 2), (9, 3), (9, 9)]
    ]
    assert compiles_for(parse(text), engine, calls) <= 1


@pytest.mark.parametrize(("engine", "inverse"), [("reference", 0), ("native", 1)])
def test_a_fourier_transform_of_any_length(engine, inverse):
    text = f"""g (float[b,n,{1 + inverse}] x, int64 k) => (float[] y) {{
        y = DFT<inverse={inverse}, onesided={1 - inverse}>(x, k)
    }}"""

    def expected(x, k):
        y = np.fft.ifft(x[..., 0] + 1j * x[..., 1], k) if inverse else np.fft.rfft(x[..., 0], k)
        return [np.stack([y.real, y.imag], -1).astype(np.float32)]

    sizes = [(2, 12, 12), (1, 1, 1), (1, 5, 16), (3, 40, 17), (1, 2, 2), (1, 100, 4099)]
    calls = [{"x": noise(b, n, 1 + inverse), "k": k} for b, n, k in sizes]
    assert compiles_for(parse(text), engine, calls, expected=expected) <= 1


def test_dropout_reads_its_mode_at_run_time(engine):
    text = "g (float[2] x, float r, bool t) => (float[2] y) { y = Dropout(x, r, t) }"
    calls = [{"x": f32(1, 2), "r": np.float32(r), "t": t} for r, t in [(0.5, False), (0, True)]]
    assert compiles_for(parse(text), engine, calls) <= 1
    with pytest.raises(FerruleError, match="ratio must be from 0 up to 1"):
        run(parse(text), {"x": f32(1, 2), "r": f32(1).reshape(()), "t": np.array(True)}, engine)


def test_a_float_setting_leaves_its_program_in_the_cache(tmp_path):
    data, feeds = ranges("float").SerializeToString(), {"a": 0, "b": 4, "c": 2}
    feeds = {name: np.array(x, np.float32) for name, x in feeds.items()}
    ferrule.load(data, cache=tmp_path).run(feeds)
    warm = ferrule.load(data, cache=tmp_path, compile=False)
    assert warm.run(feeds | {"c": np.array(1.5, np.float32)})["y"].tolist() == [0, 1.5, 3]


def test_a_standard_body_that_needs_sizes_gets_them(engine):
    node = "=> (float[] y, float[] s) {y, s = CausalConvWithState(x, w)}"
    if not onnx.defs.has("CausalConvWithState"):
        pytest.skip("this release of onnx lacks the operator")
    model = parse(f"g (float[b, c, n] x, float[c, o, k] w) {node}", onnx.defs.onnx_opset_version())
    x, w = noise(2, 3, 5), noise(3, 1, 2)
    y, _ = run(model, {"x": x, "w": w}, engine)
    earlier = np.pad(x, [(0, 0), (0, 0), (1, 0)])[..., :-1]
    assert_close([y], [earlier * w[:, :, 0] + x * w[:, :, 1]])


@pytest.mark.parametrize(
    ("declared", "nodes", "k"),
    [
        ("float[m] k", "y = Concat<axis=0>(k, x)", f32()),
        ("int64[m] k", "y = ReduceMax(x, k)", np.int64([])),
        ("float[m] k", "s = Shape(k) t = Sub(s, three) y = Reshape(x, t)", f32(1, 2)),
    ],
    ids=["an empty list joins any rank", "an empty input is left out", "a computed -1 is the rest"],
)
def test_an_open_size_means_what_a_fixed_one_does(declared, nodes, k):
    def outputs(declared):
        model = parse(f"g (float[2, 3] x, {declared}) => (float[] y) {{{nodes}}}", three=[3])
        return run(model, {"x": noise(2, 3), "k": k}, "native")

    assert_close(outputs(declared), outputs(declared.replace("[m]", f"[{k.size}]")))


def test_a_scale_that_leaves_the_size_alone_still_moves_the_samples(engine):
    model = resize("x, , s", "", 'mode="linear"', s=f32(1, 1, 1, 1.01))
    x = noise(1, 3, 1, 10)
    places = (np.arange(10) + 0.5) / 1.01 - 0.5
    expected = np.apply_along_axis(lambda row: np.interp(places, range(10), row), -1, x)
    assert_close(run(model, {"x": x}, engine), [np.float32(expected)])

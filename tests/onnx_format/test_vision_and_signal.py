"""Operators of detectors and audio front ends, and those whose result's size depends on data."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from tests.onnx_format.helpers import (
    apply,
    assert_close,
    assert_like_peer,
    compiles_for,
    compiling_nothing,
    f32,
    noise,
    parse,
    peer,
    run,
    single,
)
from tests.support import relative_error

few = settings(max_examples=40)
small, flags, seeds = st.integers(1, 3), st.integers(0, 1), st.integers(0, 99)
pairs = st.lists(small, min_size=2, max_size=2)


def detections(seed, least, centred=0):
    boxes, scores = abs(noise(2, 30, 4, seed=seed)), noise(2, 3, 30, seed=seed)
    limits = [4], f32(0.2), None if least is None else f32(least)
    return single("NonMaxSuppression", boxes, scores, *limits, fed=2, center_point_box=centred)


@few
@given(seeds, st.sampled_from([None, -9, 1, 9]), flags)
def test_non_max_suppression(seed, least, centred):
    assert_like_peer(*detections(seed, least, centred))


def test_one_program_serves_any_count_of_detections():
    model, feeds = detections(0, 1)
    loaded = ferrule.load(model.SerializeToString())
    loaded.run(feeds)
    for seed in range(1, 6):
        _, feeds = detections(seed, 1)
        with compiling_nothing():
            results = loaded.run(feeds)
        assert_close(results.values(), peer(model, feeds))
    assert loaded.run(feeds | {"x1": feeds["x1"] * 0})["y0"].shape == (0, 3)


@few
@given(st.lists(pairs, max_size=8), st.sampled_from([{}, {"axis": 0}, {"axis": -1}]))
def test_unique(rows, axis):
    x = np.array(rows, np.int64).reshape(-1, 2)
    values, firsts, inverse, counts = np.unique(x, True, True, True, **axis)
    results = run(*single("Unique", x, outputs=4, **axis))
    assert_close(results, [values, firsts, inverse.ravel(), counts])


def test_unique_takes_nans_as_equal(engine):
    values, _, inverse, _ = run(*single("Unique", f32(np.nan, 1, np.nan), outputs=4), engine)
    assert (len(values), inverse.tolist()) == (2, [1, 0, 1])


@pytest.mark.parametrize("shape", [(0,), (3, 0), (2, 3)])
@pytest.mark.parametrize("scale", [0, 1])
def test_nonzero(engine, shape, scale):
    x = noise(*shape) * scale
    assert_close([apply(engine, "NonZero", x)], [np.array(x.nonzero())])


@pytest.mark.parametrize("length", [1, 2, 7, 400, 1030, 8192])
@pytest.mark.parametrize("samples", [6, 1200])
def test_fourier_transforms(length, samples):
    x = noise(2, samples, 2)
    z = x.astype(np.float64) @ [1, 1j]
    for inputs, options, expected in [
        (x, {}, np.fft.fft(z, length)),
        (x, {"inverse": 1}, np.fft.ifft(z, length)),
        (x[..., :1], {"onesided": 1}, np.fft.rfft(z.real, length)),
        (x, {"onesided": 1, "inverse": 1}, np.fft.irfft(z, length)),
    ]:
        parts = [expected.real, expected.imag][: 1 + np.iscomplexobj(expected)]
        y = apply("reference", "DFT", inputs, length, **options)
        assert relative_error(y, np.stack(parts, -1)) < 1e-6


def test_a_transform_with_a_large_prime_factor():
    x = noise(1, 2 * 4099, 1)
    z = np.fft.fft(x[..., 0].astype(np.float64))
    assert relative_error(apply("reference", "DFT", x), np.stack([z.real, z.imag], -1)) < 1e-6


def test_spectrogram(engine):
    x, window = noise(2, 4000, 1), np.hanning(1024).astype(np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 1024, 1)[:, ::160]
    expected = np.fft.rfft(frames.astype(np.float64) * window)
    y = apply(engine, "STFT", x, 160, window)
    assert relative_error(y, np.stack([expected.real, expected.imag], -1)) < 1e-6


@pytest.mark.parametrize(("bands", "length"), [(80, 400), (40, 32), (5, 512)])
def test_mel_filters(bands, length):
    edges = np.float32(20), np.float32(7600)
    assert_like_peer(*single("MelWeightMatrix", bands, length, 16000, *edges, fed=0))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(engine, mode, ratio, opset):
    rois = f32([0, 0, 19, 15], [-6, 3, 5.5, 30], [4, 4, 4.5, 5], [7, 7, 7, 7])
    options = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": ratio}
    inputs = noise(2, 3, 8, 10), rois, [1, 0, 1, 0]
    assert_like_peer(*single("RoiAlign", *inputs, fed=3, opset=opset, mode=mode, **options), engine)


def test_roi_align_of_no_regions(engine):
    y = apply(engine, "RoiAlign", noise(1, 3, 4, 4), noise(0, 4), np.zeros(0, np.int64), fed=3)
    assert y.shape == (0, 3, 1, 1)


@few
@given(pairs, pairs, pairs, st.integers(1, 2), st.integers(1, 2))
def test_deform_conv(kernel, strides, pads, group, offset_group):
    pixels = [(6 + 2 * p - k) // s + 1 for k, s, p in zip(kernel, strides, pads, strict=True)]
    taps = offset_group * math.prod(kernel)
    inputs = noise(2, 4, 6, 6), noise(6, 4 // group, *kernel), noise(2, 2 * taps, *pixels)
    options = {"strides": strides, "pads": pads * 2, "group": group, "offset_group": offset_group}
    inputs += noise(6), noise(2, taps, *pixels)
    assert_like_peer(*single("DeformConv", *inputs, opset=22, **options))


@few
@given(pairs, pairs, pairs)
def test_col2im(block, strides, pads):
    count = math.prod((5 + p - k) // s + 1 for k, s, p in zip(block, strides, pads, strict=True))
    x = noise(2, 3 * math.prod(block), count)
    assert_like_peer(*single("Col2Im", x, [5, 5], block, strides=strides, pads=[*pads, 0, 0]))


def test_determinant_pivots(engine):
    x = noise(4, 5, 5)
    x[1, 0, 0], x[2, :, 1], x[3] = 0, 0, np.eye(5)[::-1]
    assert_close([apply(engine, "Det", x)], [np.linalg.det(x)])


def test_a_scattered_mean_neither_overflows_nor_truncates(engine):
    x, updates = np.array([2**63 - 1, -1, 7]), np.array([2**63 - 2, -2, -2])
    y = apply(engine, "ScatterElements", x, [0, 1, 1], updates, fed=3, reduction="mean")
    assert y.tolist() == [2**63 - 2, -2, 7]


def test_gelu_keeps_its_lower_tail(engine):
    x = np.linspace(-12, 12, 4001, dtype=np.float32)
    exact = np.array([v * math.erfc(-v / math.sqrt(2)) / 2 for v in x.tolist()])
    # Rounding x * x moves the exponential by up to x * x / 2 steps.
    assert (abs(apply(engine, "Gelu", x) - exact) <= abs(exact) * (10 + x * x) * 2**-24).all()


def regions(count, seed):
    """Some are backwards, and some lie partly or wholly outside the image."""
    rng = np.random.default_rng(seed)
    return np.float32(np.c_[rng.integers(0, 2, count), rng.integers(-8, 30, (count, 4))])


@settings(max_examples=40)
@given(
    st.integers(0, 99),
    st.lists(st.integers(1, 7), min_size=2, max_size=2),
    st.sampled_from([1.0, 0.5, 0.3]),
)
def test_max_roi_pool(seed, bins, scale):
    inputs = noise(2, 3, 11, 14), regions(5, seed)
    assert_like_peer(*single("MaxRoiPool", *inputs, fed=2, pooled_shape=bins, spatial_scale=scale))


def test_one_program_pools_any_regions():
    model, feeds = single(
        "MaxRoiPool", noise(2, 3, 20, 24), regions(9, 0), fed=2, pooled_shape=[3, 2]
    )
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "regions"
    calls = [feeds | {"x1": regions(count, count)} for count in (9, 4, 20)]
    assert compiles_for(model, "native", calls) == 1


def test_a_phase_spelled_as_pytorch_does_is_never_nan(engine):
    """The last bin of a constant signal cancels exactly."""
    text = """g (float[1, 8, 1] x) => (float[] y) {
        bins = STFT(x, four, , four)  real, imaginary = Split<axis=3, num_outputs=2>(bins)
        ratio = Div(imaginary, real)  y = Atan(ratio)
    }"""
    (y,) = run(parse(text, four=np.int64(4)), {"x": np.ones((1, 8, 1), "f4")}, engine)
    assert np.isfinite(y).all()

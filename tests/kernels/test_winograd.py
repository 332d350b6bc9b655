"""Each output of a convolution depends on its own window only."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import ops
from ferrule.codegen import Target
from ferrule.compiler import compile_graph
from ferrule.graph import Graph, Scope, constant, placeholder
from ferrule.kernels import winograd
from ferrule.ops.products import WINOGRAD_IN_WINDOW, WINOGRAD_ON_A_LINE, Conv
from ferrule.ops.windows import Pool
from tests.kernels.test_known_answers import run
from tests.onnx_format.helpers import noise

AWKWARD = [30, 300, 1e6, 1e20, 1e-25, np.finfo("f4").min, np.nan, np.inf, -np.inf]
LAYERS = [(3, 37, "host"), (21, 16, "x86-64")]  # channels, outputs, target


@cache
def layer(number, channels, outputs, target):
    """Its channels differ in scale, and their weights make up for that."""
    scheme, scope = winograd.SCHEMES[number], Scope()
    scales = np.float32(100.0 ** (np.arange(channels) % 3))
    weights = noise(3, 3, channels, outputs) / scales[:, None] / 16
    op = Conv(ops.Window.of([3, 3], [scheme.stride] * 2, pads=[(1, 1)] * 2))
    x = placeholder("f4", (1, scope.symbol("h", 9), scope.symbol("w", 9), channels))
    graph = Graph([x], [ops.conv(x, constant(weights), op.window) + 0.25])
    with patch.object(winograd, "choose_scheme", return_value=scheme):
        executable = compile_graph(graph, Target.named(target), scope)
    return op, weights, scales, lambda x: executable.run([x])[0]


@pytest.mark.parametrize("number", range(len(winograd.SCHEMES)))
@pytest.mark.parametrize("sizes", LAYERS)
@settings(max_examples=40)
@given(seed=st.integers(0, 999), value=st.sampled_from(AWKWARD), zoom=st.sampled_from([1, 1e-24]))
def test_pixels_outside_a_window_do_not_matter(number, sizes, seed, value, zoom):
    if not Target.named(sizes[2]).runs_here:
        pytest.skip("this CPU cannot run that target")
    op, weights, scales, convolve = layer(number, *sizes)
    random = np.random.default_rng(seed)
    x = noise(1, *random.integers(3, 30, 2), len(scales), seed=seed) * scales * np.float32(zoom)
    top, left = random.integers(0, x.shape[1:3])
    x[:, top : top + random.integers(12), left : left + random.integers(12)] = 0
    x[0, *random.integers(0, x.shape[1:])] = value

    assert_within_windows(convolve(x), op, x, weights, WINOGRAD_IN_WINDOW)


def assert_within_windows(y, op, x, weights, bound):
    with np.errstate(all="ignore"):
        exact = op.evaluate(x.astype("f8"), weights.astype("f8")) + 0.25
        allowed = 2**-23 * (bound * Conv.window_norms(op, x, weights) + abs(exact))
    is_finite = np.isfinite(exact)
    np.testing.assert_array_equal(y[~is_finite], exact[~is_finite])
    assert (abs(y[is_finite] - exact[is_finite]) <= allowed[is_finite]).all()
    is_blank = ~Pool("max", op.window).evaluate(np.uint8(x != 0)).any(-1)
    assert (y[is_blank] == 0.25).all()


@cache
def line(taps, dilation):
    scope, scales = Scope(), np.float32(100.0 ** (np.arange(67) % 3))
    weights = noise(taps, 67, 70) / scales[:, None] / 16
    op = Conv(ops.Window.of([taps], dilations=[dilation], pads=[(taps * dilation, 1)]))
    x = placeholder("f4", (2, scope.symbol("n", 9), 67))
    graph = Graph([x], [ops.conv(x, constant(weights), op.window) + 0.25])
    with patch.object(winograd, "select_lines", wraps=winograd.select_lines) as selected:
        executable = compile_graph(graph, Target.host(), scope)
    assert selected.called
    return op, weights, scales, lambda x: executable.run([x])[0]


@pytest.mark.parametrize("filter_", [(2, 1), (3, 2), (5, 1), (7, 3), (11, 1)])
@settings(max_examples=40)
@given(seed=st.integers(0, 999), value=st.sampled_from(AWKWARD), zoom=st.sampled_from([1, 1e-24]))
def test_samples_outside_a_window_do_not_matter(filter_, seed, value, zoom):
    (op, weights, scales, convolve), random = line(*filter_), np.random.default_rng(seed)
    x = noise(2, random.integers(2, 200), len(scales), seed=seed) * scales * np.float32(zoom)
    x[:, (first := random.integers(x.shape[1])) : first + random.integers(60)] = 0
    x[*random.integers(0, x.shape)] = value
    assert_within_windows(convolve(x), op, x, weights, WINOGRAD_ON_A_LINE)


def test_a_window_of_zeros_beside_tiny_pixels_is_zero():
    x, window = noise(1, 32, 32, 32) * np.float32(1e-25), ops.Window.of([3, 3])
    x[:, 5:14, 5:14] = 0
    y = run(lambda x: ops.conv(x, constant(noise(3, 3, 32, 32)), window), x)
    assert not y[:, 5:12, 5:12].any() and y[:, 20:].all()


@pytest.mark.parametrize("divisor", [1, 16])
def test_hand_made_filters_are_exact(divisor):
    random, window = np.random.default_rng(0), ops.Window.of([3, 3])
    weights = np.float32(random.integers(-4, 5, (3, 3, 32, 32)) / divisor)
    x = np.float32(random.integers(0, 256, (1, 40, 40, 32)))
    y = run(lambda x: ops.conv(x, constant(weights), window), x)
    np.testing.assert_array_equal(y, Conv(window).evaluate(x, weights))

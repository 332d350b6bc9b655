"""Answers that are known in advance, so that a kernel and its reference cannot both be wrong."""

import math

import numpy as np
import pytest

from ferrule import ops
from ferrule.codegen import Target
from ferrule.compiler import compile_graph
from ferrule.graph import Graph, constant, placeholder
from ferrule.kernels import winograd
from ferrule.kernels.winograd import SCHEMES
from ferrule.ops.products import Conv
from ferrule.testing.guards import fenced
from tests.codegen.harness import assert_identical, every_target


def run(function, *arrays, target="host"):
    """Compile and run `function` of these arrays."""
    inputs = [placeholder(x.dtype, x.shape, f"x{i}") for i, x in enumerate(arrays)]
    executable = compile_graph(Graph(inputs, [function(*inputs)]), Target.named(target))
    return executable.run([fenced(x) for x in arrays])[0]


@every_target
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_rsqrt_in_lanes_and_tail(dtype, target):
    x, expected = [0.0, -0.0, -1, math.inf, 4], [math.inf, -math.inf, math.nan, 0, 0.5]
    y = run(ops.rsqrt, np.array(x * 9, dtype), target=target)
    assert_identical(y, np.array(expected * 9, dtype))


def test_booleans_are_strictly_zero_or_one():
    y = run(lambda x: ~ops.cast(x, bool), np.float32([0, -0.0, 0.5, 256, math.nan]))
    assert y.view(np.uint8).tolist() == [1, 1, 0, 0, 0]


@every_target
def test_products_never_saturate(target):
    def product(a, b):
        return ops.matmul(ops.cast(a, "i4"), ops.cast(b, "i4"))

    a, b = np.full((1, 4), 255, np.uint8), np.full((4, 1), 127, np.int8)
    assert run(product, a, b, target=target) == 129540


@every_target
@pytest.mark.parametrize("dtype", ["i1", "u1"])
@pytest.mark.parametrize("weight", [77, -200])
@pytest.mark.parametrize("side", [1, 3])
def test_an_integer_convolution_of_one_channel(side, weight, dtype, target):
    weights, window = constant(np.full((side, side, 1, 1), weight, "i4")), ops.Window.of([side] * 2)
    x = np.full((1, 5, 5, 1), 103, dtype)
    y = run(lambda x: ops.conv(ops.cast(x, "i4") - 3, weights, window), x, target=target)
    assert_identical(y, np.full((1, 6 - side, 6 - side, 1), 100 * weight * side**2, "i4"))


@every_target
@pytest.mark.parametrize("size", [None, [1, 1], [2, 2], [3, 3]])
def test_an_integer_product_with_no_outputs_is_empty(size, target):
    def product(x):
        x, weights = ops.cast(x, "i4"), constant(np.zeros((*(size or []), 4, 0), "i4"))
        return ops.conv(x, weights, ops.Window.of(size)) if size else ops.matmul(x, weights)

    side = 6 - size[0] if size else 5
    assert run(product, np.ones((1, 5, 5, 4), "u1"), target=target).shape == (1, side, side, 0)


def radius_one(beta):
    return lambda x: ops.lrn(x, 0, before=1, after=1, alpha=1, beta=beta, bias=1)


@every_target
@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: ops.softmax(x, 0, 2), [0, 1, 2], [0.0158762, 0.11731, 0.866813]),
        (lambda x: ops.softmax(x, 0, -1), [0, 100], [1, 3.8e-44]),
        (lambda x: ops.softmax(x, 0), [0, -math.inf, 0], [0.5, 0, 0.5]),
        (lambda x: ops.softmax(x, 0), [-math.inf] * 3, [math.nan] * 3),
        (lambda x: ops.softmax(x, 0), [0, math.nan, 1], [math.nan] * 3),
        (lambda x: ops.log_softmax(x, 0), [0, -200, -1000], [0, -200, -1000]),
        (lambda x: ops.log_softmax(x, 0), [-1e7] * 3, [-1.098612] * 3),
        (radius_one(1), [1, 2, 3, 4], [1 / 6, 2 / 15, 3 / 30, 4 / 26]),
        (radius_one(0.5), [1e4, 1, 1, 1, 1, 1], [1, 1e-4, 0.5, 0.5, 0.5, 0.57735]),
    ],
)
def test_known_answers_along_rows_and_across_them(function, x, expected, target):
    x, expected = np.float32(x), np.float32(expected)
    np.testing.assert_allclose(run(function, x, target=target), expected, rtol=1e-5)
    columns = run(function, np.stack([x, x], 1), target=target)
    np.testing.assert_allclose(columns, np.stack([expected] * 2, 1), rtol=1e-5)


@pytest.mark.parametrize("shape", [(1_000_000,), (300_000, 3)])
def test_a_long_sum_does_not_drift(shape):
    y = run(lambda x: ops.reduce("add", x, 0), np.full(shape, 0.1, np.float32))
    np.testing.assert_allclose(y, shape[0] * 0.1, rtol=1e-6)


def tenths(*shape):
    return np.full(shape, 0.1, np.float32)


LONG_PRODUCTS = {
    "computed": (lambda x: ops.matmul(x, ops.transpose(x * 10, [1, 0])), (3, 300_001), 300_001),
    "constant": (lambda x: ops.matmul(x, constant(tenths(70_000, 19) * 10)), (2, 70_000), 70_000),
    "dilated": (
        lambda x: ops.conv(
            x, constant(tenths(30_000, 3, 2) * 10), ops.Window.of([30_000], [1], [2])
        ),
        (1, 60_005, 3),
        90_000,
    ),
    "depthwise": (
        lambda x: ops.conv(x, constant(tenths(60_000, 1, 2) * 10), ops.Window.of([60_000]), 2),
        (1, 60_002, 2),
        60_000,
    ),
    "pool": (lambda x: ops.pool("add", x, ops.Window.of([60_000])), (1, 60_002, 2), 60_000),
}


@pytest.mark.parametrize("kind", LONG_PRODUCTS)
def test_a_long_product_does_not_drift(kind):
    function, shape, terms = LONG_PRODUCTS[kind]
    np.testing.assert_allclose(run(function, tenths(*shape)), terms * 0.1, rtol=3e-5)


@pytest.mark.skipif(not Target.named("x86-64-v3").runs_here, reason="this needs AVX2")
@pytest.mark.parametrize("scheme", SCHEMES, ids=lambda s: f"{s.size}-{s.stride}")
@pytest.mark.parametrize("largest", [3, 255])
def test_integer_winograd_is_exact_at_the_extremes(scheme, largest, monkeypatch):
    monkeypatch.setattr(winograd, "choose_scheme", lambda *_: scheme)
    random, window = np.random.default_rng(0), ops.Window.of([3, 3], [scheme.stride] * 2)
    weights = random.choice([-largest, largest], (3, 3, 17, 9)).astype("i4")
    x = random.choice([0, 255], (4, 20, 20, 17)).astype("u1")
    y = run(lambda x: ops.conv(ops.cast(x, "i4"), constant(weights), window), x, target="x86-64-v3")
    assert_identical(y, Conv(window).evaluate(x.astype("i4"), weights))


def test_integer_winograd_declines_sums_that_leave_no_room_for_its_shift():
    fits, too_large = (np.full((3, 3, channels, 1), 127) for channels in (115, 116))
    scheme = next(s for s in SCHEMES if (s.size, s.stride) == (4, 1))
    assert scheme.is_exact_for(fits) and not scheme.is_exact_for(too_large)


@every_target
@pytest.mark.parametrize("outlier", [64, 65, 127, 255, -255])
def test_a_few_large_weights_among_small_ones_never_saturate(outlier, target):
    weights = np.ones((64, 16), "i4")
    weights[8:16, 3] = outlier
    y = run(
        lambda x: ops.matmul(ops.cast(x, "i4"), constant(weights)),
        np.full((2, 64), 255, "u1"),
        target=target,
    )
    assert (y == 255 * weights.sum(0)).all()


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
@pytest.mark.parametrize("pads", [[(1, 2), (3, 0)], [(0, 39), (32, 1)], [(41, 0), (0, 33)]])
def test_long_axes_are_padded_with_their_borders(mode, pads):
    x = np.arange(40 * 33, dtype="f4").reshape(40, 33)
    y = run(lambda x: ops.pad_border(x, pads, mode), x)
    np.testing.assert_array_equal(y, np.pad(x, pads, mode))

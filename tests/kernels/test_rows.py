"""Reductions, softmax, the norms and local response normalization."""

import math

import numpy as np
import pytest

from ferrule import ops
from tests.codegen.harness import every_target
from tests.kernels.harness import EVERY_TYPE, FLOATS, NUMBERS, between, extreme, native, run, whole

RANKS = (1, 2, 2, 3, 3, 4)


def some_axes(t, x):
    return t.shuffled(range(x.rank))[: t.pick([1, 1, 2, 4])]


def signs(rng, dtype, shape):
    return rng.choice([-1, 1], shape)


@native(70)
def test_reduce(t):
    function, shape = t.pick(["add", "add", "mul", "max", "min"]), t.shape(RANKS)
    dtype = t.pick(NUMBERS if function in ("add", "mul") else EVERY_TYPE)
    exact = {"add": whole(-3, 3), "mul": signs} if np.dtype(dtype).kind == "f" else {}
    x = t.tensor(dtype, shape, exact.get(function, t.pick([extreme, whole(1, 99)])))
    x = x if function == "mul" else t.epilogue(x)
    return t.finish(ops.reduce(function, x, some_axes(t, x), t.chance(0.5)))


@native(40)
def test_reductions_that_feed_one_another(t):
    values = [t.tensor(t.pick(["f8", "i1", "i4", "i8"]), t.shape(RANKS))]
    axes = some_axes(t, values[0])
    for _ in range(t.pick([2, 3])):
        axes = some_axes(t, values[0]) if t.chance(0.2) else axes
        function = t.pick(["add"] if values[0].dtype.kind == "f" else ["add", "max", "min"])
        total = ops.reduce(function, t.pick(values), axes, True)
        values.append(t.epilogue(t.pick(values) - t.epilogue(total)))
    return t.finish(ops.reduce("add", values[-1], axes) if t.chance(0.3) else values[-1])


@native(15)
def test_arg_reduce(t):
    x = t.tensor(t.pick(NUMBERS), t.shape(RANKS, empty=0), extreme)
    function, axis = t.pick(["max", "min"]), t.pick(range(x.rank))
    return t.finish(ops.arg_reduce(function, x, axis, t.chance(0.5), t.chance(0.5)))


@native(50)
def test_softmax(t):
    dtype, reach, log = t.pick(FLOATS), t.pick([0.01, 1, 5, 1000]), t.chance(0.4)
    x = t.tensor(dtype, t.shape(RANKS), between(-reach, reach))
    beta = t.pick([1, 1, 0.125, 2, -1, 0.3, 0])
    # Rounding a shifted logit z changes its exp by |z| roundings, and |z| < 104 unless that is 0.
    roundings = 8 if log else 8 + min(2 * reach * abs(beta), 750 if dtype == "f8" else 104)
    t.allow(dtype, 1 if dtype == "f2" else roundings, absolute=log)
    return [t.placed((ops.log_softmax if log else ops.softmax)(x, t.pick(range(x.rank)), beta))]


@native(15)
def test_layer_normalization(t):
    x = t.tensor(t.pick(["f4", "f8"]), t.shape(RANKS, empty=0), between(-1, 3))
    axes = some_axes(t, x)
    centered = x - ops.mean(x, axes, True)
    t.allow(x.dtype, 8, absolute=16)
    return t.finish(centered * ops.rsqrt(ops.mean(centered * centered, axes, True) + 0.1))


@native(35)
def test_lrn(t):
    x = t.tensor(t.pick(FLOATS), t.shape(RANKS), between(-9, 9))
    before, after = t.pick([0, 1, 2, 5, 40]), t.pick([0, 1, 2, 5, 40])
    alpha, beta, bias = t.pick([1e-4, 1]), t.pick([0.5, 0.75, 1, 0.6, 2]), t.pick([1, 2])
    t.allow(x.dtype, 1 if x.dtype == np.float16 else 16)
    axis = t.pick([-1, t.pick(range(x.rank))])
    return [
        t.placed(ops.lrn(x, axis, before=before, after=after, alpha=alpha, beta=beta, bias=bias))
    ]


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

"""The tolerances hold for real kernels, and are tight enough to show small faults."""

import numpy as np
import pytest

from ferrule import compiler, ops
from ferrule.codegen import Target
from ferrule.compiler.weights import WeightStore
from ferrule.graph import Graph, constant, placeholder
from ferrule.ops.regions import Fused
from ferrule.runtime import Executable
from ferrule.testing import between
from ferrule.testing.cases import select
from ferrule.testing.trial import build
from ferrule.validate.blame import find_culprit
from ferrule.validate.replay import replay_step
from ferrule.validate.steps import Watch, judge, overwrite
from tests.kernels.effort import seeded
from tests.passes.graphs import random_graph

HOST = Target.host()
NOISE = np.random.default_rng(0).normal(size=(600, 600)).astype("f4")


def step(function, *arrays):
    inputs = [placeholder(x.dtype, x.shape) for x in arrays]
    return Fused(Graph(inputs, [function(*inputs)]))


def assert_no_false_alarm(case, seed):
    trial, graph = build(case, seed)
    store, watch = WeightStore(), Watch()
    executable = Executable(
        compiler.build(graph, HOST, trial.scope, store, probe=watch).program, store.segments
    )
    watch.run(lambda: executable.run(trial.arrays), watch.measure)
    assert not watch.first_wrong, watch.first_wrong.fault
    ideal = watch.run(lambda: executable.run(trial.arrays), overwrite)
    assert find_culprit(graph, trial.arrays, HOST, ideal) is None


@seeded(12)
def test_random_graphs_pass(seed):
    assert_no_false_alarm(random_graph, seed)


@pytest.mark.parametrize("words", ["winograd", "softmax", "normalization", "lrn", "loop", "scan"])
@seeded(2)
def test_kernels_pass(words, seed):
    for case in select(words):
        with case.setting():
            assert_no_false_alarm(case.build, seed)


def spike_beside_zeros(t):
    """Winograd leaks the spike's roundings into results that should be exactly zero."""
    x = t.input("f4", [1, 12, 12, 2], lambda rng, _, shape: (rng.random(shape) < 0.03) * 1234.567)
    return [ops.conv(x, constant(NOISE[:9, :32].reshape(3, 3, 2, 16)), ops.Window.of([3, 3]))]


def like_terms(t):
    """Every rounding of this sum goes the same way."""
    ones = t.input("f4", [1, 4096], between(1, 1))
    return [ops.matmul(ones, t.constant("f4", [4096, 3], between(0.1, 0.1)))]


@pytest.mark.parametrize("case", [spike_beside_zeros, like_terms])
def test_hard_sums_pass(case):
    with select("winograd")[-1].setting():
        assert_no_false_alarm(case, 0)


def normalized(x):
    centered = x - ops.mean(x, -1, True)
    return centered * ops.rsqrt(ops.mean(centered * centered, -1, True) + 1e-5)


def convolved(x):
    image, filters = ops.reshape(x, [1, 10, 10, 48]), NOISE[:432, :8].reshape(3, 3, 48, 8)
    return ops.conv(image, constant(filters), ops.Window.of([3, 3]))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (ops.tanh, 2e-6),
        (ops.softmax, 5e-5),
        (lambda x: ops.softmax(x + np.where(NOISE[9] > 0, np.finfo("f4").min, 0)), 5e-5),
        (lambda x: ops.softmax(x + np.finfo("f4").min), 5e-5),
        (lambda x: (x - x) * np.finfo("f4").min + 1, 1e-6),
        (normalized, 5e-5),
        (lambda x: ops.matmul(x, constant(NOISE)), 5e-5),
        (convolved, 1e-4),
    ],
)
def test_a_small_error_shows_in_every_element(function, error):
    """`error` is relative to the largest result."""
    x = NOISE[:8]
    (y,) = (op := step(function, x)).evaluate(x)
    assert judge(op, y, [x]).fault is None
    fault = judge(op, y + np.float32(error) * abs(y).max(), [x]).fault
    assert fault.startswith(f"{y.size} of {y.size} elements")


@pytest.mark.parametrize(
    ("x", "stored", "is_wrong"),
    [(25, 2, False), (25, 3, False), (25, 4, True), (24, 3, True), (26, 2, True), (30, 2, True)],
)
def test_only_a_near_tie_may_round_either_way(x, stored, is_wrong):
    arrays = [np.float32([x])]
    op = step(lambda x: ops.cast(ops.round_even(x * 0.1) + 7, "i1") - 7, *arrays)
    assert bool(judge(op, np.int8([stored]), arrays).fault) == is_wrong


@pytest.mark.parametrize(("x", "y"), [(1, np.nan), (np.nan, 1), (np.inf, 3e38), (1, np.inf)])
def test_special_values_must_match(x, y):
    op = step(ops.exp, arrays := np.float32([x]))
    assert judge(op, np.float32([y]), [arrays]).fault


@pytest.mark.parametrize(
    ("function", "strides"),
    [(ops.exp, [(1, 4), (-9, 2)]), (lambda x: ops.pad(x, [(1, 0), (0, 2)], 7), [(5, 1), (3, 1)])],
)
def test_a_sound_step_replays_with_any_strides(function, strides):
    x = NOISE[:4, :3]
    assert replay_step(step(function, x).body, [x], strides, None) is None


def test_doubt_in_a_product_s_operands_does_not_cancel():
    """As in attention: one term may be a rounding high, and its opposite a rounding low."""
    x, signs = np.float32([[0.1, 0.1]]), np.float32([[1], [-1]])
    op = step(lambda x, signs: ops.matmul(x + 1000 - 1000, signs), x, signs)
    rounding = np.spacing(np.float32([[1000]]))
    assert judge(op, rounding, [x, signs]).fault is None
    assert judge(op, 8 * rounding, [x, signs]).fault

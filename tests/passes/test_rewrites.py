"""Rewrites fire where they should, and nowhere else."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import ops
from ferrule.codegen import Target
from ferrule.compiler import compile_graph
from ferrule.compiler.schedule import schedule
from ferrule.graph import Graph, Scope, constant, placeholder
from ferrule.ops.reductions import Softmax
from ferrule.ops.regions import Fused
from ferrule.passes import optimize

both_softmaxes = pytest.mark.parametrize("softmax", [ops.softmax, ops.log_softmax])


def kernels(function, shape, dtype="f4"):
    """The primitives of each step that is left after the passes."""
    x = placeholder(dtype, shape)
    nodes = optimize(Graph([x], [function(x)]), Target.host()).nodes
    return [[n.op for n in s.op.body.nodes] if isinstance(s.op, Fused) else [s.op] for s in nodes]


def names(function, shape, dtype="f4"):
    return ["+".join(op.name for op in step) for step in kernels(function, shape, dtype)]


@both_softmaxes
@pytest.mark.parametrize(
    ("scale", "beta"),
    [
        (lambda x: x * 2, 6),
        (lambda x: -2 * x, -6),
        (lambda x: x / 4, 0.75),
        (lambda x: x * 2 / 8, 0.75),
    ],
)
def test_a_scalar_multiply_folds_into_beta(softmax, scale, beta):
    expected = Softmax(1, beta, log=softmax is ops.log_softmax)
    assert kernels(lambda x: softmax(scale(x), beta=3), [2, 5]) == [[expected]]


@both_softmaxes
@pytest.mark.parametrize(
    "scale", [lambda x: x * np.arange(5), lambda x: 2 / x, lambda x: x / 0, lambda x: x * 1e-38]
)
def test_other_products_stay_out_of_beta(softmax, scale):
    ((_, last),) = kernels(lambda x: softmax(scale(x)), [2, 5])
    assert last.beta == 1


def channels_first_conv(x):
    weights = constant(np.ones((3, 3, x.shape[1], 4), "f4"))
    y = ops.conv(ops.move_axis(x, 1, -1), weights, ops.Window.of([3, 3]))
    return ops.move_axis(y, -1, 1)


@pytest.mark.parametrize(
    "between",
    [
        lambda y: ops.maximum(y + np.ones((4, 1, 1)), 0),
        lambda y: y * ops.sigmoid(ops.mean(y, [2, 3], True)),
        lambda y: ops.concat([y, ops.exp(y)], 1),
        lambda y: ops.pad(ops.narrow(y, 1, 1, 2), [(0, 0), (1, 0), (0, 2), (1, 1)]),
        lambda y: ops.lrn(ops.softmax(y, 1), 1, before=1, after=1, alpha=1, beta=1, bias=1),
    ],
)
def test_transposes_between_convolutions_cancel(between):
    steps = names(lambda x: channels_first_conv(between(channels_first_conv(x))), [1, 3, 9, 9])
    assert steps[0] == steps[-1] == "transpose" and steps.count("transpose") == 2


def test_bias_and_activation_join_their_product():
    weights = constant(np.ones((5, 3), "f4"))
    steps = names(lambda x: ops.tanh(ops.matmul(x, weights) + np.ones(3)), [2, 5])
    assert steps == ["matmul+add+tanh"]


def test_a_spelled_out_normalization_is_one_kernel():
    def normalize(x):
        centered = x - ops.mean(x, -1, True)
        return centered * ops.rsqrt(ops.mean(centered * centered, -1, True) + 1e-5)

    assert len(kernels(normalize, [3, 8])) == 1


def assert_keeps_meaning(function, *arrays, rtol=0):
    inputs = [placeholder(x.dtype, x.shape, f"x{i}") for i, x in enumerate(arrays)]
    graph = Graph(inputs, [function(*inputs)])
    (after,), (before,) = optimize(graph, Target.host()).evaluate(arrays), graph.evaluate(arrays)
    np.testing.assert_allclose(after, before, rtol)


def stretched(pooled, weights=(0.25, 0.75)):
    return ops.resample(pooled, 1, constant([[0, 1]] * 6), constant([weights] * 6, "f4"))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("spread", "products"),
    [
        (lambda pooled: ops.broadcast_to(pooled, [2, 6, 4]), 2),
        (lambda pooled: ops.gather(pooled, constant([0] * 6), 1), 2),
        (stretched, 2),
        (lambda pooled: stretched(pooled, (0.25, 0.5)), 1),
    ],
)
def test_channels_that_all_rows_share_are_multiplied_once(spread, products, order):
    random = np.random.default_rng(0)
    weights, x = constant(random.random((12, 3), "f4")), random.random((2, 6, 4), "f4")

    def product(x):
        return ops.matmul(ops.concat([x, x * x, spread(ops.mean(x, 1, True))][::order], 2), weights)

    assert "+".join(names(product, x.shape)).count("matmul") == products
    assert_keeps_meaning(product, x, rtol=1e-6)


def test_one_over_a_square_root_is_rsqrt():
    assert names(lambda x: 1 / ops.sqrt(x), [4]) == ["rsqrt"]
    assert names(lambda x: 2 / ops.sqrt(x), [4]) == ["sqrt+div"]


def quantized_sum(a, b, q=(1_300_000_001, 2**30, 1_700_000_003)):
    a, b = (ops.rescale((ops.cast(x, "i4") - 3) << 20, q[i], 1 - i) for i, x in enumerate((a, b)))
    return ops.cast(ops.clip(ops.rescale(a + b, q[2], 19) + 5, -128, 127), "i1")


def test_a_quantized_sum_is_shortened():
    steps = "+".join(names(lambda x: quantized_sum(x, x ^ 1), [3, 3], "i1"))
    assert steps.count("mul") == 2 and "high_word" not in steps


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.tuples(*[st.integers(2**30, 2**31 - 1)] * 3))
def test_a_quantized_sum_stays_the_same_for_every_pair_of_bytes(q):
    levels = np.arange(256).astype("i1")
    assert_keeps_meaning(partial(quantized_sum, q=q), *np.meshgrid(levels, levels))


def attend(x):
    return ops.matmul(ops.softmax(ops.matmul(x, ops.transpose(x, [0, 2, 1])) / 3 + 1), x)


def test_attention_is_one_kernel():
    assert names(attend, [2, 9, 4]) == ["transpose", "matmul+div+add+softmax+matmul"]


def test_attention_whose_scores_are_wanted_stays_apart():
    def both(x):
        scores = ops.softmax(ops.matmul(x, x))
        return ops.matmul(scores, x) + scores

    assert names(both, [4, 4]) == ["matmul", "softmax", "matmul+add"]


def test_transposes_cancel_between_an_image_and_its_list_of_pixels():
    def tokens(x):
        image = ops.transpose(x, [0, 3, 1, 2])
        return ops.exp(ops.transpose(ops.reshape(image, [2, 5, 12]), [0, 2, 1]))

    assert "transpose" not in names(tokens, [2, 3, 4, 5])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.data())
def test_any_reshape_of_any_transpose_keeps_its_meaning(data):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=2, max_size=5))
    perm = data.draw(st.permutations(range(len(shape))))
    factors = [f for axis in perm for f in {4: [2, 2], 6: [3, 2]}.get(shape[axis], [shape[axis]])]
    cuts = data.draw(st.lists(st.integers(0, len(factors)), max_size=5))
    new = [int(part.prod()) for part in np.split(np.array(factors), sorted(cuts))]
    x = np.arange(np.prod(shape)).reshape(shape)
    assert_keeps_meaning(lambda x: -ops.reshape(ops.transpose(x, perm), new), x)


@pytest.mark.parametrize(("columns", "is_copied"), [(16, False), (256, True)])
def test_strided_rows_are_copied_for_a_wide_product(columns, is_copied):
    x, weights = placeholder("f4", [9, 7]), constant(np.ones((9, columns), "f4"))
    graph = optimize(Graph([x], [ops.matmul(ops.transpose(x, [1, 0]), weights)]), Target.host())
    assert len(schedule(graph, Target.host(), Scope())) == 1 + is_copied


@pytest.mark.parametrize(
    ("shape", "size", "expected"),
    [
        ([1, 16, 9, 56], 3, "planar_conv"),
        ([1, 3, 9, 56], 7, "planar_conv"),
        ([1, 16, 9, 56], 7, "transpose conv transpose"),
        ([1, 16, 9, 5], 3, "transpose conv transpose"),
    ],
)
def test_a_light_window_on_wide_planes_needs_no_transposes(shape, size, expected):
    def layer(x):
        filters = constant(np.ones((size, size, 1, shape[1]), "f4"))
        y = ops.conv(ops.move_axis(x, 1, -1), filters, ops.Window.of([size] * 2), shape[1])
        return ops.move_axis(y, -1, 1)

    assert " ".join(names(layer, shape)) == expected


def test_a_lone_pointwise_convolution_stays_channels_first_with_its_bias():
    def layer(x):
        filters = constant(np.ones((1, 1, 16, 5), "f4"))
        y = ops.conv(ops.move_axis(x, 1, -1), filters, ops.Window.of([1, 1]))
        return ops.maximum(ops.move_axis(y + constant(np.arange(5), "f4"), -1, 1), 0)

    assert names(layer, [2, 16, 40, 40]) == ["reshape", "matmul+add+max", "reshape"]
    assert names(layer, [2, 16, 7, 7]) == ["transpose", "matmul+add+max", "transpose"]


def test_a_planar_sum_of_negative_zeros_is_zero():
    x = placeholder("f4", [1, 4, 40, 1])
    graph = Graph([x], [ops.pool("add", x, ops.Window.of([2, 2]))])
    (y,) = compile_graph(graph, Target.host()).run([np.full([1, 4, 40, 1], -0.0, "f4")])
    assert not np.signbit(y).any()


def test_a_tall_stride_stays_channels_last():
    def layer(x):
        return ops.conv(x, constant(np.ones((3, 3, 1, 1), "f4")), ops.Window.of([3, 3], [99, 1]))

    assert names(layer, [1, 200, 40, 1]) == ["conv"]


def test_a_pool_that_feeds_a_convolution_runs_channels_last():
    def pooled(x):
        return ops.move_axis(ops.pool("max", ops.move_axis(x, 1, -1), ops.Window.of([2, 2])), -1, 1)

    shape = [1, 16, 30, 30]
    assert names(lambda x: pooled(pooled(x)), shape) == ["planar_pool_max"] * 2
    assert names(lambda x: channels_first_conv(pooled(x)), shape)[:2] == ["transpose", "pool_max"]

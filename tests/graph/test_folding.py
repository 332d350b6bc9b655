"""Constants fold as nodes are made, unless that would fail or bloat the model."""

import math

import numpy as np
import pytest

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.graph import Graph, Scope, constant, origin, placeholder, same
from ferrule.graph.values import FOLD_ELEMENTS, FOLD_GROWTH
from tests.codegen.harness import assert_identical


def test_a_chain_of_constants_leaves_no_node():
    y = ops.reduce("add", constant([[1, 2], [3, 4]], "i4") * 2 + 1, 0)
    assert y.node is None
    assert_identical(y.data, np.int32([10, 14]))


def test_a_value_that_depends_on_an_input_stays_a_node():
    x = placeholder("f4", [2])
    graph = Graph([x], [x + ops.sqrt(constant([4, 9], "f4"))])
    assert [node.op.name for node in graph.nodes] == ["add"]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_rsqrt_folds(dtype):
    y = ops.rsqrt(constant([0.0, -0.0, -1, math.inf, 4], dtype))
    assert_identical(ops.rounded(y).data, np.array([math.inf, -math.inf, math.nan, 0, 0.5], dtype))


def test_rsqrt_of_a_subnormal_folds():
    assert ops.rsqrt(constant(1e-40, "f4")).data == pytest.approx(1e20, rel=1e-5)


@pytest.mark.filterwarnings("error")
def test_overflow_and_division_by_zero_fold_quietly():
    assert (constant(3e38, "f4") * 2).data == math.inf
    assert (constant(127, "i1") + 1).data == -128
    assert (constant(5, "i4") / 0).data == 0


def test_a_fold_that_would_fail_is_left_for_the_run():
    with origin("lookup"):
        y = ops.gather(constant([1.0, 2.0]), constant([2]))
    assert y.data is None
    with pytest.raises(FerruleError, match=r"'lookup'.*out of range"):
        Graph([], [y]).evaluate([])


def test_a_fold_that_would_grow_too_much_is_declined():
    assert ops.full([FOLD_ELEMENTS], 1, "f4").data is not None
    assert ops.full([FOLD_ELEMENTS + 1], 1, "f4").data is None
    row = constant(np.ones(FOLD_ELEMENTS, "f4"))
    assert ops.broadcast_to(row, [FOLD_GROWTH, FOLD_ELEMENTS]).data is not None
    grown = ops.broadcast_to(row, [FOLD_GROWTH + 1, FOLD_ELEMENTS])
    assert grown.data is None
    assert Graph([], [grown]).evaluate([])[0].sum() == grown.size


@pytest.mark.parametrize(
    "function",
    [
        lambda x: -x,
        lambda x: ops.transpose(x, [1, 0]) * 2,
        lambda x: ops.reshape(x, [-1]),
        lambda x: ops.clip(x, 1, 2),
        lambda x: ops.softmax(x, 0, 2),
        lambda x: ops.lrn(x, 1, before=1, after=1, alpha=1, beta=1, bias=1),
        lambda x: ops.pad(x, [(1, 0), (0, -1)]),
    ],
)
def test_folding_never_changes_a_shared_constant(function):
    array = np.arange(6.0).reshape(2, 3)
    x = constant(array)
    y = function(x)
    assert_identical(array, np.arange(6.0).reshape(2, 3))
    assert array.flags.writeable and not x.data.flags.writeable and not y.data.flags.writeable


def test_arithmetic_on_shapes_stays_symbolic():
    scope = Scope()
    n = scope.symbol("n", 5)
    sizes = ops.concat([constant([n, 3]) * 2 + 1, constant([4])], 0)
    assert same(tuple(ops.dims(sizes)), (2 * n + 1, 7, 4))
    assert not scope.guards


def test_a_symbolic_shape_is_never_folded_at_its_example():
    n = Scope().symbol("n", 5)
    assert ops.iota(n).data is None and ops.full([n], 1, "f4").data is None
    assert ops.sqrt(ops.as_value(n, "f4")).data is None


def test_only_exact_identities_are_dropped():
    x, i = placeholder("f4", [2]), placeholder("i4", [2])
    assert x * 1 is x and x - 0 is x and i + 0 is i
    assert x + 0 is not x  # it turns -0 into 0
    assert x - -0.0 is not x  # so does this
    assert (x * np.ones((1, 1), "f4")).shape == (1, 2)

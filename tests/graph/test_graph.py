"""Ordering, rewriting, running, verifying and printing whole graphs."""

import sys

import numpy as np
import pytest

from ferrule import ops
from ferrule.graph import Graph, Scope, constant, origin, placeholder


def names(graph):
    return [node.op.name for node in graph.nodes]


def test_nodes_are_live_distinct_and_follow_their_producers():
    x = placeholder("f4", [2])
    shared = ops.exp(x)
    ops.log(shared)
    graph = Graph([x], [ops.sqrt(shared) + shared * shared, shared])
    assert names(graph) == ["exp", "sqrt", "mul", "add"]
    assert graph.readers[shared] == [*graph.nodes[1:3], None]


def test_a_graph_may_be_deeper_than_the_stack():
    y = x = placeholder("i4", [1])
    depth = 2 * sys.getrecursionlimit()
    for _ in range(depth):
        y = y + 1
    assert Graph([x], [y]).evaluate([np.int32([0])]) == [depth]


def test_an_output_may_be_an_input_a_constant_or_repeated():
    x = placeholder("i4", [])
    y = -x
    assert Graph([x], [x, constant(7), y, y, -y]).evaluate([np.int32(2)]) == [2, 7, -2, -2, 2]


def test_a_rewrite_keeps_sources_folds_and_leaves_the_old_graph_alone():
    x = placeholder("f4", [1])
    with origin("first"):
        y = ops.exp(x)
    with origin("second"):
        graph = Graph([x], [ops.sqrt(y)])

    def exp_becomes(replacement):
        return graph.rewrite(lambda n, xs: replacement(*xs) if n.op.name == "exp" else None)

    negated = exp_becomes(lambda x: -x)
    assert names(negated) == ["neg", "sqrt"] and names(graph) == ["exp", "sqrt"]
    assert [node.sources for node in negated.nodes] == [("first",), ("second",)]
    assert exp_becomes(lambda x: constant([9], "f4")).outputs[0].data == 3


def test_the_verifier_finds_an_undeclared_input():
    x, stray = placeholder("f4", [2]), placeholder("f4", [2], "stray")
    Graph([x, stray], [x + stray]).verify()
    with pytest.raises(AssertionError, match=r"stray.*not an input"):
        Graph([x], [x + stray]).verify()


@pytest.mark.parametrize(("field", "wrong"), [("shape", (3,)), ("dtype", np.dtype("f8"))])
def test_the_verifier_finds_a_wrong_type(field, wrong):
    x = placeholder("f4", [2])
    y = ops.exp(x)
    setattr(y, field, wrong)
    with pytest.raises(AssertionError):
        Graph([x], [y]).verify()


def test_printing_shows_types_attributes_and_small_constants():
    scope = Scope()
    x = placeholder("f4", [scope.symbol("n", 2), 5], "a\nb")
    graph = Graph([x], [ops.softmax(x * 2 + np.zeros((1, 5), "f4"), beta=3), x])
    guards = set(scope.guards)
    assert str(graph).splitlines() == [
        "%0: float32[n,5] = input 'a\\nb'",
        "%1: float32[n,5] = mul(%0, [2.0])",
        "%2: float32[n,5] = add(%1, float32[1,5])",
        "%3: float32[n,5] = softmax(%2, axis=1, beta=3.0, log=False)",
        "return %3, %0",
    ]
    assert scope.guards == guards

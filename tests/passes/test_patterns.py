"""The patterns in which rewrite rules are stated."""

import numpy as np

from ferrule import ops
from ferrule.graph import constant, placeholder
from ferrule.ops.views import Transpose
from ferrule.passes.patterns import AnyValue, Number, call, first_of, rule

X, Y = AnyValue("x"), AnyValue("y")
a, b = (placeholder(np.float32, (2, 3)) for _ in range(2))


def rewritten(step, value):
    return step(value.node, value.operands)


def test_nested_calls_bind_their_tensors():
    pattern = 1 / call("sqrt", X)
    assert pattern.match(1 / ops.sqrt(a))["x"] is a
    assert not any(map(pattern.match, [2 / ops.sqrt(a), 1 / ops.exp(a), b / ops.sqrt(a), a]))


def test_only_commutative_functions_match_in_either_order():
    assert (Number("n") * X).match(a * 3)["n"] == 3
    assert (X / Number("n")).match(a / 3)["n"] == 3
    assert (X / Number("n")).match(3 / a) is None


def test_a_number_is_a_constant_of_one_element():
    assert (X * Number("n")).match(a * constant([1, 2, 3], np.float32)) is None
    assert (X * Number("n")).match(a * b) is None


def test_a_repeated_name_stands_for_one_tensor():
    pattern = X / call("exp", X)
    assert pattern.match(a / ops.exp(a))["x"] is a
    assert pattern.match(a / ops.exp(b)) is None
    assert (X * call("sub", X, Y)).match((b - a) * b)["y"] is a


def test_a_class_matches_any_of_its_primitives():
    found = call(Transpose, X, name="turn").match(ops.transpose(a, [1, 0]))
    assert found["turn"] == Transpose((1, 0))


def test_a_rule_gets_what_it_asks_for():
    @rule(call("exp", X), X / Y)
    def describe(op, x, y=None):
        return op.name, x, y

    assert rewritten(describe, ops.exp(a)) == ("exp", a, None)
    assert rewritten(describe, a / b) == ("div", a, b)
    assert rewritten(describe, a + b) is None


def test_the_first_rule_that_does_not_decline_wins():
    steps = [rule(X / Y)(function) for function in (lambda: None, lambda y: y, lambda x: x)]
    assert rewritten(first_of(*steps), a / b) is b

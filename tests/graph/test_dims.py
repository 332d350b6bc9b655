"""Symbolic dimensions behave as integers do, at every size that passes the guards."""

import itertools
import json
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule.graph import Scope, Sym, ceil_div, hint, same
from ferrule.graph.dims import formula_of
from ferrule.graph.formulas import evaluate, holds

OPERATORS = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod),
    *(min, max, ceil_div),
    lambda a, b: abs(a - b),
    lambda a, b: a if a == b else -b,
    lambda a, b: a if a <= b else b + 1,
    lambda a, b: a if b else 7,
]
expressions = st.recursive(
    st.sampled_from("ab") | st.integers(-4, 9),
    lambda parts: st.tuples(st.sampled_from(OPERATORS), parts, parts),
    max_leaves=8,
)


def value_of(expression, sizes):
    if isinstance(expression, tuple):
        function, a, b = expression
        return function(value_of(a, sizes), value_of(b, sizes))
    return sizes.get(expression, expression)


class Unsigned(int):
    """An integer that fails where machine code, which divides unsigned, would go wrong."""

    def __add__(self, other):
        return Unsigned(int(self) + int(other))

    def __mul__(self, other):
        return Unsigned(int(self) * int(other))

    def __floordiv__(self, other):
        assert self >= 0 and other > 0
        return Unsigned(int(self) // int(other))

    def __rfloordiv__(self, other):
        return Unsigned(other) // self

    __radd__, __rmul__ = __add__, __mul__


@settings(max_examples=500)
@given(expressions, st.integers(0, 12), st.integers(0, 12))
def test_arithmetic_agrees_with_integers_wherever_the_guards_hold(expression, a, b):
    scope = Scope()
    symbols = {"a": scope.symbol("a", a), "b": scope.symbol("b", b)}
    try:
        expected = value_of(expression, scope.examples)
    except ZeroDivisionError:
        with pytest.raises(ZeroDivisionError):
            value_of(expression, symbols)
        return
    dim = value_of(expression, symbols)
    assert hint(dim) == expected
    assert all(holds(guard, scope.examples) for guard in scope.guards)
    stored = json.loads(json.dumps(formula_of(dim)))
    for pair in itertools.product([0, 1, 2, 3, 5, 8, 13], repeat=2):
        sizes = dict(zip("ab", pair, strict=True))
        if all(holds(guard, sizes) for guard in scope.guards):
            unsigned = {name: Unsigned(size) for name, size in sizes.items()}
            assert evaluate(stored, unsigned) == value_of(expression, sizes)


def test_common_shape_arithmetic_simplifies_without_guards():
    scope = Scope()
    n, m = scope.symbol("n", 6), scope.symbol("m", 4)
    assert same((n + 1) * (n - 1), n * n - 1)
    assert same((n * 12 + 5) // 4, 3 * n + 1)
    assert same(n * m, m * n) and not same(n, m + 2)
    assert same(n - n, 0) and not isinstance(n - n, Sym)
    assert hint(n * m) == 24
    assert not scope.guards


def test_a_comparison_guards_only_its_answer():
    scope = Scope()
    assert scope.symbol("n", 6) > 3
    assert [n for n in range(8) if all(holds(g, {"n": n}) for g in scope.guards)] == [4, 5, 6, 7]


def test_use_as_an_index_fixes_the_size():
    scope = Scope()
    assert len(range(scope.symbol("n", 6))) == 6
    assert [n for n in range(8) if all(holds(g, {"n": n}) for g in scope.guards)] == [6]


def test_text_reads_as_a_formula():
    n = Scope().symbol("n", 6)
    assert [str(n), str(2 * n - 1), str((n + 1) // 2)] == ["n", "2*n-1", "((n+1)//(2))"]

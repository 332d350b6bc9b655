"""Simplifying a guard, or dropping it, never changes which sizes pass."""

from hypothesis import given
from hypothesis import strategies as st

from ferrule.convert.conditions import needed_guards
from ferrule.graph import Scope
from ferrule.graph.formulas import holds

STEPS = [
    lambda x, n, h, w: x + n - 3,
    lambda x, n, h, w: x * n,
    lambda x, n, h, w: x // n,
    lambda x, n, h, w: x - h,
    lambda x, n, h, w: x + h // n,
    lambda x, n, h, w: x * w,
]
FORMULAS = st.lists(st.tuples(st.sampled_from(STEPS), st.integers(1, 5)), max_size=4)


@given(st.lists(st.tuples(FORMULAS, st.booleans()), min_size=1, max_size=3), st.integers(1, 20))
def test_the_same_sizes_pass(tests, example):
    scope = Scope()
    h, w = scope.symbol("h", example), scope.symbol("w", 3)
    for steps, is_equation in tests:
        x = h
        for step, n in steps:
            x = step(x, n, h, w)
        bool(x if is_equation else x < 0)
    before = set(scope.guards)
    after = needed_guards(before, scope, {"h"})
    for sizes in ({"h": h, "w": w} for h in range(1, 130) for w in range(3)):
        assert all(holds(g, sizes) for g in before) == all(holds(g, sizes) for g in after)

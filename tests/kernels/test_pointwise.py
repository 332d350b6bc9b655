"""Elementwise functions, casts, tables and checks."""

import math

import numpy as np
import pytest

from ferrule import ops
from ferrule.ops.elementwise import FUNCTIONS, elementwise
from tests.codegen.harness import assert_identical, every_target
from tests.kernels.harness import EVERY_TYPE, extreme, judge, native, run, seeded

UNARY = (
    "neg abs floor ceil round round_away sqrt rsqrt exp expm1 log log1p tanh sigmoid erf sin cos"
)
ARITY = dict.fromkeys([*UNARY.split(), "leading_zeros"], 1) | {"rescale": 3}
APPROXIMATE = {*UNARY.split()[7:], "pow", "atan2"}


def applied(t, name):
    dtypes = [dtype for dtype in EVERY_TYPE if np.dtype(dtype).kind in FUNCTIONS[name].kinds]
    dtype, shape = "i4" if name in ("high_mul", "rescale") else t.pick(dtypes), t.shape()
    others = [t.operand(dtype, shape, extreme) for _ in range(ARITY.get(name, 2) - 1)]
    if name in APPROXIMATE and np.dtype(dtype).kind == "f":
        t.allow(dtype, 1 if dtype == "f2" else 8)
    return [t.placed(elementwise(name, *t.shuffled([t.tensor(dtype, shape, extreme), *others])))]


@pytest.mark.parametrize("name", FUNCTIONS)
@seeded(5)
def test_function(name, seed):
    judge(lambda t: applied(t, name), seed)


@native(60)
def test_cast(t):
    y = ops.cast(t.tensor(t.pick(EVERY_TYPE), t.shape(), extreme), t.pick(EVERY_TYPE))
    return [t.placed(ops.cast(y, t.pick(EVERY_TYPE)) if t.chance(0.3) else y)]


@native(20)
def test_where(t):
    dtype, shape = t.pick(EVERY_TYPE), t.shape()
    a, b = t.tensor(dtype, shape, extreme), t.operand(dtype, shape, extreme)
    return t.finish(ops.where(~t.operand("?", shape), *t.shuffled([a, b])))


@native(15)
def test_table(t):
    x, dtype = t.tensor(t.pick(["i1", "u1"]), t.shape(), extreme), t.pick(EVERY_TYPE)
    return t.finish(ops.tabulate(x, lambda v: ops.cast(ops.sin(ops.cast(v, "f4")) * 99, dtype)))


@native(25)
def test_check(t):
    """Lanes past the end of a row hold anything, and must not fail the run."""

    def nearly_all(rng, dtype, shape):
        return rng.random(shape) > 0.7 / max(math.prod(shape), 1)

    x = t.tensor(t.pick(EVERY_TYPE), t.shape())
    return [ops.check(t.epilogue(x), t.input("?", x.shape, nearly_all), "it is wrong")]


@every_target
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_rsqrt_in_lanes_and_tail(dtype, target):
    x, expected = [0.0, -0.0, -1, math.inf, 4], [math.inf, -math.inf, math.nan, 0, 0.5]
    y = run(ops.rsqrt, np.array(x * 9, dtype), target=target)
    assert_identical(y, np.array(expected * 9, dtype))


def test_booleans_are_strictly_zero_or_one():
    y = run(lambda x: ~ops.cast(x, bool), np.float32([0, -0.0, 0.5, 256, math.nan]))
    assert y.view(np.uint8).tolist() == [1, 1, 0, 0, 0]

"""Elementwise functions, casts, tables and checks."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from ferrule import ops
from ferrule.graph import DType, Value
from ferrule.ops.elementwise import FUNCTIONS, elementwise
from ferrule.testing.runner import CASES, Case, case
from ferrule.testing.trial import Trial
from ferrule.testing.values import (
    EVERY_TYPE,
    extreme,
)

UNARY = (
    "neg abs floor ceil round round_away sqrt rsqrt exp expm1 log log1p tanh sigmoid erf sin cos"
)
ARITY = dict.fromkeys([*UNARY.split(), "leading_zeros"], 1) | {"rescale": 3}
APPROXIMATE = {*UNARY.split()[7:], "pow", "atan2"}


def applied(name: str, t: Trial) -> list[Value]:
    dtypes = [dtype for dtype in EVERY_TYPE if np.dtype(dtype).kind in FUNCTIONS[name].kinds]
    dtype, shape = "i4" if name in ("high_mul", "rescale") else t.pick(dtypes), t.shape()
    others = [t.operand(dtype, shape, extreme) for _ in range(ARITY.get(name, 2) - 1)]
    if name in APPROXIMATE and np.dtype(dtype).kind == "f":
        t.allow(dtype, 1 if dtype == "f2" else 8)
    return [t.placed(elementwise(name, *t.shuffled([t.tensor(dtype, shape, extreme), *others])))]


CASES.extend(Case(name, partial(applied, name), 5) for name in FUNCTIONS)


@case(60)
def cast(t: Trial) -> list[Value]:
    y = ops.cast(t.tensor(t.pick(EVERY_TYPE), t.shape(), extreme), t.pick(EVERY_TYPE))
    return [t.placed(ops.cast(y, t.pick(EVERY_TYPE)) if t.chance(0.3) else y)]


@case(20)
def where(t: Trial) -> list[Value]:
    dtype, shape = t.pick(EVERY_TYPE), t.shape()
    a, b = t.tensor(dtype, shape, extreme), t.operand(dtype, shape, extreme)
    return t.finish(ops.where(~t.operand("?", shape), *t.shuffled([a, b])))


@case(15)
def table(t: Trial) -> list[Value]:
    x, dtype = t.tensor(t.pick(["i1", "u1"]), t.shape(), extreme), t.pick(EVERY_TYPE)
    return t.finish(ops.tabulate(x, lambda v: ops.cast(ops.sin(ops.cast(v, "f4")) * 99, dtype)))


@case(25)
def check(t: Trial) -> list[Value]:
    """Lanes past the end of a row hold anything, and must not fail the run."""

    def nearly_all(rng: Generator, dtype: DType, shape: tuple[int, ...]) -> Any:
        return rng.random(shape) > 0.7 / max(math.prod(shape), 1)

    x = t.tensor(t.pick(EVERY_TYPE), t.shape())
    return [ops.check(t.epilogue(x), t.input("?", x.shape, nearly_all), "it is wrong")]

"""Running sums, sorting, scatter, suppression, branches and loops."""

from typing import Any

import numpy as np
from numpy.random import Generator

from ferrule import ops
from ferrule.graph import DType, Value, apply
from ferrule.ops.ordering import Shortlist
from ferrule.testing.runner import case
from ferrule.testing.trial import Trial
from ferrule.testing.values import EVERY_TYPE, FEW, FLOATS, NUMBERS, extreme, small, whole

RANKS = (1, 2, 2, 3)


@case(15)
def accumulate(t: Trial) -> list[Value]:
    dtype, function = t.pick(NUMBERS), t.pick(["add", "mul"])
    x = t.tensor(dtype, t.shape(RANKS), whole(-1, 1) if dtype in FLOATS else extreme)
    return t.finish(ops.accumulate(function, x, t.pick(range(x.rank))))


@case(20)
def sort(t: Trial) -> list[Value]:
    x = t.tensor(t.pick(EVERY_TYPE), t.shape(RANKS), t.pick([small, extreme]))
    axis = t.pick(range(x.rank))
    count = t.pick([None, x.shape[axis] // 2, x.shape[axis] // 9])
    return t.finish(ops.argsort(x, axis, t.chance(0.5), count))


@case(15)
def select_few(t: Trial) -> list[Value]:
    x = t.tensor(t.pick(NUMBERS), [t.size(FEW), t.pick([64, 97, 700])], t.pick([small, extreme]))
    return t.finish(ops.argsort(x, -1, t.chance(0.5), t.pick([1, 5, 17, 64])))


@case(10)
def shortlist(t: Trial) -> list[Value]:
    x = t.tensor(t.pick(FLOATS), [t.size(FEW), t.pick([9, 200])], t.pick([small, extreme]))
    return t.finish(apply(Shortlist(t.pick([1, x.shape[1]])), x, t.input(x.dtype, [], small)))


@case(20)
def scatter(t: Trial) -> list[Value]:
    function, row = t.pick([None, None, "add", "max", "min"]), t.shape((0, 1, 2))
    x = t.tensor(t.pick(NUMBERS), [7, *row])
    indices = t.tensor(t.pick(["i4", "i8"]), [t.size()], whole(*t.pick([(0, 6)] * 3 + [(-1, 7)])))
    return [
        t.epilogue(ops.scatter(x, indices, t.operand(x.dtype, [*indices.shape, *row]), function))
    ]


@case(10)
def suppress(t: Trial) -> list[Value]:
    def corners(rng: Generator, dtype: DType, shape: tuple[int, ...]) -> Any:
        return rng.integers(0, 5, shape) + np.array([0, 0, 3, 3])

    shape = [t.size(FEW), t.size()]
    boxes, allowed = t.input("f4", [*shape, 4], corners), t.tensor("?", shape)
    return t.finish(ops.suppress(boxes, allowed, t.pick([0, 0.25, 0.5]), t.pick([0, 2, 99])))


@case(10)
def branch(t: Trial) -> list[Value]:
    x = t.tensor(t.pick(NUMBERS), t.shape())
    y = t.epilogue(x)
    results = ops.cond(t.input("?", []), lambda: [t.epilogue(y), x], lambda: [y, t.epilogue(-x)])
    return [t.placed(result) for result in results]


@case(10)
def loop(t: Trial) -> list[Value]:
    dtype, shape = t.pick(["f4", "i2", "i8"]), t.shape()
    states = [t.input("i4", [], whole(0, 4)), t.tensor(dtype, shape), t.tensor(dtype, shape)]
    step = t.operand(dtype, shape)
    results = ops.while_loop(lambda s: s[0] > 0, lambda s: [s[0] - 1, s[2] + step, s[1]], states)
    return [t.placed(result) for result in results]

"""Reductions, softmax, the norms and local response normalization."""

from typing import Any

import numpy as np
from numpy.random import Generator

from ferrule import ops
from ferrule.graph import DType, Value
from ferrule.testing.runner import case
from ferrule.testing.trial import Trial
from ferrule.testing.values import EVERY_TYPE, FLOATS, NUMBERS, between, extreme, whole

RANKS = (1, 2, 2, 3, 3, 4)


def some_axes(t: Trial, x: Value) -> list[int]:
    return t.shuffled(range(x.rank))[: t.pick([1, 1, 2, 4])]


def signs(rng: Generator, dtype: DType, shape: tuple[int, ...]) -> Any:
    return rng.choice([-1, 1], shape)


@case(70)
def reduce(t: Trial) -> list[Value]:
    function, shape = t.pick(["add", "add", "mul", "max", "min"]), t.shape(RANKS)
    dtype = t.pick(NUMBERS if function in ("add", "mul") else EVERY_TYPE)
    exact = {"add": whole(-3, 3), "mul": signs} if np.dtype(dtype).kind == "f" else {}
    x = t.tensor(dtype, shape, exact.get(function, t.pick([extreme, whole(1, 99)])))
    x = x if function == "mul" else t.epilogue(x)
    return t.finish(ops.reduce(function, x, some_axes(t, x), t.chance(0.5)))


@case(40)
def reduce_in_rounds(t: Trial) -> list[Value]:
    values = [t.tensor(t.pick(["f8", "i1", "i4", "i8"]), t.shape(RANKS))]
    axes = some_axes(t, values[0])
    for _ in range(t.pick([2, 3])):
        axes = some_axes(t, values[0]) if t.chance(0.2) else axes
        function = t.pick(["add"] if values[0].dtype.kind == "f" else ["add", "max", "min"])
        total = ops.reduce(function, t.pick(values), axes, True)
        values.append(t.epilogue(t.pick(values) - t.epilogue(total)))
    return t.finish(ops.reduce("add", values[-1], axes) if t.chance(0.3) else values[-1])


@case(15)
def arg_reduce(t: Trial) -> list[Value]:
    x = t.tensor(t.pick(NUMBERS), t.shape(RANKS, empty=0), extreme)
    function, axis = t.pick(["max", "min"]), t.pick(range(x.rank))
    return t.finish(ops.arg_reduce(function, x, axis, t.chance(0.5), t.chance(0.5)))


def normalized(t: Trial, log: bool) -> list[Value]:
    """Inputs from so narrow that all results are nearly equal, to so wide that most underflow."""
    dtype, reach = t.pick(FLOATS), t.pick([0.01, 1, 5, 1000])
    x = t.tensor(dtype, t.shape(RANKS), between(-reach, reach))
    beta = t.pick([1, 1, 0.125, 2, -1, 0.3, 0])
    # Rounding a shifted logit z changes its exp by |z| roundings, and |z| < 104 unless that is 0.
    roundings = 8 if log else 8 + min(2 * reach * abs(beta), 750 if dtype == "f8" else 104)
    t.allow(dtype, 1 if dtype == "f2" else roundings, absolute=log)
    return [t.placed((ops.log_softmax if log else ops.softmax)(x, t.pick(range(x.rank)), beta))]


@case(30)
def softmax(t: Trial) -> list[Value]:
    return normalized(t, log=False)


@case(20)
def log_softmax(t: Trial) -> list[Value]:
    return normalized(t, log=True)


@case(10)
def softmax_of_long_rows(t: Trial) -> list[Value]:
    x = t.tensor("f4", [t.size([1, 3, 9]), t.size([1024, 1030, 20_011], empty=0)], between(-2, 2))
    t.allow("f4", 12)
    return [t.placed(t.pick([ops.softmax, ops.log_softmax])(x))]


@case(15)
def layer_normalization(t: Trial) -> list[Value]:
    x = t.tensor(t.pick(["f4", "f8"]), t.shape(RANKS, empty=0), between(-1, 3))
    axes = some_axes(t, x)
    centered = x - ops.mean(x, axes, True)
    t.allow(x.dtype, 8, absolute=16)
    return t.finish(centered * ops.rsqrt(ops.mean(centered * centered, axes, True) + 0.1))


@case(35)
def lrn(t: Trial) -> list[Value]:
    x = t.tensor(t.pick(FLOATS), t.shape(RANKS), between(-9, 9))
    before, after = t.pick([0, 1, 2, 5, 40]), t.pick([0, 1, 2, 5, 40])
    alpha, beta, bias = t.pick([1e-4, 1]), t.pick([0.5, 0.75, 1, 0.6, 2]), t.pick([1, 2])
    t.allow(x.dtype, 1 if x.dtype == np.float16 else 16)
    axis = t.pick([-1, t.pick(range(x.rank))])
    return [
        t.placed(ops.lrn(x, axis, before=before, after=after, alpha=alpha, beta=beta, bias=bias))
    ]

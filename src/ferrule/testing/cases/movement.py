"""Views, concats, pads, gathers, resampling and scans."""

from typing import Any

import numpy as np
from numpy.random import Generator

from ferrule import ops
from ferrule.graph import DType, Value, hint
from ferrule.testing.runner import case
from ferrule.testing.trial import Trial
from ferrule.testing.values import AWKWARD, EVERY_TYPE, FEW, FLOATS, extreme, whole

RANKS = (1, 2, 2, 3, 3, 4)


@case(40)
def views(t: Trial) -> list[Value]:
    x = t.tensor(t.pick(EVERY_TYPE), t.shape(), extreme)
    return [t.placed(t.placed(x)), t.placed(x)]


@case(30)
def concat(t: Trial) -> list[Value]:
    dtype, shape = t.pick(EVERY_TYPE), t.shape(RANKS)
    axis = t.pick(range(len(shape)))

    def part() -> Value:
        dims = [t.size(FEW, empty=0.1) if i == axis else dim for i, dim in enumerate(shape)]
        return t.epilogue(t.tensor(dtype, dims))

    parts = [part() for _ in range(3)]
    first, second = (ops.concat([t.pick(parts) for _ in range(n)], axis) for n in (3, 2))
    return [*t.finish(first), *[t.placed(second)] * t.chance(0.5)]


@case(30)
def pad(t: Trial) -> list[Value]:
    x = t.epilogue(t.tensor(t.pick(EVERY_TYPE), t.shape(RANKS, empty=0)))
    pads = [(t.pick([0, 1, 3, -1]), t.size([0, 1, 2, 9])) for _ in x.shape]
    return t.finish(ops.pad(x, pads, t.operand(x.dtype, [])))


@case(10)
def pad_with_the_border(t: Trial) -> list[Value]:
    x = t.tensor(t.pick(EVERY_TYPE), t.shape(RANKS, empty=0), extreme)
    pads = [(t.pick([0, 1, 3]), t.pick([0, 2, 9])) for _ in x.shape]
    return [ops.pad_border(x, pads, t.pick(["edge", "reflect", "symmetric", "wrap"]))]


@case(45)
def gather(t: Trial) -> list[Value]:
    x = t.tensor(t.pick(EVERY_TYPE), t.shape(RANKS), extreme)
    axis, spoiled = t.pick(range(x.rank)), t.chance(0.3)

    def places(rng: Generator, dtype: DType, shape: tuple[int, ...]) -> Any:
        size = hint(x.shape[axis])
        indices = np.asarray(rng.integers(-size if dtype.kind == "i" else 0, size or 1, shape))
        if spoiled and indices.size:
            indices.flat[rng.integers(indices.size)] = rng.choice([size, -size - 1, 2**31 - 1])
        return indices

    shape = t.pick([[], [t.size()], [t.size(FEW), 2]])
    indices = t.input(t.pick(["i4", "i8", "i8", "u4"]), shape, places)
    return [t.epilogue(ops.gather(x, indices, axis))]


@case(10)
def gather_elements(t: Trial) -> list[Value]:
    shape = t.shape(RANKS, empty=0)
    axis = t.pick(range(len(shape)))
    x = t.tensor(t.pick(EVERY_TYPE), [5 if i == axis else dim for i, dim in enumerate(shape)])
    return [ops.gather_elements(x, t.input("i8", shape, whole(-5, t.pick([4, 4, 5]))), axis)]


@case(30)
def resample(t: Trial) -> list[Value]:
    x = t.tensor(t.pick([*FLOATS, "i4"]), t.shape(RANKS, empty=0))
    make, shape = t.pick([t.constant, t.tensor]), [t.pick(AWKWARD), t.pick([1, 2, 4, 7])]
    indices, weights = make(t.pick(["i4", "i8"]), shape, whole(-2, 9)), make(x.dtype, shape)
    return t.finish(ops.resample(x, t.pick(range(x.rank)), indices, weights))


@case(8)
def ranges_and_sizes(t: Trial) -> list[Value]:
    count = t.size()
    return t.finish(ops.iota(count) * 3 + count)


@case(20)
def scan(t: Trial) -> list[Value]:
    dtype, steps, batch, width = t.pick(["f4", "i4"]), t.size(FEW), t.size(FEW), t.pick(AWKWARD)
    weights, bias = t.constant(dtype, [width, width]), t.tensor(dtype, [width])
    swaps = t.chance(0.5)

    def step(states: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        new = ops.clip(ops.matmul(states[0], weights) + entries[0] + bias - states[1], -9, 9)
        return [states[1], new] if swaps else [new, states[0]], [t.placed(new), states[1]]

    states = [t.tensor(dtype, [batch, width]) for _ in range(2)]
    last, stacked = ops.scan(step, states, [t.tensor(dtype, [steps, batch, width])])
    return [t.placed(y) for y in t.shuffled([*last, *stacked])[: t.pick([1, 4])]]

"""Judging compiled graphs against the reference kernels.

A case is a function that takes a `Trial`, makes its random choices through it, and returns the
graph's outputs. It is called again with the same choices and other sizes for its symbols, and the
code compiled the first time must give that graph's answer too, whenever its guards hold.

Numbers are small and whole unless a case says otherwise. Sums and products of those are exact in
any order, so most cases need no tolerance. `FERRULE_TEST_EFFORT=100` runs 100 times the examples.
"""

import os
import random
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

from ferrule import ops
from ferrule.codegen import Target
from ferrule.compiler import compile_graph
from ferrule.errors import FerruleError
from ferrule.graph import Graph, Scope, constant, hint, placeholder
from ferrule.graph.dims import holds
from tests.codegen.harness import TARGETS, fenced

FLOATS = ["f4", "f4", "f4", "f2", "f8"]
INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
NUMBERS = FLOATS * 2 + INTEGERS
EVERY_TYPE = [*NUMBERS, "?"]

FEW = (1, 1, 2, 3, 4, 5)
AWKWARD = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 70, 129)


def small(rng, dtype, shape):
    return rng.integers(-3 if dtype.kind in "if" else 0, 2 if dtype.kind == "b" else 4, shape)


def between(low, high):
    return lambda rng, dtype, shape: rng.uniform(low, high, shape)


def whole(low, high):
    return lambda rng, dtype, shape: rng.integers(low, high + 1, shape)


def extreme(rng, dtype, shape):
    """Numbers from all over the type's range, many of them at its ends."""
    if dtype.kind == "b":
        return small(rng, dtype, shape)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        ends = [0, 0.5, 1, 1.5, 2, 2.5, info.max, info.tiny, info.tiny / 8, np.inf, np.nan]
        sizes = rng.choice(ends, shape), rng.random(shape) * 4, np.exp(rng.normal(0, 8, shape))
        return np.choose(rng.integers(0, 3, shape), sizes) * rng.choice([-1, 1], shape)
    info = np.iinfo(dtype)
    ends = np.array([info.min, info.min + 1, info.max - 1, info.max], dtype)
    anything = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    near_zero = np.asarray(rng.integers(-3, info.bits + 3, shape)).astype(dtype)
    return np.choose(rng.integers(0, 3, shape), [rng.choice(ends, shape), anything, near_zero])


class Trial:
    def __init__(self, seed, variant=0):
        self.seed, self.variant = seed, variant
        self._choices, self._sizes = random.Random(seed), random.Random(f"{seed} {variant}")
        self.target, self._symbolic = self.pick(TARGETS), self.chance(0.4)
        self.scope, self.inputs, self.arrays = Scope(), [], []
        self.rtol = self.atol = 0

    def pick(self, options):
        return self._choices.choice(list(options))

    def chance(self, probability):
        return self._choices.random() < probability

    def shuffled(self, items):
        return self._choices.sample(list(items), len(items))

    def size(self, options=AWKWARD, *, empty=0.03):
        """A dimension, which may be a symbol."""
        symbolic = self.chance(0.6) and self._symbolic
        source = self._sizes if symbolic else self._choices
        size = 0 if source.random() < empty else source.choice(options)
        if not symbolic:
            return size
        symbol = self.scope.symbol(f"n{len(self.scope.examples)}", size)
        self.input("u1", [symbol])  # whatever else happens, the compiled code can learn its value
        return symbol

    def shape(self, ranks=(0, 1, 2, 2, 3, 3, 4), **options):
        """A few short axes and one or two longer ones, most often at the end."""
        rank = self.pick(ranks)
        long = {self.pick(range(rank)), self.pick([rank - 1, rank - 1, -1])} if rank else ()
        return [self.size(AWKWARD if axis in long else FEW, **options) for axis in range(rank)]

    def array(self, dtype, shape, values=small, variant=0):
        rng = np.random.default_rng([self._choices.getrandbits(32), variant])
        return np.asarray(values(rng, np.dtype(dtype), tuple(map(hint, shape)))).astype(dtype)

    def constant(self, dtype, shape, values=small):
        return constant(self.array(dtype, shape, values))

    def input(self, dtype, shape, values=small):
        self.inputs.append(placeholder(dtype, shape, f"x{len(self.inputs)}"))
        self.arrays.append(self.array(dtype, shape, values, self.variant))
        return self.inputs[-1]

    def tensor(self, dtype, shape, values=small):
        """A run-time operand: an input, or a view or copy of one."""
        kind = self.pick(
            ["input"] * 6 + ["transpose", "slice", "slice", "broadcast", "flat", "copy"]
        )
        if kind == "input" or not shape:
            return self.input(dtype, shape, values)
        axis, shape = self.pick(range(len(shape))), list(shape)
        before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
        if kind == "transpose":
            perm = self.shuffled(range(len(shape)))
            x = self.tensor(dtype, [shape[i] for i in perm], values)
            return ops.transpose(x, np.argsort(perm).tolist())
        if kind == "slice":
            step, margin = self.pick([1, 1, 2, -1, -3]), self.pick([0, 1, 3])
            x = self.tensor(dtype, [*before, size * abs(step) + margin, *after], values)
            return ops.slice_axis(
                ops.narrow(x, axis, margin, size * abs(step)), axis, None, None, step
            )
        if kind == "broadcast":
            return ops.broadcast_to(self.tensor(dtype, [*before, 1, *after], values), shape)
        if kind == "flat" and after:
            return ops.reshape(
                self.tensor(dtype, [*before, size * after[0], *after[1:]], values), shape
            )
        x = self.tensor(dtype, shape, values)
        return ops.maximum(x, x)

    def operand(self, dtype, shape, values=small):
        """Something that broadcasts to `shape`: a scalar, a constant or a run-time operand."""
        kept = self.pick([0, 0.5, 1, 1])
        shape = [dim if self.chance(kept) else 1 for dim in shape]
        if self.chance(0.4):
            return self.constant(dtype, [d if isinstance(d, int) else 1 for d in shape], values)
        return self.tensor(dtype, shape, values)

    def epilogue(self, y):
        """A few pointwise nodes that keep whole numbers whole, and small errors small."""
        steps = [lambda y, other: y + other, lambda y, other: other - y, ops.maximum, ops.minimum]
        for _ in range(self.pick([0, 0, 1, 2, 3])):
            step = self.pick(steps[2:] if y.dtype == bool else steps)
            y = step(y, self.operand(y.dtype, y.shape))
            if self.chance(0.2):
                y = ops.where(self.operand("?", y.shape), y, self.operand(y.dtype, y.shape))
        return y

    def placed(self, y):
        """`y` on its way out: as it is, or inside or behind something that it may be written to."""
        kind = self.pick(["plain"] * 4 + ["concat", "concat", "pad", "transpose", "flat", "slice"])
        if kind == "plain" or not y.rank:
            return y
        axis = self.pick(range(y.rank))
        if kind == "concat":
            shape = [self.pick(FEW) if i == axis else dim for i, dim in enumerate(y.shape)]
            return self.placed(ops.concat(self.shuffled([y, self.tensor(y.dtype, shape)]), axis))
        if kind == "pad":
            pads = [(self.pick([0, 0, 1, 2]), self.pick([0, 0, 1, 3])) for _ in y.shape]
            return self.placed(ops.pad(y, pads, self.pick([0, 1])))
        if kind == "transpose":
            return self.placed(ops.transpose(y, self.shuffled(range(y.rank))))
        if kind == "slice":
            return self.placed(
                ops.slice_axis(y, axis, self.pick([None, 1]), None, self.pick([2, -1]))
            )
        return self.placed(ops.reshape(y, [y.size]))

    def finish(self, y):
        """The outputs of a case that ends in `y`."""
        return [self.placed(self.epilogue(y)), *[y] * self.chance(0.1)]

    def allow(self, dtype, roundings, *, absolute=0):
        """Tolerate this many roundings of each result, and of `absolute`."""
        epsilon = float(np.finfo(dtype).eps)
        self.rtol = max(self.rtol, roundings * epsilon)
        self.atol = max(
            self.atol, roundings * epsilon * absolute, float(np.finfo(dtype).tiny) * epsilon
        )


def build(case, seed, variant=0):
    trial = Trial(seed, variant)
    with np.errstate(all="ignore"):
        outputs = case(trial)
    return trial, Graph(trial.inputs, outputs)


def assert_close(actual, expected, trial):
    assert len(actual) == len(expected)
    for a, b in zip(actual, expected, strict=True):
        if b.dtype.kind == "f":
            assert a.dtype == b.dtype
            a, b = a.astype(np.float64), b.astype(np.float64)
            np.testing.assert_allclose(a, b, trial.rtol, trial.atol, strict=True)
        else:  # by bytes, because a boolean must be exactly 0 or 1
            np.testing.assert_array_equal(a, b, strict=True)
            assert a.tobytes() == b.tobytes()


def assert_runs_like(executable, graph, trial):
    at_end, at_start = ([fenced(x, side) for x in trial.arrays] for side in ("end", "start"))
    try:
        expected = graph.evaluate(trial.arrays)
    except FerruleError as error:
        for threads in (1, 2):
            with pytest.raises(FerruleError, match=str(error).rpartition(": ")[2]):
                executable.run(at_end, threads=threads)
        return
    one, two = executable.run(at_end, threads=1), executable.run(at_start, threads=2)
    assert_close(one, expected, trial)
    assert [y.tobytes() for y in one] == [y.tobytes() for y in two], "threads change the result"
    assert [x.tobytes() for x in at_end] == [x.tobytes() for x in trial.arrays], "an input changed"


def judge(case, seed, report=note):
    first, graph = build(case, seed)
    report(f"on {first.target} at {first.scope.examples}:\n{graph}")
    with patch("ferrule.compiler.entry.WORTH_SHARING", 0):  # or small steps would use one thread
        executable = compile_graph(graph, Target.named(first.target), first.scope)
    guards = set(first.scope.guards)
    for variant in range(8 if first.scope.examples else 1):
        trial, graph = build(case, seed, variant)
        if not variant or all(holds(guard, trial.scope.examples) for guard in guards):
            report(f"run at {trial.scope.examples}")
            assert_runs_like(executable, graph, trial)


def seeded(examples):
    """Draws a test's `seed`. A smaller seed is no simpler, so there is no shrinking."""
    count = max(round(examples * float(os.environ.get("FERRULE_TEST_EFFORT", "1"))), 1)
    limits = settings(max_examples=count, phases=[Phase.explicit, Phase.generate])
    return lambda test: limits(given(seed=st.integers(0, 2**32))(test))


def native(examples):
    """Turns a case into a test."""

    def decorate(case):
        def test(seed):
            judge(case, seed)

        test.__name__ = test.__qualname__ = case.__name__
        test.case = case
        return seeded(examples)(test)

    return decorate


def run(function, *arrays, target="host"):
    """Compile and run `function` of these arrays."""
    inputs = [placeholder(x.dtype, x.shape, f"x{i}") for i, x in enumerate(arrays)]
    executable = compile_graph(Graph(inputs, [function(*inputs)]), Target.named(target))
    return executable.run([fenced(x) for x in arrays])[0]

"""One example of a case: its random choices, its inputs and its tolerance.

Numbers are small and whole unless a case says otherwise. Sums and products of those are exact in
any order, so most cases need no tolerance.
"""

import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ferrule import ops
from ferrule.formats.custom import REGISTERED
from ferrule.graph import Array, Dim, Graph, Scope, Value, constant, hint, placeholder
from ferrule.graph.dims import TYPICAL_SIZE
from ferrule.testing.values import AWKWARD, FEW, Values, small

T = TypeVar("T")


class Trial:
    """Every `variant` of a seed makes the same choices, with other sizes for its symbols."""

    def __init__(self, seed: int | str, variant: int = 0) -> None:
        self.variant = variant
        self._choices, self._sizes = random.Random(seed), random.Random(f"{seed} {variant}")
        self._symbolic = self.chance(0.4)
        self.scope = Scope()
        self.inputs: list[Value] = []
        self.arrays: list[Array] = []
        self.rtol = self.atol = 0.0

    def pick(self, options: Iterable[T]) -> T:
        return self._choices.choice(list(options))

    def chance(self, probability: float) -> bool:
        return self._choices.random() < probability

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self._choices.sample(list(items), len(items))

    def size(
        self, options: Sequence[int] = AWKWARD, *, empty: float = 0.03, typical: int = TYPICAL_SIZE
    ) -> Dim:
        """A dimension, which may be a symbol."""
        symbolic = self.chance(0.6) and self._symbolic
        source = self._sizes if symbolic else self._choices
        size = 0 if source.random() < empty else source.choice(options)
        if not symbolic:
            return size
        symbol = self.scope.symbol(f"n{len(self.scope.examples)}", size, typical)
        self.input("u1", [symbol])  # whatever else happens, the compiled code can learn its value
        return symbol

    def shape(
        self, ranks: Sequence[int] = (0, 1, 2, 2, 3, 3, 4), *, empty: float = 0.03
    ) -> list[Dim]:
        """A few short axes and one or two longer ones, most often at the end."""
        rank = self.pick(ranks)
        long = {self.pick(range(rank)), self.pick([rank - 1, rank - 1, -1])} if rank else ()
        return [self.size(AWKWARD if axis in long else FEW, empty=empty) for axis in range(rank)]

    def array(
        self, dtype: DTypeLike, shape: Sequence[Dim], values: Values = small, variant: int = 0
    ) -> Array:
        rng = np.random.default_rng([self._choices.getrandbits(32), variant])
        return np.asarray(values(rng, np.dtype(dtype), tuple(map(hint, shape)))).astype(dtype)

    def constant(self, dtype: DTypeLike, shape: Sequence[Dim], values: Values = small) -> Value:
        return constant(self.array(dtype, shape, values))

    def input(self, dtype: DTypeLike, shape: Sequence[Dim], values: Values = small) -> Value:
        self.inputs.append(placeholder(dtype, shape, f"x{len(self.inputs)}"))
        self.arrays.append(self.array(dtype, shape, values, self.variant))
        return self.inputs[-1]

    def tensor(self, dtype: DTypeLike, shape: Sequence[Dim], values: Values = small) -> Value:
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

    def operand(self, dtype: DTypeLike, shape: Sequence[Dim], values: Values = small) -> Value:
        """Something that broadcasts to `shape`: a scalar, a constant or a run-time operand."""
        kept = self.pick([0, 0.5, 1, 1])
        shape = [dim if self.chance(kept) else 1 for dim in shape]
        if self.chance(0.4):
            return self.constant(dtype, [d if isinstance(d, int) else 1 for d in shape], values)
        return self.tensor(dtype, shape, values)

    def operator(self, name: str, *inputs: Value, **attributes: Any) -> Value:
        """The first result of a custom operator."""
        ops.expect(name in REGISTERED, f"no operator is registered as {name!r}")
        return REGISTERED[name](inputs, attributes)[0]

    def epilogue(self, y: Value) -> Value:
        """A few pointwise nodes that keep whole numbers whole, and small errors small."""
        steps: list[Callable[[Value, Value], Value]]
        steps = [lambda y, other: y + other, lambda y, other: other - y, ops.maximum, ops.minimum]
        for _ in range(self.pick([0, 0, 1, 2, 3])):
            step = self.pick(steps[2:] if y.dtype == bool else steps)
            y = step(y, self.operand(y.dtype, y.shape))
            if self.chance(0.2):
                y = ops.where(self.operand("?", y.shape), y, self.operand(y.dtype, y.shape))
        return y

    def placed(self, y: Value) -> Value:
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

    def finish(self, y: Value) -> list[Value]:
        """The outputs of a case that ends in `y`."""
        return [self.placed(self.epilogue(y)), *[y] * self.chance(0.1)]

    def allow(self, dtype: DTypeLike, roundings: float, *, absolute: float = 0) -> None:
        """Tolerate this many roundings of each result, and of `absolute`."""
        info = np.finfo(np.dtype(dtype).name)
        self.rtol = max(self.rtol, roundings * float(info.eps))
        self.atol = max(
            self.atol, roundings * float(info.eps) * absolute, float(info.smallest_subnormal)
        )


Builder = Callable[[Trial], list[Value]]  # makes its choices through the trial, and gives outputs


def build(case: Builder, seed: int | str, variant: int = 0) -> tuple[Trial, Graph]:
    trial = Trial(seed, variant)
    with np.errstate(all="ignore"):
        outputs = case(trial)
    return trial, Graph(trial.inputs, outputs)

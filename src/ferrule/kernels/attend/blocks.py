"""The arithmetic that the attention kernels share: scores, their powers, and merging blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ferrule.codegen import Index, Variable, Vec, math, maximum, minimum, select
from ferrule.graph import Value
from ferrule.kernels.kernel import Kernel
from ferrule.ops.attend import Scoring

LEAST_EXPONENT = -80  # smaller powers count as zero, which keeps denormals out of the sums


class Operands:
    def __init__(self, k: Kernel, op: Scoring, inputs: Sequence[Value]) -> None:
        self.k, self.op = k, op
        self.queries, self.keys, self.values = map(k.tensor, inputs[:3])
        scores = (*inputs[0].shape[:3], inputs[1].shape[2])
        self._bounds = [k.tensor(x).broadcast((*scores[:3], 1)) for x in inputs[3:5]]
        self.bias = k.tensor(inputs[5]).broadcast(scores) if inputs[5:] else None
        self.heads, self.depth = map(int, self.keys.shape[1::2])
        self.group, self.width = int(scores[1]) // self.heads, int(self.values.shape[3])

    def bounds(self, row: Index, token: Index) -> tuple[Vec, Vec]:
        """The first key that a query sees, and the end of those that it sees."""
        count = self.k.dim(self.keys.shape[2])
        first, end = (minimum(maximum(x.at(row, 0, token)[0], 0), count) for x in self._bounds)
        return first, end

    def score(self, product: Vec, bias: Vec | None, is_seen: Vec | bool) -> Vec:
        x, cap = product * self.op.scale, self.op.softcap
        x = math.tanh(x / cap) * cap if cap else x
        score: Vec = select(is_seen, x if bias is None else x + bias, -np.inf)
        return score


def higher(top: Vec, x: Vec) -> Vec:
    """It may skip a NaN, since that spoils the sum anyway."""
    return select(x > top, x, top)


def power(x: Vec, top: Vec) -> Vec:
    """exp(x - top), or zero if both are minus infinity."""
    x = x - select(top.equals(-np.inf), 0, top)
    return select(x < LEAST_EXPONENT, 0, math.normal_exp(x))


class Merge(NamedTuple):
    """The factors that bring the earlier sums and a block's sums to one scale."""

    earlier: Vec
    latest: Vec

    def __call__(self, earlier: Vec, latest: Vec) -> Vec:
        return earlier.fma(self.earlier, latest * self.latest)


class Running:
    """The highest score so far, and the sum of the powers relative to that."""

    def __init__(self, k: Kernel, lanes: int) -> None:
        self.top, self.total = (Variable(k.constant(x, np.float32, lanes)) for x in (-np.inf, 0))

    def add(self, top: Vec, total: Vec) -> Merge:
        highest = higher(self.top.value, top)
        merge = Merge(power(self.top.value, highest), power(top, highest))
        self.top.value, self.total.value = highest, merge(self.total.value, total)
        return merge

    def divisor(self, gives_zeros: bool) -> Vec:
        total = self.total.value
        return select(total.equals(0), 1, total) if gives_zeros else total

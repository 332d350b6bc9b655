"""Attention for many queries. A task is a panel of queries that share a head of keys and values.

Both products are transposed: scores' = keys x queries', and result' = values' x powers'. So keys
and values are read where they lie, and the softmax needs no sum across lanes.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Target, Variable, Vec, maximum, minimum, select
from ferrule.codegen.vec import transposed
from ferrule.graph import Node, Value, ceil_div, same, size_of
from ferrule.kernels.algorithms import Algorithm, selector
from ferrule.kernels.attend.blocks import Merge, Operands, Running, higher, power
from ferrule.kernels.kernel import Kernel, Tensor
from ferrule.kernels.pointwise import Epilogue
from ferrule.ops.attend import KEY_BLOCK, Attention

ROWS = 6  # of a tile. It divides `KEY_BLOCK`.
HIDDEN = -1e30  # a bias that no score makes up for


@selector(Attention)
def select_attention(node: Node, target: Target) -> Algorithm:
    """Every panel rereads its head's keys and values, so it pays to have them side by side."""
    return Algorithm(emit_attention, contiguous=node.inputs[:3], dense_pixels=node.inputs[1:3])


def emit_attention(k: Kernel, out: Epilogue, op: Attention, *inputs: Value) -> None:
    x = Operands(k, op, inputs)
    batch, _, tokens, _ = out.shape
    grid = batch, x.heads, ceil_div(tokens * x.group, k.target.panel_width)
    work = size_of(grid) * x.keys.shape[2] * (x.depth + x.width)
    for row, head, number in k.tasks(*grid, work=work):
        panel = QueryPanel(k, x, row, head, number)
        first, end = panel.load_queries()
        for block in k.range(first // KEY_BLOCK, ceil_div(end, KEY_BLOCK)):
            start = k.opaque(block) * KEY_BLOCK
            with k.when(panel.load_bias(start, count := minimum(end - start, KEY_BLOCK))):
                panel.add_block(start, count)
        panel.store(out, op.gives_zeros)


class QueryPanel:
    """Its scratch memory holds matrices with a column for each query."""

    shared: tuple[Vec, Vec]  # the range of the keys that all its queries see

    def __init__(self, k: Kernel, x: Operands, row: Index, head: Index, number: Index) -> None:
        self.k, self.x, self.row, self.head = k, x, row, head
        self.width, self.span = k.target.panel_width, Span(k.target.lanes)
        self.offsets = range(0, self.width, k.target.lanes)
        self.first = number * self.width
        self.count = minimum(k.dim(x.queries.shape[2]) * x.group - self.first, self.width)
        heights = x.depth, KEY_BLOCK, KEY_BLOCK, x.width
        self.queries, self.scores, self.bias, self.sums = (
            k.scratch(np.float32, height * self.width) for height in heights
        )
        self.firsts, self.ends = (k.scratch(np.int32, self.width) for _ in range(2))
        self.running = [Running(k, self.span.lanes) for _ in self.offsets]
        for at in k.range(0, x.width * self.width, self.span.lanes):
            self.sums[at] = self._zero

    @property
    def _zero(self) -> Vec:
        return self.k.constant(0, np.float32, self.span.lanes)

    def _query(self, column: Index) -> tuple[Index, Index, Index]:
        """Its row, head and token. Columns past the end repeat the last."""
        flat, group = self.first + minimum(column, self.count - 1), self.x.group
        return self.row, self.head * group + flat % group, flat // group

    def _line(self, matrix: Pointer, i: Index) -> list[Vec]:
        return [(matrix + i * self.width + at).load(self.span) for at in self.offsets]

    def load_queries(self) -> tuple[Vec, Vec]:
        """Gives the range of the keys that any of them sees."""
        k, x = self.k, self.x
        for column in k.loop(self.width):
            first, end = x.bounds(self.row, self._query(column)[2])
            self.firsts[column], self.ends[column] = first.to(np.int32), end.to(np.int32)
        for at in k.range(0, self.width, self.span.lanes):
            rows = [x.queries.at(*self._query(at + i)) for i in range(self.span.lanes)]
            for start, span in k.vectors(x.depth, self.span.lanes):
                lines = transposed([(row + start).load(span) for row in rows])
                for i, line in enumerate(lines[: span.reach]):
                    self.queries[(start + i) * self.width + at] = line
        firsts, ends = (bound.load(Span(self.width)) for bound in (self.firsts, self.ends))
        self.shared = firsts.fold(maximum).to(np.int64), ends.fold(minimum).to(np.int64)
        return firsts.fold(minimum).to(np.int64), ends.fold(maximum).to(np.int64)

    def load_bias(self, start: Index, count: Index) -> Vec | bool:
        """Gives whether the block matters. One that a mask hides from every query adds zeros."""
        k, bias = self.k, self.x.bias
        if not bias:
            return True
        if all(same(bias.layout.strides[axis], 0) for axis in (1, 2)):  # as for padding
            for i in k.loop(count):
                x = bias.load((self.row, 0, 0, start + i)).splat(self.span.lanes)
                for at in self.offsets:
                    self.bias[i * self.width + at] = x
        else:
            self._transpose_bias(bias, start, count)
        floors = [
            select(each.top.value > HIDDEN / 2, each.top.value.like(HIDDEN), -np.inf)
            for each in self.running
        ]
        matters = Variable(k.constant(False, bool, self.span.lanes))
        for i in k.loop(count):
            for x, floor in zip(self._line(self.bias, i), floors, strict=True):
                matters.value |= ~(x <= floor)
        return matters.value.any()

    def _transpose_bias(self, bias: Tensor, start: Index, count: Index) -> None:
        for column in self.k.loop(self.width):
            source = bias.at(*self._query(column), start)
            for i in self.k.loop(count, 4):
                self.bias[i * self.width + column] = source[i * bias.stride(3)]

    def add_block(self, start: Index, count: Index) -> None:
        k, x = self.k, self.x
        tops = [Variable(self._zero.like(-np.inf)) for _ in self.offsets]
        for top in map(k.opaque, k.range(0, count, ROWS)):
            places = [minimum(top + i, count - 1) for i in range(ROWS)]
            keys = [x.keys.at(self.row, self.head, start + i) for i in places]
            tile = self._multiply(x.depth, lambda i, step, keys=keys: keys[i][step], self.queries)
            is_inside = (self.shared[0] <= start + top) & (self.shared[1] >= start + top + ROWS)
            for is_seen in k.branches(is_inside):
                for i, (place, products) in enumerate(zip(places, tile, strict=True)):
                    self._score(start, top + i if is_seen else place, products, tops, is_seen)
        self._add_values(start, count, self._exponentiate(count, [top.value for top in tops]))

    def _score(
        self, start: Index, i: Index, products: list[Vec], tops: list[Variable], is_seen: bool
    ) -> None:
        """Store one key's scores, and raise each query's highest. `is_seen` is by every query."""
        key = self.k.index(start + i).to(np.int32)
        for at, product, top in zip(self.offsets, products, tops, strict=True):
            first, end = ((bound + at).load(self.span) for bound in (self.firsts, self.ends))
            place = i * self.width + at
            bias = (self.bias + place).load(self.span) if self.x.bias else None
            score = self.x.score(product, bias, is_seen or (first <= key) & (end > key))
            self.scores[place], top.value = score, higher(top.value, score)

    def _multiply(
        self, depth: Index, left: Callable[..., Vec], right: Pointer, rows: int = ROWS
    ) -> list[list[Vec]]:
        tile = [[Variable(self._zero) for _ in self.offsets] for _ in range(rows)]
        for step in self.k.loop(depth, 2 if isinstance(depth, int) else 1):
            line = self._line(right, step)
            for i, accumulators in enumerate(tile):
                factor = left(i, step)
                for accumulator, x in zip(accumulators, line, strict=True):
                    accumulator.value = factor.fma(x, accumulator.value)
        return [[accumulator.value for accumulator in line] for line in tile]

    def _exponentiate(self, count: Index, tops: Sequence[Vec]) -> list[Merge]:
        totals = [Variable(self._zero) for _ in tops]
        for i in self.k.loop(count, 2):
            for at, x, top, total in zip(
                self.offsets, self._line(self.scores, i), tops, totals, strict=True
            ):
                self.scores[i * self.width + at] = weight = power(x, top)
                total.value += weight
        return [r.add(top, t.value) for r, top, t in zip(self.running, tops, totals, strict=True)]

    def _add_values(self, start: Index, count: Index, merges: Sequence[Merge]) -> None:
        k, values = self.k, self.x.values
        for top, span in k.vectors(self.x.width, ROWS):
            first = values.at(self.row, self.head, start, top := k.opaque(top))

            def value(i: int, step: Index, first: Pointer = first) -> Vec:
                return (first + step * values.stride(2))[i]

            for i, line in enumerate(self._multiply(count, value, self.scores, span.reach)):
                for at, merge, x in zip(self.offsets, merges, line, strict=True):
                    place = self.sums + ((top + i) * self.width + at)
                    place[0] = merge(place.load(self.span), x)

    def store(self, out: Epilogue, gives_zeros: bool) -> None:
        k, lanes, divisors = self.k, self.span.lanes, self.scores
        for at, running in zip(self.offsets, self.running, strict=True):
            divisors[at] = running.divisor(gives_zeros)
        results = k.scratch(np.float32, lanes * (self.x.width + lanes))
        for first in k.range(0, self.count, lanes):
            for start, span in k.vectors(self.x.width, lanes):
                places = (self.sums + (start + i) * self.width + first for i in range(span.reach))
                lines = [x.load(self.span) / (divisors + first).load(self.span) for x in places]
                for i, line in enumerate(transposed(lines)):
                    results[(start + i) * lanes] = line
            for column in k.loop(minimum(self.count - first, lanes)):
                for start, span in k.vectors(self.x.width, lanes):
                    y = (results + (start + column) * lanes).load(self.span)
                    out.store((*self._query(first + column), start), span, y)

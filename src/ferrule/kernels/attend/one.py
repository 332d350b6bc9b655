"""Attention for one token. A task is a block of keys, and a second kernel merges the blocks."""

from collections.abc import Sequence

import numpy as np

from ferrule.codegen import (
    SCALAR,
    Index,
    Pointer,
    Span,
    Target,
    Variable,
    Vec,
    maximum,
    minimum,
    select,
)
from ferrule.codegen.memory import CACHE_LINE
from ferrule.codegen.vec import concatenate
from ferrule.graph import Node, Value, ceil_div, size_of
from ferrule.kernels.algorithms import Algorithm, kernel, selector
from ferrule.kernels.attend.blocks import Operands, Running, higher, power
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.pointwise import Epilogue
from ferrule.kernels.tiles import even_part
from ferrule.ops.attend import KEY_BLOCK, AttendBlocks, MergeBlocks

MOST_HEADS = 4  # that share one reading of a block
LINE = CACHE_LINE // 4  # floats


@selector(AttendBlocks)
def select_blocks(node: Node, target: Target) -> Algorithm:
    return Algorithm(emit_blocks, contiguous=node.inputs[:3])


def emit_blocks(k: Kernel, out: Epilogue, op: AttendBlocks, *inputs: Value) -> None:
    x = Operands(k, op, inputs)
    (batch, _, tokens, blocks, _), heads = out.shape, even_part(x.group, MOST_HEADS)
    grid = batch, tokens, x.heads, blocks
    work = size_of(grid) * KEY_BLOCK * x.group * (x.depth + x.width) // k.target.lanes
    for row, token, head, number in k.tasks(*grid, work=work):
        block = KeyBlock(k, x, heads, (row, head, token, number))
        for part in k.range(0, x.group, heads):
            first = head * x.group + minimum(part, x.group - heads)  # the last part may overlap
            places = [(row, first + i, token) for i in range(heads)]
            tops = block.score(places)
            for place, top in zip(places, tops, strict=True):
                out.store((*place, number, x.width + 1), SCALAR, top)
            block.exponentiate(tops)
            block.weigh_values(out, [(*place, number) for place in places])


class KeyBlock:
    def __init__(self, k: Kernel, x: Operands, heads: int, place: Sequence[Index]) -> None:
        row, head, token, number = place
        self.k, self.x, self.lanes, self.start = k, x, k.target.lanes, number * KEY_BLOCK
        self.first, end = (bound - self.start for bound in x.bounds(row, token))
        self.count = select(self.first < KEY_BLOCK, minimum(maximum(end, 0), KEY_BLOCK), 0)
        self.keys, self.values = (each.at(row, head, self.start) for each in (x.keys, x.values))
        self.scores = [k.scratch(np.float32, KEY_BLOCK) for _ in range(heads)]

    def score(self, places: Sequence[Sequence[Index]]) -> list[Vec]:
        """Gives each query's highest."""
        k, x, lanes = self.k, self.x, self.lanes
        tops = [Variable(k.constant(-np.inf, np.float32, lanes)) for _ in places]
        for at in map(k.opaque, k.range(0, self.count, lanes)):
            keys = k.iota(lanes, np.int32) + k.index(at).to(np.int32)
            span = Span(lanes, minimum(self.count - at, lanes))
            is_seen = span.mask(k) & (keys >= self.first.to(np.int32))
            products = self._products([x.queries.at(*place) for place in places], at)
            for place, scores, top, product in zip(
                places, self.scores, tops, products, strict=True
            ):
                bias = x.bias.load((*place, self.start + at), span) if x.bias else None
                scores[at] = score = x.score(product, bias, is_seen)
                top.value = higher(top.value, score)
        return [top.value.fold(higher) for top in tops]

    def _products(self, queries: Sequence[Pointer], at: Index) -> list[Vec]:
        """With a vector of keys. Meanwhile, their values are prefetched."""
        k, x, lanes = self.k, self.x, self.lanes
        rows = [
            self.keys + minimum(at + i, self.count - 1) * x.keys.stride(2) for i in range(lanes)
        ]
        accumulators = [Variable(k.constant(0, np.float32, lanes)) for _ in queries]
        for start in k.range(0, x.depth, 4):
            for offset in range(0, 4 * lanes, LINE):
                (self.values + (at * x.values.stride(2) + start * lanes + offset)).prefetch()
            for i, keys in enumerate(_columns([row + start for row in rows])):
                for query, accumulator in zip(queries, accumulators, strict=True):
                    accumulator.value = keys.fma(query[start + i], accumulator.value)
        return [accumulator.value for accumulator in accumulators]

    def exponentiate(self, tops: Sequence[Vec]) -> None:
        for at in self.k.range(0, self.count, self.lanes):
            for scores, top in zip(self.scores, tops, strict=True):
                scores[at] = power((scores + at).load(Span(self.lanes)), top)

    def weigh_values(self, out: Epilogue, places: Sequence[Sequence[Index]]) -> None:
        k, x, lanes = self.k, self.x, self.lanes
        most = max(k.target.registers * 3 // 4 // len(places), 1)
        reach = even_part(ceil_div(x.width, lanes), most) * lanes
        for start, part in k.vectors(x.width, reach):
            spans = {at: Span.of(lanes, part.reach - at) for at in range(0, part.reach, lanes)}
            tile = [
                {at: Variable(k.constant(0, np.float32, lanes)) for at in spans} for _ in places
            ]
            for key in k.loop(self.count):
                row = self.values + (key * x.values.stride(2) + start)
                ahead = self.keys + (KEY_BLOCK * (x.keys.stride(2) + start) + key * part.reach)
                for offset in range(0, part.reach, LINE):  # the next block's keys
                    (ahead + offset).prefetch()
                weights = [scores[key] for scores in self.scores]
                for at, span in spans.items():
                    value = (row + at).load(span)
                    for weight, accumulators in zip(weights, tile, strict=True):
                        accumulators[at].value = value.fma(weight, accumulators[at].value)
            for place, accumulators in zip(places, tile, strict=True):
                for at, span in spans.items():
                    out.store((*place, start + at), span, accumulators[at].value)
        totals = [Variable(k.constant(0, np.float32)) for _ in places]
        for key in k.loop(self.count):
            for total, scores in zip(totals, self.scores, strict=True):
                total.value += scores[key]
        for place, total in zip(places, totals, strict=True):
            out.store((*place, x.width), SCALAR, total.value)


def _columns(rows: Sequence[Pointer]) -> list[Vec]:
    """Four columns of a matrix that has a row for each lane. Shuffles stay within 128 bits."""
    a, b, c, d = (concatenate([row.load(Span(4)) for row in rows[i::4]]) for i in range(4))

    def mixed(x: Vec, y: Vec, picks: Sequence[int]) -> Vec:
        quads = range(0, x.lanes, 4)
        return x.shuffle([quad + i % 4 + i // 4 * x.lanes for quad in quads for i in picks], y)

    pairs = ((mixed(a, b, picks), mixed(c, d, picks)) for picks in ((0, 4, 1, 5), (2, 6, 3, 7)))
    return [mixed(*pair, picks) for pair in pairs for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]


@kernel(MergeBlocks)
def emit_merge(k: Kernel, out: Epilogue, op: MergeBlocks, parts: Value) -> None:
    (*outer, blocks, _), width, lanes = parts.shape, int(out.shape[-1]), k.target.lanes
    source, sums = k.tensor(parts), k.scratch(np.float32, width + lanes)
    for place in k.tasks(*outer, work=parts.size // lanes):
        running = Running(k, 1)
        for at in k.range(0, width, lanes):
            sums[at] = k.constant(0, np.float32, lanes)
        for block in k.loop(k.dim(blocks)):
            merge = running.add(*(source.load((*place, block, width + i)) for i in (1, 0)))
            for at, span in k.vectors(width, lanes):
                sums[at] = merge(
                    (sums + at).load(Span(lanes)), source.load((*place, block, at), span)
                )
        for at, span in k.vectors(width, lanes):
            out.store((*place, at), span, (sums + at).load(span) / running.divisor(op.gives_zeros))

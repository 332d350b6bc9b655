"""The GEMM micro-kernel, and the choice of its register tile.

A tile is rows x vectors of accumulators, kept in registers over the whole depth (K). Each step
broadcasts one word of each left row and multiplies it by one row of a panel of the right operand.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from ferrule.codegen import Index, Pointer, Span, Target, Variable, Vec, minimum
from ferrule.codegen.dot import Dot
from ferrule.graph import Dim, ceil_div, same, typical
from ferrule.kernels.blocked import MOST_TERMS, blocks, needs_blocks
from ferrule.kernels.kernel import Kernel

MOST_ROWS = 10  # each row may need an address register
LONG_EPILOGUE = 24  # instructions for each vector. Unrolled over a tile, it compiles slowly.


def even_part(count: Dim, most: int) -> int:
    """A part size up to `most` that covers `count` with the least waste, and large if it can be."""
    if not isinstance(count, int):
        return most
    return min(range(most, 0, -1), key=lambda part: ceil_div(count, part) * (part + 0.5))


def are_few(rows: Dim) -> bool:
    """Whether the number of rows is symbolic and typically small, as when decoding one token."""
    return not isinstance(rows, int) and typical(rows) <= 4


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int
    panel_vectors: int  # of the packed weights. A tile of one row may span several such panels.

    @staticmethod
    def choose(target: Target, dot: Dot, rows: Dim, columns: Dim) -> Tile:
        """The panel width ignores `rows`, so that all variants share their packed weights."""
        lanes, registers = target.lanes_of(dot.word), target.registers
        vectors = widest = target.panel_width // target.lanes
        if isinstance(columns, int):
            needed = ceil_div(columns, lanes)
            vectors = ceil_div(needed, ceil_div(needed, widest + (needed == 3)))
        if same(rows, 1):  # widen the tile, so that enough accumulators hide the FMA latency
            return Tile(1, vectors * max(min(8, registers // 2) // vectors, 1), lanes, vectors)
        spare = dot.burst * (vectors + 1) + dot.temporaries
        most = max(min((registers - spare) // vectors, MOST_ROWS), 1)
        if are_few(rows):
            most = min(most, 4)
        return Tile(even_part(rows, most), vectors, lanes, vectors)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def panel_width(self) -> int:
        return self.panel_vectors * self.lanes

    def panels(self, k: Kernel, panel: Index, columns: Dim) -> Iterator[tuple[Index, list[Span]]]:
        """The first column and the vectors of panel number `panel`. The last one is narrower."""
        first, end = panel * self.width, k.dim(columns)
        if isinstance(end, int) and (end < self.width or end % self.width == 0):
            first, is_whole = (0, False) if end < self.width else (first, True)
            cases: Iterator[bool] = iter([is_whole])
        else:
            cases = k.branches(first + self.width <= end)
        for whole in cases:
            if whole:
                yield first, [Span(self.lanes)] * self.vectors
            elif isinstance(end, int):
                rest = end % self.width
                starts = range(0, rest, self.lanes)
                yield end - rest, [Span.of(self.lanes, rest - start).tight for start in starts]
            else:
                for column in k.range(first, end, self.lanes):
                    yield column, [Span(self.lanes, minimum(end - column, self.lanes))]


@dataclass(frozen=True)
class Depth:
    """The axis that is summed over, as it lies in a left row: `runs` of `length` elements.

    A run is read a word (one lane's worth) at a time. Where the last word passes the end of the
    run, the weights for the excess are zero.
    """

    dot: Dot
    length: Dim
    stride: Index = 1
    runs: int = 1
    offset: Callable[[Index], Index] = lambda run: 0

    @property
    def words(self) -> Dim:
        words: Dim = ceil_div(self.length, self.dot.group)
        return words

    @property
    def steps(self) -> Dim:
        return self.runs * self.words


class Panel(NamedTuple):
    vectors: Callable[[Index, Index], list[Vec]]  # (run, word) -> weights
    # Emits a loop over the extra steps of `codegen/fitting.py`: (run, word, first vector, weights).
    extra: Iterable[tuple[Index, Index, int, list[Vec]]] = ()
    unroll: int = 0  # how many consecutive steps decode the same load, or 0


def multiply(
    k: Kernel, depth: Depth, rows: Sequence[Pointer], panel: Panel, spans: Sequence[Span]
) -> list[list[Vec]]:
    """The micro-kernel: rows x panel over the whole depth. Returns the accumulators."""
    dot, iterations = depth.dot, k.dim(depth.words // depth.dot.burst)
    accumulators = [[Variable(k.constant(0, dot.word, span.lanes)) for span in spans] for _ in rows]

    def step(
        offset: Index, words: Sequence[Index], weights: Sequence[list[Vec]], at: int = 0
    ) -> None:
        for row, totals in zip(rows, accumulators, strict=True):
            xs = [(row + offset).view(dot.word)[word * depth.stride] for word in words]
            for total, *ws in zip(totals[at:], *weights, strict=False):
                total.value = dot.add(total.value, *chain(*zip(xs, ws, strict=True)))

    unroll = panel.unroll or _unroll(iterations)
    for run, first, count in _depth_ranges(k, list(chain(*accumulators)), depth, iterations):
        offset = depth.offset(run := k.opaque(run))
        for iteration in k.loop(count, unroll):
            words = [(first + iteration) * dot.burst + i for i in range(dot.burst)]
            step(offset, words, [panel.vectors(run, word) for word in words])
    for run, word, at, weights in panel.extra:
        step(depth.offset(run), [word], [weights], at)
    return [[total.value for total in totals] for totals in accumulators]


def _unroll(iterations: Index) -> int:
    if not isinstance(iterations, int):
        return 1
    return iterations if iterations <= 3 else 3 if iterations % 3 == 0 else 2


def _depth_ranges(
    k: Kernel, accumulators: Sequence[Variable], depth: Depth, iterations: Index
) -> Iterator[tuple[Index, Index, Index]]:
    """Loop over the depth as (run, first iteration, count). A long sum is added in blocks."""
    if not needs_blocks(accumulators[0], k.dim(depth.steps)):
        yield from ((run, 0, iterations) for run in k.loop(depth.runs))
    elif isinstance(iterations, int) and iterations <= MOST_TERMS:
        each = MOST_TERMS // iterations
        for block in blocks(k, accumulators, ceil_div(depth.runs, each)):
            runs = k.range(block * each, minimum((block + 1) * each, depth.runs))
            yield from ((run, 0, iterations) for run in runs)
    else:
        pieces = ceil_div(depth.words, MOST_TERMS)
        for block in blocks(k, accumulators, k.dim(depth.runs * pieces)):
            run, piece = k.unravel(block, (depth.runs, pieces))
            yield run, piece * MOST_TERMS, minimum(iterations - piece * MOST_TERMS, MOST_TERMS)

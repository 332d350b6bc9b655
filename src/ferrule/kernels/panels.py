"""Panels of a GEMM's right operand when it is not constant, and so cannot be packed ahead."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from ferrule.codegen import Index, Pointer, Span, Vec, minimum, select
from ferrule.graph import same
from ferrule.kernels.kernel import Kernel, Tensor
from ferrule.kernels.tiles import Depth, Panel

FEWEST_COPIED_USES = 4


class Right(Protocol):
    def uses(
        self, matrix: Index, column: Index, spans: Sequence[Span], count: int
    ) -> Callable[[Index], Panel]:
        """A function from a tile's number, of about `count`, to the panel at `column`."""


def copied(
    k: Kernel, depth: Depth, panel: Panel, spans: Sequence[Span], copy: Pointer, is_due: Vec | bool
) -> Panel:
    """Pack `panel` into scratch memory at `copy`, if `is_due`. Returns the packed panel."""
    lanes, words = spans[0].lanes, k.dim(depth.words)

    def places(run: Index, word: Index) -> Iterator[tuple[Pointer, Span]]:
        row = copy + (run * words + word) * (len(spans) * lanes)
        return ((row + i * lanes, Span(span.lanes)) for i, span in enumerate(spans))

    with k.when(is_due):
        for step in k.loop(k.dim(depth.steps), panel.unroll or 1):
            vectors = panel.vectors(*k.unravel(step, (depth.runs, depth.words)))
            for (to, span), x in zip(places(0, step), vectors, strict=True):
                to.store(x, span)
    return Panel(lambda run, word: [at.load(span) for at, span in places(run, word)])


@dataclass
class InPlace:
    """Matrices that are known only at run time, read where they lie."""

    depth: Depth
    locate: Callable[[Index, Index, Index], Sequence[Index]]  # matrix, row, column in `x`
    x: Tensor
    # False if the thread's previous task has packed these matrices already.
    is_new: Vec | None = None

    def panel(self, matrix: Index, column: Index, spans: Sequence[Span]) -> Panel:
        k, dot = self.x.k, self.depth.dot
        length, is_whole = k.dim(self.depth.length), same(self.depth.length % dot.group, 0)

        def element(run: Index, i: Index, column: Index, span: Span) -> Vec:
            row = run * length + (i if is_whole else minimum(i, length - 1))
            seen = self.x.load(self.locate(matrix, row, column), span)
            return seen if is_whole else select(k.index(i) < length, seen, 0)

        def vectors(run: Index, word: Index) -> list[Vec]:
            rows = [word * dot.group + j for j in range(dot.group)]
            places = ((column + n * spans[0].lanes, span) for n, span in enumerate(spans))
            return [dot.join([element(run, i, *place) for i in rows]) for place in places]

        return Panel(vectors)

    def uses(
        self, matrix: Index, column: Index, spans: Sequence[Span], count: int
    ) -> Callable[[Index], Panel]:
        """Pack the panel if enough tiles read it: its strided rows conflict in the cache."""
        k, depth, panel = self.x.k, self.depth, self.panel(matrix, column, spans)
        if count < FEWEST_COPIED_USES or k.target.is_microcontroller:
            return lambda use: panel
        if self.is_new is None:
            copy = k.scratch(depth.dot.word, depth.steps * len(spans) * spans[0].lanes)
        else:
            copy = self._all_panels + column * k.dim(depth.steps)
        near = copied(k, depth, panel, spans, copy, self.is_new is None or self.is_new)
        return lambda use: near

    @cached_property
    def _all_panels(self) -> Pointer:
        k, word = self.x.k, self.depth.dot.word
        return k.scratch(word, self.depth.steps * (self.x.shape[-1] + k.lanes(word)))

"""The right-hand operand of a product: constants packed ahead, or matrices of the call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Target, Vec, minimum, select
from ferrule.codegen.convert import cast
from ferrule.codegen.dot import Dot
from ferrule.codegen.fitting import fit
from ferrule.codegen.memory import CACHE_LINE
from ferrule.graph import Array, Value, ceil_div, same
from ferrule.kernels.kernel import Kernel, Tensor
from ferrule.kernels.tiles import Depth, Panel, Tile

FEWEST_COPIED_USES = 4


def stored_form(target: Target, dot: Dot, words: Array) -> tuple[Array, int]:
    """With the number to add to each. A microcontroller keeps them as narrow as the model did."""
    stored = np.ascontiguousarray(words).view(dot.right)
    if target.is_microcontroller and dot.right == np.int16:
        low = int(stored.min(initial=0))
        if int(stored.max(initial=0)) - low <= 255:
            return (stored - low).astype(np.uint8), low
    elif target.is_microcontroller and dot.right == np.float32:
        halves = stored.clip(-65504, 65504).astype(np.float16)
        return halves if np.array_equal(halves, stored) else stored, 0
    return stored, 0


class Words:
    """Constant operands of a `Dot`, in their `stored_form`."""

    def __init__(self, k: Kernel, dot: Dot, stored: Array, low: int) -> None:
        self.dot, self.low, self.pointer = dot, low, k.weights(stored)

    def at(self, word: Index) -> Pointer:
        return self.pointer + word * self.dot.group

    def load(self, start: Pointer, word: int, lanes: int) -> Vec:
        """A vector of words, from `word` on past `start`, which `at` gave."""
        x = (start + word * self.dot.group).load(Span(lanes * self.dot.group))
        x = cast(x, self.dot.right)
        return (x + self.low if self.low else x).view(self.dot.word)


class Packed:
    """Constant matrices, stored in the order that tiles read them."""

    def __init__(
        self,
        k: Kernel,
        depth: Depth,
        tile: Tile,
        weights: Value,
        count: int,
        arrange: Callable[[Array], Array],
    ) -> None:
        """`arrange` makes `count` matrices of the weights."""
        self.k, self.tile, self.words, self.steps = k, tile, int(depth.words), int(depth.steps)
        self.count, dot = count, depth.dot

        def pack(data: Array) -> tuple[Any, ...]:
            matrices = arrange(data)
            runs = matrices.reshape(count * depth.runs, -1, matrices.shape[-1])
            steps, repeats, extra = fit(dot, dot.panels(runs, tile.panel_vectors * tile.lanes))
            firsts = repeats.searchsorted(np.arange(0, len(steps) + 1, self.steps)).astype("i4")
            places = np.stack(divmod(repeats % self.steps, self.words), 1, dtype="i4")
            usual, rest = (stored_form(k.target, dot, dot.words(x)) for x in (steps, extra))
            return *usual, bool(len(extra)), *rest, firsts, places

        stored, low, has_extra, extra, extra_low, firsts, places = k.derive(weights, pack)
        self.stored = Words(k, dot, stored, low)
        self.is_large = (
            stored.nbytes > k.target.cache_bytes // 8 and not k.target.is_microcontroller
        )
        self.extra = Words(k, dot, extra, extra_low) if has_extra else None
        if self.extra:
            self.firsts = k.weights(firsts)  # each panel's first extra step
            self.places = k.weights(places)

    def uses(
        self, matrix: Index, column: Index, spans: Sequence[Span], turns: int
    ) -> Callable[[Index], Panel]:
        return lambda turn: self.panel(matrix, column, spans, turn, turns)

    def panel(
        self, matrix: Index, column: Index, spans: Sequence[Span], turn: Index, turns: int
    ) -> Panel:
        """This is use number `turn` of the panel, out of about `turns` in a row.

        Large weights come from far away, and the first use would wait for them. So each use also
        fetches its share of the next panel.
        """
        lanes, each = self.tile.lanes, self.tile.panel_vectors
        width, size = each * lanes, self.steps * each * lanes
        number = column // width * self.count + matrix
        start = number * size
        share = ceil_div(width, turns)
        stored = self.stored
        first, ahead = stored.at(start), stored.at(start + size + turn * (self.steps * share))

        def vectors(run: Index, word: Index) -> list[Vec]:
            step = run * self.words + word
            if self.is_large and turns > 1 and each == self.tile.vectors:
                for offset in range(0, share, CACHE_LINE // stored.dot.word.itemsize):
                    (ahead + (step * share + offset) * stored.dot.group).prefetch()
            row = first + step * (width * stored.dot.group)
            places = (i // each * self.count * size + i % each * lanes for i in range(len(spans)))
            return [
                stored.load(row, at, span.lanes) for at, span in zip(places, spans, strict=True)
            ]

        return Panel(vectors, self._extra_steps(self.extra, number, spans) if self.extra else ())

    def _extra_steps(
        self, extra: Words, panel: Index, spans: Sequence[Span]
    ) -> Iterator[tuple[Index, Index, list[Vec]]]:
        first, end = (self.firsts[panel + i].to(np.int64) for i in (0, 1))
        for step in self.k.range(first, end):
            run, word = (self.places[2 * step + i].to(np.int64) for i in (0, 1))
            row, lanes = extra.at(step * self.tile.width), self.tile.lanes
            yield run, word, [extra.load(row, i * lanes, s.lanes) for i, s in enumerate(spans)]


@dataclass
class InPlace:
    """Matrices that are known only at run time, read where they lie."""

    depth: Depth
    locate: Callable[[Index, Index, Index], Sequence[Index]]  # matrix, row, column in `x`
    x: Tensor
    is_new: Vec | None = None  # whether the thread's previous task had other matrices, if known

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
        self, matrix: Index, column: Index, spans: Sequence[Span], turns: int
    ) -> Callable[[Index], Panel]:
        """A panel's rows lie far apart and crowd a few cache sets. Several uses repay a copy."""
        k, depth, panel = self.x.k, self.depth, self.panel(matrix, column, spans)
        if turns < FEWEST_COPIED_USES or k.target.is_microcontroller:
            return lambda turn: panel
        lanes, words = spans[0].lanes, k.dim(depth.words)
        if self.is_new is None:
            copy = k.scratch(depth.dot.word, depth.steps * len(spans) * lanes)
        else:
            copy = self._all_panels + column * k.dim(depth.steps)

        def places(run: Index, word: Index) -> Iterator[tuple[Pointer, Span]]:
            row = copy + (run * words + word) * (len(spans) * lanes)
            return ((row + i * lanes, Span(span.lanes)) for i, span in enumerate(spans))

        with k.when(self.is_new is None or self.is_new):
            for step in k.loop(k.dim(depth.steps)):
                at = k.unravel(step, (depth.runs, depth.words))
                for (to, span), x in zip(places(*at), panel.vectors(*at), strict=True):
                    to.store(x, span)
        copied = Panel(lambda run, word: [at.load(span) for at, span in places(run, word)])
        return lambda turn: copied

    @cached_property
    def _all_panels(self) -> Pointer:
        k, word = self.x.k, self.depth.dot.word
        return k.scratch(word, self.depth.steps * (self.x.shape[-1] + k.lanes(word)))

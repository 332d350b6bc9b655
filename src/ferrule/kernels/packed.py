"""Constant matrices of a product, packed ahead in the order that its tiles read them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Target, Vec
from ferrule.codegen.convert import cast
from ferrule.codegen.dot import Dot
from ferrule.codegen.fitting import always_fits, fit
from ferrule.codegen.memory import CACHE_LINE
from ferrule.graph import Array, Constant, DType, Value, ceil_div
from ferrule.graph.constants import Folded
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.tiles import Depth, Panel, Tile
from ferrule.ops.packing import Packing, Panels


class Storage(NamedTuple):
    """How packed weights are stored: as `dtype`, with `low` subtracted. Loads widen them again."""

    dot: Dot
    dtype: DType
    low: int = 0

    @staticmethod
    def choose(target: Target, dot: Dot, weights: Value) -> Storage:
        """The instruction's own type; on a microcontroller, the narrowest that is exact."""
        assert weights.constant
        narrowest = (
            weights.constant.fact(_narrowest, dot.right) if target.is_microcontroller else None
        )
        return Storage(dot, *narrowest or (dot.right, 0))

    def encode(self, words: Array) -> Array:
        elements = np.ascontiguousarray(words).view(self.dot.right)
        return (elements - self.low if self.low else elements).astype(self.dtype, copy=False)

    def load(self, start: Pointer, word: int, lanes: int) -> Vec:
        """`lanes` words of weights, starting `word` words after `start`."""
        x = cast((start + word * self.dot.group).load(Span(lanes * self.dot.group)), self.dot.right)
        return (x + self.low if self.low else x).view(self.dot.word)


def _narrowest(weights: Array, dtype: DType) -> tuple[DType, int] | None:
    if (
        dtype == np.int16
        and int(weights.max(initial=0)) - (low := int(weights.min(initial=0))) <= 255
    ):
        return np.dtype(np.uint8), low
    if dtype == np.float32 and (weights.clip(-65504, 65504).astype(np.float16) == weights).all():
        return np.dtype(np.float16), 0
    return None


@dataclass(frozen=True)
class PanelLayout(Packing):
    """`count` matrices, packed in panels of `width` columns. The depth has `runs` equal parts.

    Weights that the instruction cannot hold need extra steps: see `codegen/fitting.py`. Three
    arrays then follow the panels: the index of each panel's first extra step, the extra steps'
    weights, and their (run, word) positions along the depth.
    """

    storage: Storage
    count: int
    runs: int
    shape: tuple[int, int]  # of the matrices, stacked vertically
    width: int
    has_extra: bool

    @staticmethod
    def choose(
        target: Target, dot: Dot, tile: Tile, matrices: Value, count: int, runs: int
    ) -> PanelLayout:
        storage, (rows, columns) = Storage.choose(target, dot, matrices), map(int, matrices.shape)
        has_extra = not always_fits(dot, matrices.dtype)
        return PanelLayout(storage, count, runs, (rows, columns), tile.panel_width, has_extra)

    def pack(self, matrices: Value) -> Constant:
        is_plain = self.storage.dot.group == 1 and self.storage.dtype == matrices.dtype
        return Folded(Panels(self.width) if is_plain else self, (matrices,), self.storage.dtype)

    @property
    def steps(self) -> int:
        """The micro-kernel steps in one panel."""
        length = self.shape[0] // (self.count * self.runs)
        return int(self.runs * ceil_div(length, self.storage.dot.group))

    @property
    def panels(self) -> int:
        return int(ceil_div(self.shape[1], self.width) * self.count)

    @property
    def words(self) -> int:
        return self.panels * self.steps * self.width

    @property
    def firsts(self) -> int:
        """The length of the array of each panel's first extra step, padded to a cache line."""
        return int(ceil_div(self.panels + 1, CACHE_LINE // 4) * (CACHE_LINE // 4))

    def evaluate(self, matrices: Array) -> Array:
        dot, runs = self.storage.dot, matrices.reshape(self.count * self.runs, -1, self.shape[1])
        steps, repeats, extra = fit(dot, dot.panels(runs, self.width))
        if not self.has_extra:
            return self.storage.encode(dot.words(steps))
        firsts = repeats.searchsorted(np.arange(self.firsts) * self.steps)
        places = np.stack(divmod(repeats % self.steps, self.steps // self.runs), 1)
        parts = dot.words(steps), firsts, dot.words(extra), places
        return self.storage.encode(np.concatenate([x.ravel() for x in parts], dtype=np.int32))

    def open(self, k: Kernel, depth: Depth, tile: Tile, name: str = "panels") -> Packed:
        return Packed(k, self, tile, k.packed(name, self.storage.dtype))


@dataclass
class Packed:
    k: Kernel
    layout: PanelLayout
    tile: Tile
    start: Pointer

    @property
    def is_large(self) -> bool:
        """Whether the weights tend to have left the cache since their last use."""
        size, target = self.layout.words * self.layout.storage.dot.word.itemsize, self.k.target
        return size > target.cache_bytes // 8 and not target.is_microcontroller

    def step(self, column: Index, step: Index) -> Pointer:
        """The words of one step of the panel at `column`, where there is only one matrix."""
        words = self.start.view(self.layout.storage.dot.word)
        return words + (column * self.layout.steps + step * self.layout.width)

    def uses(
        self, matrix: Index, column: Index, spans: Sequence[Span], count: int
    ) -> Callable[[Index], Panel]:
        return lambda use: self.panel(matrix, column, spans, use, count)

    def panel(
        self, matrix: Index, column: Index, spans: Sequence[Span], use: Index, count: int
    ) -> Panel:
        """The panel as tile number `use` reads it, of about `count` consecutive tiles.

        Large weights come from main memory, and the first tile would stall on them. So each tile
        also prefetches its share of the next panel.
        """
        layout, storage = self.layout, self.layout.storage
        lanes, each, group = self.tile.lanes, self.tile.panel_vectors, storage.dot.group
        number, size = column // layout.width * layout.count + matrix, layout.steps * layout.width
        first, share = self.start + number * (size * group), ceil_div(layout.width, count)
        ahead = first + (size + use * (layout.steps * share)) * group

        def vectors(run: Index, word: Index) -> list[Vec]:
            step = run * (layout.steps // layout.runs) + word
            if self.is_large and count > 1 and each == self.tile.vectors:
                for offset in range(0, share, CACHE_LINE // storage.dot.word.itemsize):
                    (ahead + (step * share + offset) * group).prefetch()
            row = first + step * (layout.width * group)
            places = (i // each * layout.count * size + i % each * lanes for i in range(len(spans)))
            return [storage.load(row, at, s.lanes) for at, s in zip(places, spans, strict=True)]

        return Panel(vectors, self._extra_steps(number, spans) if layout.has_extra else ())

    def _extra_steps(
        self, number: Index, spans: Sequence[Span]
    ) -> Iterator[tuple[Index, Index, int, list[Vec]]]:
        layout, each = self.layout, self.tile.panel_vectors
        firsts = self.start.view(np.int32) + layout.words
        weights = firsts + layout.firsts
        places = weights + firsts[layout.panels].to(np.int64) * layout.width
        for at in range(0, len(spans), each):
            panel = number + at // each * layout.count
            for step in self.k.range(firsts[panel].to(np.int64), firsts[panel + 1].to(np.int64)):
                run, word = (places[2 * step + i].to(np.int64) for i in (0, 1))
                row, own = weights + step * layout.width, enumerate(spans[at : at + each])
                yield (
                    run,
                    word,
                    at,
                    [(row + i * self.tile.lanes).load(Span(s.lanes)) for i, s in own],
                )

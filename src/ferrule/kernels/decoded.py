"""A product's constant matrix in a weight format, decoded as its tiles read it.

The codes lie in panels, and so does each parameter that differs from column to column.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Vec
from ferrule.graph import Constant, Graph, Type, apply, ceil_div, placeholder
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.panels import copied
from ferrule.kernels.pointwise import apply_pointwise
from ferrule.kernels.tiles import Depth, Panel, Tile
from ferrule.ops.packing import Panels, code_at, codes_in_word, in_words
from ferrule.ops.weight_formats import Encoded, WeightFormat


@dataclass(frozen=True)
class EncodedLayout:
    format: WeightFormat
    codes: Type
    parameters: tuple[Type, ...]
    width: int
    has_many_rows: bool  # whether several tiles tend to use each panel

    @staticmethod
    def choose(weights: Encoded, tile: Tile, has_many_rows: bool) -> EncodedLayout | None:
        format, codes, parameters = weights
        if format.axis and format.block % tile.lanes:  # a vector would span blocks
            return None
        types = tuple(p.type for p in parameters)
        return EncodedLayout(format, codes.type, types, tile.panel_width, has_many_rows)

    def is_in_panels(self, parameter: Type) -> bool:
        return parameter.shape[1] == self.codes.shape[1] != 1

    def pack(self, weights: Encoded) -> dict[str, Constant]:
        parts = {"codes": apply(Panels(self.width), in_words(weights.codes, self.format.bits))}
        for i, p in enumerate(weights.parameters):
            parts[f"parameter{i}"] = (
                apply(Panels(self.width), p) if self.is_in_panels(p.type) else p
            )
        return {name: x.constant for name, x in parts.items() if x.constant}

    def open(self, k: Kernel, depth: Depth, tile: Tile) -> Decoded:
        return Decoded(EncodedPanels(k, self, tile), depth)


class EncodedPanels:
    """Where the parts of vector number i lie, counting from a panel's first `column`."""

    def __init__(self, k: Kernel, layout: EncodedLayout, tile: Tile) -> None:
        self.k, self.layout, self.tile = k, layout, tile
        self.in_word = codes_in_word(layout.format.bits)
        self._words = k.packed("codes", np.int32 if self.in_word > 1 else layout.codes.dtype)
        self._parameters = [
            k.packed(f"parameter{i}", p.dtype) for i, p in enumerate(layout.parameters)
        ]

    def words(self, word: Index, column: Index, i: int) -> Pointer:
        depth = ceil_div(self.layout.codes.shape[0], self.in_word)
        return self._in_panels(self._words, depth, word, column, i)

    def parameters(self, row: Index, column: Index, i: int, span: Span) -> Iterator[Vec]:
        format = self.layout.format
        down, across = (format.block if format.block and format.axis == n else 1 for n in (0, 1))
        for start, parameter in zip(self._parameters, self.layout.parameters, strict=True):
            rows, columns = map(int, parameter.shape)
            line = row // down if rows > 1 else 0
            if self.layout.is_in_panels(parameter):
                yield self._in_panels(start, rows, line, column, i).load(span)
            else:
                block = (column + i * self.tile.lanes) // across if columns > 1 else 0
                yield start[line * columns + block].splat(span.lanes)

    def _in_panels(self, start: Pointer, rows: int, row: Index, column: Index, i: int) -> Pointer:
        width, each = self.layout.width, self.tile.panel_vectors
        first = start + column * rows + row * width
        return first + (i // each * rows * width + i % each * self.tile.lanes)


class Decoded:
    def __init__(self, panels: EncodedPanels, depth: Depth) -> None:
        self.k, self.layout, self.panels, self.depth = panels.k, panels.layout, panels, depth
        inputs = [placeholder(x.dtype, ()) for x in (self.layout.codes, *self.layout.parameters)]
        self.decoding = Graph(inputs, [self.layout.format.decode(*inputs)])

    def uses(
        self, matrix: Index, column: Index, spans: Sequence[Span], count: int
    ) -> Callable[[Index], Panel]:
        """Several tiles share the cost of decoding a panel into scratch memory."""
        k, depth, in_word = self.k, self.depth, self.panels.in_word

        def vectors(run: Index, word: Index) -> list[Vec]:
            row = matrix * int(depth.steps) + run * int(depth.words) + word
            return [self._vector(row, column, i, Span(s.lanes)) for i, s in enumerate(spans)]

        panel = Panel(vectors, unroll=in_word if in_word > 1 else 0)
        if count > 1 and self.layout.has_many_rows and not k.target.is_microcontroller:
            copy = k.scratch(np.float32, depth.steps * len(spans) * spans[0].lanes)
            panel = copied(k, depth, panel, spans, copy, True)
        return lambda use: panel

    def _vector(self, row: Index, column: Index, i: int, span: Span) -> Vec:
        dtype, count = self.layout.codes.dtype, self.panels.in_word
        codes = self.panels.words(row // count, column, i).load(span)
        if count > 1:
            place = row % count if isinstance(row, int) else (row % count).to(np.int32)
            codes = code_at(codes, place, self.layout.format.bits, dtype.kind == "i").to(dtype)
        parameters = self.panels.parameters(row, column, i, span)
        return apply_pointwise(self.k, self.decoding, span, [codes, *parameters])

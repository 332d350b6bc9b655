"""A product's constant matrix in a weight format, decoded as its tiles read it.

The codes lie in panels, and so does each parameter that differs from column to column.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Vec
from ferrule.graph import Constant, Graph, Type, apply, placeholder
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
        return Decoded(k, self, depth, tile)


class Decoded:
    def __init__(self, k: Kernel, layout: EncodedLayout, depth: Depth, tile: Tile) -> None:
        self.k, self.layout, self.depth, self.tile = k, layout, depth, tile
        self.in_word = codes_in_word(layout.format.bits)
        self.words = k.packed("codes", np.int32 if self.in_word > 1 else layout.codes.dtype)
        self.parameters = [
            k.packed(f"parameter{i}", p.dtype) for i, p in enumerate(layout.parameters)
        ]
        inputs = [placeholder(x.dtype, ()) for x in (layout.codes, *layout.parameters)]
        self.decoding = Graph(inputs, [layout.format.decode(*inputs)])

    def uses(
        self, matrix: Index, column: Index, spans: Sequence[Span], count: int
    ) -> Callable[[Index], Panel]:
        """Several tiles share the cost of decoding a panel into scratch memory."""
        k, depth = self.k, self.depth

        def vectors(run: Index, word: Index) -> list[Vec]:
            row = matrix * int(depth.steps) + run * int(depth.words) + word
            return [self._vector(row, column, i, Span(s.lanes)) for i, s in enumerate(spans)]

        panel = Panel(vectors, unroll=self.in_word if self.in_word > 1 else 0)
        if count > 1 and self.layout.has_many_rows and not k.target.is_microcontroller:
            copy = k.scratch(np.float32, depth.steps * len(spans) * spans[0].lanes)
            panel = copied(k, depth, panel, spans, copy, True)
        return lambda use: panel

    def _vector(self, row: Index, column: Index, i: int, span: Span) -> Vec:
        """Vector number i from `column` on, of one row of the matrix."""
        layout, count = self.layout, self.in_word
        rows = -(-int(layout.codes.shape[0]) // count)
        codes = self._in_panels(self.words, rows, row // count, column, i).load(span)
        if count > 1:
            place = row % count if isinstance(row, int) else (row % count).to(np.int32)
            is_signed = layout.codes.dtype.kind == "i"
            codes = code_at(codes, place, layout.format.bits, is_signed).to(layout.codes.dtype)
        pairs = zip(self.parameters, layout.parameters, strict=True)
        parameters = [self._parameter(*pair, row, column, i, span) for pair in pairs]
        return apply_pointwise(self.k, self.decoding, span, [codes, *parameters])

    def _parameter(
        self, start: Pointer, parameter: Type, row: Index, column: Index, i: int, span: Span
    ) -> Vec:
        format, (rows, columns) = self.layout.format, map(int, parameter.shape)
        down, across = (format.block if format.block and format.axis == n else 1 for n in (0, 1))
        row = row // down if rows > 1 else 0
        if self.layout.is_in_panels(parameter):
            return self._in_panels(start, rows, row, column, i).load(span)
        block = (column + i * self.tile.lanes) // across if columns > 1 else 0
        return start[row * columns + block].splat(span.lanes)

    def _in_panels(self, start: Pointer, rows: int, row: Index, column: Index, i: int) -> Pointer:
        width, each = self.layout.width, self.tile.panel_vectors
        first = start + column * rows + row * width
        return first + (i // each * rows * width + i % each * self.tile.lanes)

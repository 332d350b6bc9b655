"""The layout in which a product reads constant matrices. docs/matmul.md has a picture.

These primitives only ever apply to constants, and fold lazily. So packing is part of the plan, and
equal packings of equal weights are stored once.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule.graph import Array, Halves, Op, Type, Value, apply, ceil_div

WORD_BITS = 32


class Packing(Op):
    """A rearrangement of constant weights. It runs in NumPy while compiling, and has no kernel."""

    halves, keeps_recipe = Halves.KEEPS, True


@dataclass(frozen=True)
class Panels(Packing):
    """[rows, columns] as [panels, rows, width], padded with zeros."""

    width: int

    def infer(self, matrix: Value) -> Type:
        rows, columns = matrix.shape
        return Type(matrix.dtype, (ceil_div(columns, self.width), rows, self.width))

    def evaluate(self, matrix: Array) -> Array:
        if missing := -matrix.shape[1] % self.width:
            matrix = np.pad(matrix, [(0, 0), (0, missing)])
        return matrix.reshape(len(matrix), matrix.shape[1] // self.width, self.width).swapaxes(0, 1)


@dataclass(frozen=True)
class Words(Packing):
    """[rows, columns] codes of up to 8 bits, with neighbouring rows joined in int32 words."""

    bits: int

    def infer(self, codes: Value) -> Type:
        rows, columns = codes.shape
        return Type(np.dtype(np.int32), (ceil_div(rows, codes_in_word(self.bits)), columns))

    def evaluate(self, codes: Array) -> Array:
        count, lines = codes_in_word(self.bits), codes.T
        if missing := -len(codes) % count:
            lines = np.pad(lines, [(0, 0), (0, missing)])
        fours = np.ascontiguousarray(lines).view(np.uint32) & 0x01010101 * (2**self.bits - 1)
        words = fours[:, :: count // 4].copy()
        for i in range(1, count // 4):
            words |= fours[:, i :: count // 4] << i * self.bits
        return np.asarray(words.view(np.int32).T)


def codes_in_word(bits: int) -> int:
    """Codes that are wider than a byte are not joined."""
    return WORD_BITS // bits if bits <= 8 else 1


def in_words(codes: Value, bits: int) -> Value:
    return apply(Words(bits), codes) if bits <= 8 else codes


def code_at(words: Any, i: Any, bits: int, is_signed: bool) -> Any:
    """Code number i of each word, in graph values or in vectors.

    One mask picks four neighbouring codes as the four bytes of a word, for 8-bit dot products.
    """
    shift = (i & 3) * 8 + (i >> 2) * bits
    if is_signed:
        return (words << (WORD_BITS - bits - shift)) >> (WORD_BITS - bits)
    return (words >> shift) & (2**bits - 1)

"""Products of block-quantized weights by activations that are quantized in the same blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.graph import Array, Dim, Halves, Node, Op, Type, Value, apply
from ferrule.ops.checks import expect
from ferrule.ops.elementwise import as_type
from ferrule.ops.products import MatMul
from ferrule.ops.quantization import Dequantize
from ferrule.ops.rounding import magnitudes, sum_error
from ferrule.ops.weight_formats import encoded

TRAILER = 8  # bytes after each block's codes
LEAST_REACH = 1e-30  # of a block that is not all zero, so that its reciprocal is finite
MOST_BLOCK = 256  # float32 then holds each block's integer sum exactly


@dataclass(frozen=True)
class QuantizeRows(Op):
    """float32 rows as bytes. Each block is int8 codes, their scale, and minus their sum."""

    block: int
    halves = Halves.KEEPS

    def infer(self, x: Value) -> Type:
        expect(x.shape[-1] % self.block == 0, f"rows of {x.shape[-1]} in blocks of {self.block}")
        return Type(
            np.dtype(np.int8), (*x.shape[:-1], x.shape[-1] // self.block * (self.block + TRAILER))
        )

    def evaluate(self, x: Array) -> Array:
        blocks = x.reshape(*x.shape[:-1], x.shape[-1] // self.block, self.block)
        reach = abs(blocks).max(-1, keepdims=True)
        is_finite = reach < np.inf
        steps = np.rint(blocks * (127 / np.maximum(reach, LEAST_REACH)))
        codes = np.where(is_finite, steps, 0).astype(np.int8)
        scale = np.where(is_finite, reach / 127, np.nan)
        trailer = np.concatenate([scale, -codes.sum(-1, keepdims=True)], -1).astype(np.float32)
        joined = np.concatenate([codes, np.ascontiguousarray(trailer).view(np.int8)], -1)
        return joined.reshape(*x.shape[:-1], blocks.shape[-2] * (self.block + TRAILER))

    def operations(self, node: Node) -> Dim:
        return 3 * node.inputs[0].size

    def for_entry(self, node: Node, axis: int) -> tuple[Op, Sequence[int | None]] | None:
        return (self, [axis]) if axis < node.output.rank - 1 else None


@dataclass(frozen=True)
class BlockMatMul(Op):
    """The result of `QuantizeRows`, by weights that `Dequantize` gives in the same blocks."""

    block: int

    def infer(self, rows: Value, weights: Value) -> Type:
        return Type(weights.dtype, (*rows.shape[:-1], weights.shape[1]))

    def evaluate(self, rows: Array, weights: Array) -> Array:
        return np.asarray(self._real(rows) @ weights).astype(weights.dtype)

    def _real(self, rows: Array) -> Array:
        count = rows.shape[-1] // (self.block + TRAILER)
        blocks = rows.reshape(*rows.shape[:-1], count, self.block + TRAILER)
        scales = blocks[..., self.block : self.block + 4].copy("C").view(np.float32)
        real = blocks[..., : self.block] * scales.astype(np.float64)
        return np.asarray(real.reshape(*rows.shape[:-1], count * self.block))

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        rows, weights = inputs
        sizes = abs(self._real(rows)), magnitudes(weights)
        return sum_error(MatMul(), len(weights) // self.block + 4, size, *sizes)

    def operations(self, node: Node) -> Dim:
        return 2 * node.output.size * node.inputs[1].shape[0]

    def for_entry(self, node: Node, axis: int) -> tuple[Op, Sequence[int | None]] | None:
        return (self, [axis, None]) if axis < node.output.rank - 1 else None


def matmul_in_bytes(x: Value, weights: Value) -> Value | None:
    """`x @ weights` with `x` quantized too, if the weights allow it."""
    parts = encoded(weights) if weights.constant and weights.rank == 2 else None
    if not parts or not isinstance(parts.format, Dequantize) or parts.codes.dtype != np.uint8:
        return None
    block, depth = parts.format.block, weights.shape[0]
    if parts.format.axis or block not in (16, 32, 64, 128, MOST_BLOCK) or depth % block:
        return None
    if x.dtype == np.float64 or parts.parameters[1].dtype != np.uint8:
        return None
    rows = apply(QuantizeRows(block), as_type(x, np.float32))
    return as_type(apply(BlockMatMul(block), rows, weights), x.dtype)

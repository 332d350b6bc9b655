"""Tensors of integers that stand for `scale * (stored - zero_point)`.

Importers write what a file says in these primitives. `passes/quantization.py` lowers them to
arithmetic, and `convert/` writes them as ONNX's operators.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ferrule.graph import Array, DType, Node, Op, Type, Value, apply
from ferrule.ops.checks import expect, expect_kind
from ferrule.ops.composite import Blockwise, Composite
from ferrule.ops.elementwise import as_type, cast, clip, pointwise, round_away, round_even
from ferrule.ops.views import reshape, unsqueeze
from ferrule.ops.weight_formats import WeightFormat

Ties = Literal["even", "away"]


@dataclass(frozen=True)
class Quantize(Blockwise):
    """round(x / scale) + zero, saturated to `bits` bits, in the zero point's type."""

    ties: Ties = "even"
    keeps_recipe = False

    def result(self, x: Value, scale: Value, zero: Value) -> DType:
        expect_kind("a zero point", zero, "iu")
        fits = x.dtype == scale.dtype and x.dtype.kind == "f"
        expect(fits, f"cannot quantize {x.dtype} by a scale of {scale.dtype}")
        return zero.dtype

    def pointwise(self, x: Value, scale: Value, zero: Value) -> Value:
        ratio = cast(x / scale, x.dtype)  # in float16, this rounding can change the result by 1
        steps = (round_even if self.ties == "even" else round_away)(ratio) + as_type(zero, x.dtype)
        if self.bits < 8 * zero.dtype.itemsize:  # otherwise the cast saturates
            low = -(1 << self.bits - 1) if zero.dtype.kind == "i" else 0
            steps = clip(steps, low, low + (1 << self.bits) - 1)
        return cast(steps, zero.dtype)


@dataclass(frozen=True)
class Dequantize(WeightFormat):
    """(stored - zero) * scale. The zero point has the stored type, or is a float."""

    def result(self, stored: Value, scale: Value, zero: Value) -> DType:
        expect_kind("dequantizing", stored, "iu")
        expect_kind("a scale", scale, "f")
        fits = zero.dtype == stored.dtype or zero.dtype.kind == "f"
        expect(fits, f"a zero point of {zero.dtype} for a tensor of {stored.dtype}")
        return np.dtype(np.float32)

    def decode(self, codes: Value, scale: Value, zero: Value) -> Value:
        return cast(centered(codes, zero), np.float32) * cast(scale, np.float32)

    def zero(self, codes: Value, scale: Value, zero: Value) -> Value | None:
        return zero if zero.dtype == codes.dtype else None


@dataclass(frozen=True)
class Exact(Composite):
    """One tensor in two forms, which differ by the rounding of quantized numbers.

    The first is in the integer arithmetic that the file's format prescribes, and Ferrule runs it.
    The second is float operators between `Dequantize` and `Quantize`, which other engines know.
    """

    is_optional: bool = False  # whether the file only permits the first, and means the second

    def infer(self, exact: Value, approximate: Value) -> Type:
        expect(exact.type == approximate.type, f"{approximate.type} stands for {exact.type}")
        return exact.type

    def simplify(self, exact: Value, approximate: Value) -> Value | None:
        return exact if exact.constant else None

    def expand(self, exact: Value, approximate: Value) -> Value:
        return exact

    def for_entry(self, node: Node, axis: int) -> tuple[Op, Sequence[int | None]] | None:
        return self, [axis] * len(node.inputs)


@dataclass(frozen=True)
class Unpack(Composite):
    """Each byte of the last axis as the several narrow integers in it, the lowest bits first."""

    bits: int
    is_signed: bool = False
    keeps_recipe = True

    def infer(self, packed: Value) -> Type:
        fits = packed.dtype == np.uint8 and packed.rank
        expect(fits, f"expected a list of packed bytes, not {packed.type}")
        shape = (*packed.shape[:-1], packed.shape[-1] * (8 // self.bits))
        return Type(np.dtype(np.int8 if self.is_signed else np.uint8), shape)

    def expand(self, packed: Value) -> Value:
        dtype, shape = self.infer(packed)
        unused = 8 - self.bits
        raised = cast(unsqueeze(packed, -1), dtype) << np.arange(unused, -1, -self.bits)
        return reshape(raised >> unused, shape)

    def evaluate(self, packed: Array) -> Array:
        """Uses a table of all 256 bytes, since NumPy is slow along a very short axis."""
        fields = super().evaluate(np.arange(256, dtype=np.uint8))
        return np.take(fields.view(f"u{8 // self.bits}"), packed).view(fields.dtype)


def centered(stored: Value, zero: Value) -> Value:
    """`stored - zero`, in a type wide enough to hold it."""
    wide = np.float32 if zero.dtype.kind == "f" else np.promote_types(stored.dtype, np.int32)
    return cast(stored, wide) - cast(zero, wide)


def quantize(
    x: Value,
    scale: Value,
    zero: Value,
    *,
    bits: int = 0,
    axis: int = 0,
    block: int = 0,
    ties: Ties = "even",
) -> Value:
    """`bits` is the zero point's own width by default."""
    return pointwise(Quantize(bits or 8 * zero.dtype.itemsize, axis, block, ties), x, scale, zero)


def dequantize(
    stored: Value, scale: Value, zero: Value, *, bits: int = 0, axis: int = 0, block: int = 0
) -> Value:
    return pointwise(
        Dequantize(bits or 8 * stored.dtype.itemsize, axis, block), stored, scale, zero
    )


def exactly(exact: Value, approximate: Value, is_optional: bool = False) -> Value:
    """See `Exact`."""
    return apply(Exact(is_optional), exact, approximate)


def unpack(packed: Value, bits: int, is_signed: bool = False) -> Value:
    return apply(Unpack(bits, is_signed), packed)

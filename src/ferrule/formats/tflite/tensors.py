"""Tensors as a file declares them, and as importers see them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.common.checks import expect_rank as expect_rank
from ferrule.formats.common.checks import single as single
from ferrule.formats.common.small_floats import bfloat16
from ferrule.graph import Array, DType, Value, constant


class Affine(NamedTuple):
    """real = scale * (stored - zero), with one pair or with one for each entry of `axis`."""

    scales: Array
    zeros: Array
    axis: int | None = None


@dataclass(eq=False)
class Spec:
    """What the file says about a tensor."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    varying: tuple[int, ...] = ()  # the axes whose size may change
    affine: Affine | None = None
    stored: Value | None = None  # a constant, or a variable's first value
    bits: int = 0  # of each element, where that is less than its type holds
    is_variable: bool = False
    has_rank: bool = True  # tells a scalar from a tensor of any rank, as both have no `shape`
    type_name: str = ""  # in the schema, which tells what `dtype` cannot
    defect: str = ""  # why it cannot be used; that matters only if the outputs need it

    @property
    def declared(self) -> DType:
        """Operators see bfloat16 as float32."""
        return bfloat16() if self.type_name == "BFLOAT16" else self.dtype

    @property
    def is_list(self) -> bool:
        return self.type_name == "VARIANT"

    @property
    def is_complex(self) -> bool:
        """Whether it is a complex tensor, or a part of one."""
        return self.type_name == "COMPLEX64"

    @property
    def is_quantized(self) -> bool:
        """Wider integers may carry a scale too, but arithmetic takes them as they are."""
        return self.affine is not None and self.dtype.itemsize <= 2

    @property
    def parameters(self) -> Affine:
        if self.affine is None:
            raise FerruleError(f"tensor {self.name!r} ({self.dtype}) has no scale and zero point")
        return self.affine

    @property
    def scale(self) -> float:
        return float(self._single(self.parameters.scales))

    @property
    def zero(self) -> int:
        return int(self._single(self.parameters.zeros))

    @property
    def scale_and_zero(self) -> tuple[Value, Value]:
        """As constants that broadcast against the tensor."""
        scales, zeros = (along_axis(self, numbers) for numbers in self.parameters[:2])
        return constant(scales, np.float32), constant(zeros, self.dtype)

    @property
    def limits(self) -> tuple[int, int]:
        return int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)

    @property
    def first_value(self) -> Value:
        """A constant's contents. An empty tensor, or a variable that nothing has set, is zeros."""
        if self.stored is not None:
            return self.stored
        zero = np.array(self.zero if self.is_quantized else 0, self.dtype)
        return constant(np.broadcast_to(zero, self.shape))

    def _single(self, numbers: Array) -> Any:
        ops.expect((numbers == numbers[0]).all(), f"tensor {self.name!r} must have one scale")
        return numbers[0]


@dataclass(frozen=True)
class Tensor:
    """A graph value, with the parameters that give its integers their meaning."""

    value: Value
    spec: Spec

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def scale(self) -> float:
        return self.spec.scale

    @property
    def zero(self) -> int:
        return self.spec.zero

    def centered(self, dtype: type[np.integer] = np.int32) -> Value:
        """The stored integers, widened, less their zero point."""
        return ops.as_type(self.value, dtype) - along_axis(self.spec, self.spec.parameters.zeros)

    def signed(self) -> Tensor:
        """As the weights of a float layer, where UINT8 holds int8 bytes and has no zero point."""
        if self.dtype != np.uint8 or self.spec.affine is None:
            return self
        affine = self.spec.affine._replace(zeros=np.zeros_like(self.spec.affine.zeros))
        value = ops.cast(self.value, np.int8)
        return Tensor(value, replace(self.spec, dtype=value.dtype, affine=affine))

    def expect_no_unsigned_zero(self) -> None:
        """Most of LiteRT's float layers refuse this: it leaves the meaning of the bytes open."""
        shifted = self.dtype == np.uint8 and self.spec.affine and self.spec.affine.zeros.any()
        cause = "UINT8 weights of a float layer hold int8 bytes, so they cannot have a zero point"
        ops.expect(not shifted, f"tensor {self.spec.name!r}: {cause}")

    def real(self) -> Value:
        """The numbers that the tensor stands for."""
        if not self.spec.is_quantized:
            return self.value
        return ops.dequantize(self.value, *self.spec.scale_and_zero, bits=self.spec.bits)


def collapsed(numbers: Array | float) -> Array:
    """Per-channel numbers, or a scalar if they are all equal."""
    array = np.asarray(numbers)
    return np.asarray(array.flat[0]) if (array == array.flat[0]).all() else array


def along_axis(spec: Spec, numbers: Array) -> Array:
    """One of a tensor's quantization parameters, shaped to broadcast against it."""
    axis = spec.parameters.axis
    trailing = 0 if axis is None else len(spec.shape) - 1 - axis
    return collapsed(numbers.reshape(-1, *[1] * trailing))

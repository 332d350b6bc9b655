"""Turning the numbers that a user gives into the type that an input takes, and back."""

import numpy as np

from ferrule.errors import FerruleError
from ferrule.formats import Quantization, TensorInfo
from ferrule.graph import Array, DType


def convert(array: Array, info: TensorInfo) -> Array:
    """For a quantized input, integers are its stored values and floats are real values."""
    if info.is_small_float and array.dtype == np.dtype(f"V{info.dtype.itemsize}"):
        return np.asarray(array, order="C").view(info.dtype)  # all that `np.save` keeps of them
    if array.dtype.kind not in "biuf":
        raise FerruleError(f"expected numbers, got {array.dtype}")
    if info.quantization is None or array.dtype.kind != "f":
        return cast(array, info.dtype)
    stored = quantize(array, info)
    if fits(array, info.dtype) and not np.array_equal(array, stored):
        raise FerruleError(
            f"these whole numbers in {array.dtype.name} could be real values or stored "
            f"{info.dtype} ones: give the stored values, as integers"
        )
    return stored


def cast(array: Array, dtype: DType) -> Array:
    if not fits(array, dtype):
        raise FerruleError(f"some of these {array.dtype.name} values do not fit in {dtype}")
    return array.astype(dtype, order="C")


def fits(array: Array, dtype: DType) -> bool:
    """Floats may round but not overflow. Integers must be exact."""
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
    if dtype.kind in "biu":
        return np.array_equal(result, array)
    if dtype.name == "float4_e2m1fn" and (abs(array) >= 7).any():  # it has no infinity to show that
        return False
    return np.array_equal(np.isfinite(result), np.isfinite(array))


def quantize(real: Array, info: TensorInfo) -> Array:
    """Real values in the input's type, rounded and clamped if it is quantized."""
    if info.quantization is None:
        return cast(real, info.dtype)
    if np.isnan(real).any():
        raise FerruleError("NaN cannot be quantized")
    scale, zero_point = parameters(info.quantization, real)
    limits = np.iinfo(info.dtype)
    stored = np.clip(np.rint(real / scale) + zero_point, limits.min, limits.max)
    return np.asarray(stored, info.dtype, order="C")


def dequantize(stored: Array, info: TensorInfo) -> Array:
    if info.quantization is None:
        return stored.astype(np.float64)
    scale, zero_point = parameters(info.quantization, stored)
    return np.asarray((stored - zero_point) * scale)


def plain(array: Array) -> Array:
    """The same values, in a type that NumPy prints, saves and loads with no help."""
    return array.astype(np.float32) if TensorInfo("", array.dtype, None).is_small_float else array


def parameters(q: Quantization, array: Array) -> tuple[Array, Array]:
    """The scale and zero point, shaped to broadcast over `array`."""
    shape = [1] * array.ndim
    if q.axis is not None and len(q.scale) > 1:
        if array.ndim <= q.axis or array.shape[q.axis] != len(q.scale):
            raise FerruleError(f"expected {len(q.scale)} entries along axis {q.axis}")
        shape[q.axis] = -1
    return np.reshape(q.scale, shape), np.reshape(q.zero_point, shape)

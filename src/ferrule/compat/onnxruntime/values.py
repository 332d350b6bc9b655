"""`OrtValue`: here, a NumPy array by another name."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from ferrule.compat.onnxruntime.metadata import type_name
from ferrule.compat.standin import BadCall
from ferrule.graph import Array, DType

NARROW = "int2", "uint2", "int4", "uint4", "float4", "float6"


def expect_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise BadCall(f"the device must be 'cpu', not {device_type!r}")


def dtype_of(element_type: Any) -> DType:
    """From a NumPy type, or from ONNX's number for one."""
    if isinstance(element_type, int):
        from onnx import helper  # which a warm start does without

        element_type = helper.tensor_dtype_to_np_dtype(element_type)
    dtype: DType = np.dtype(element_type)
    return dtype


def overwrite(target: Array, source: Array) -> None:
    if (target.dtype, target.shape) != (source.dtype, source.shape):
        room, given = (f"{x.dtype} {list(x.shape)}" for x in (target, source))
        raise BadCall(f"a buffer of {room} cannot hold {given}")
    if not target.flags.writeable:
        raise BadCall("the buffer is read-only")
    target[...] = source


class OrtValue:
    def __init__(self, array: Array) -> None:
        self._array = array

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """It shares the array's memory, if that is contiguous."""
        expect_cpu(device_type)
        return OrtValue(np.asarray(numpy_obj, order="C"))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: object = None,
    ) -> OrtValue:
        expect_cpu(device_type)
        return OrtValue(np.zeros(shape, dtype_of(element_type)))

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(data: Array, /, onnx_element_type: int) -> OrtValue:
        """The same bits, as another type."""
        dtype = dtype_of(onnx_element_type)
        # ONNX Runtime packs the types that are narrower than a byte, and NumPy does not.
        if dtype.itemsize != data.itemsize or dtype.name.startswith(NARROW):
            raise BadCall(f"an array of {data.dtype} cannot be viewed as {dtype}")
        return OrtValue(np.asarray(data, order="C").view(dtype))

    @staticmethod
    def from_dlpack(data: Any, /) -> OrtValue:
        """It shares the memory of a tensor, or of the capsule that one gave."""
        given = (
            data if hasattr(data, "__dlpack__") else SimpleNamespace(__dlpack__=lambda **_: data)
        )
        try:
            array = np.from_dlpack(given)
        except (BufferError, RuntimeError, ValueError) as error:
            raise BadCall(f"cannot take the tensor through DLPack: {error}") from error
        if not array.flags.c_contiguous:
            raise BadCall("a tensor that comes through DLPack must be contiguous")
        return OrtValue(array)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    to_dlpack = __dlpack__

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    @property
    def _ortvalue(self) -> OrtValue:
        """Clients reach for the native object that ONNX Runtime wraps."""
        return self

    def numpy(self) -> Array:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def update_inplace(self, data: Array | OrtValue) -> None:
        overwrite(self._array, np.asarray(data))

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def element_type(self) -> int:
        from onnx import helper

        return int(helper.np_dtype_to_tensor_dtype(self._array.dtype))

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    is_tensor_sequence = is_sparse_tensor

    def as_sparse_tensor(*_: object) -> NoReturn:
        raise BadCall("Ferrule has no sparse tensors")

    ort_value_from_sparse_tensor = as_sparse_tensor


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise BadCall(f"cannot copy {len(src)} tensors into {len(dst)}")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)


class NoValue(OrtValue):
    """A bound output that no run has made yet."""

    def __init__(self) -> None:
        pass

    @property
    def _array(self) -> Array:  # type: ignore[override]
        raise BadCall("the output has no value until the session runs")

    def is_tensor(self) -> bool:
        return False

    has_value = is_tensor

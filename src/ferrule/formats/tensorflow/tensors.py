"""TensorFlow's types, shapes and constants as Ferrule's."""

import math

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.common.small_floats import bfloat16, from_codes, is_bfloat16, rounded_to
from ferrule.formats.limits import expect_expandable, expect_shape
from ferrule.formats.tensorflow.items import Complex
from ferrule.formats.tensorflow.messages import TYPE_NAMES, Message
from ferrule.graph import Array, DType, Value, constant
from ferrule.graph.values import MOST_AXES
from ferrule.ops import expect

# Each type as operators see it, and the field that lists a constant's values.
TYPES = {
    "bool": ("bool", "bool_val"),
    "half": ("float16", "half_val"),
    "bfloat16": ("float32", "half_val"),
    "float": ("float32", "float_val"),
    "double": ("float64", "double_val"),
    "complex64": ("complex64", "scomplex_val"),
    "complex128": ("complex128", "dcomplex_val"),
    **{name: (name, "int_val") for name in ("int8", "int16", "int32", "uint8", "uint16")},
    **{f"q{name}": (name, "int_val") for name in ("int8", "int16", "int32", "uint8", "uint16")},
    **{name: (name, f"{name}_val") for name in ("int64", "uint32", "uint64")},
}


class TypeName(str):
    """A type attribute, for an importer that must tell bfloat16 from float32."""


def type_name(number: int) -> str:
    known = 0 <= number < 200 and number % 100 < len(TYPE_NAMES)
    return TYPE_NAMES[number % 100] if known else f"type {number}"


def dtype_of(name: str) -> DType:
    expect(name in TYPES, f"{name} tensors are not supported")
    return np.dtype(TYPES[name][0])


def declared_dtype(name: str) -> DType:
    """The type as it is stored, and as an input or output has it."""
    return bfloat16() if name == "bfloat16" else dtype_of(name)


def cast_to(x: Value, name: str) -> Value:
    return rounded_to(x, bfloat16()) if name == "bfloat16" else ops.cast(x, dtype_of(name))


def shape_of(shape: Message) -> tuple[int, ...] | None:
    """None is any rank, and -1 any size."""
    expect(
        len(shape.dim) <= MOST_AXES, f"it has {len(shape.dim)} axes, and the limit is {MOST_AXES}"
    )
    return None if shape.unknown_rank else tuple(max(dim.size, -1) for dim in shape.dim)


def from_bytes(data: bytes, dtype: DType, shape: Message) -> Array:
    dims = _stored_shape(shape)
    fits = len(data) == math.prod(dims) * dtype.itemsize
    expect(fits, f"{len(data)} bytes of data for {dtype}{list(dims)}")
    array = np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)
    return array.reshape(dims)


def read_tensor(tensor: Message) -> Value | Complex:
    name = type_name(tensor.dtype)
    dtype = declared_dtype(name)
    if content := tensor.tensor_content:
        return as_item(from_bytes(content, dtype, tensor.tensor_shape))
    dims, listed = _stored_shape(tensor.tensor_shape), np.array(getattr(tensor, TYPES[name][1]))
    expect_expandable(dims, dtype)  # the last value stands for all the rest
    if dtype.kind == "c":
        expect(listed.size % 2 == 0, "a complex number has only one part")
        listed = listed.astype(np.float64).view(np.complex128)
    are_bits = TYPES[name][1] == "half_val"
    values = listed.astype(np.uint16).view(dtype) if are_bits else listed.astype(dtype)
    size = math.prod(dims)
    expect(values.size <= size or not size, f"{values.size} values for the shape {list(dims)}")
    if values.size <= 1 or not size:
        return as_item(np.broadcast_to(values[0] if values.size else np.zeros((), dtype), dims))
    return as_item(np.pad(values, (0, size - values.size), "edge").reshape(dims))


def as_item(array: Array) -> Value | Complex:
    if array.dtype.kind == "c":
        return Complex(constant(array.real), constant(array.imag))
    if is_bfloat16(array.dtype):
        return from_codes(constant(array.view(np.uint16)), bfloat16())
    return constant(array)


def _stored_shape(shape: Message) -> tuple[int, ...]:
    dims = shape_of(shape)
    if dims is None or -1 in dims:
        raise FerruleError("a constant's shape is not known")
    expect_shape(dims)
    return dims

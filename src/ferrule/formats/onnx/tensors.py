"""Element types, declared shapes, and the tensors stored in a model or beside it."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ferrule.errors import FerruleError, blame
from ferrule.formats.limits import expect_shape
from ferrule.formats.onnx.messages import TensorProto, ValueInfoProto
from ferrule.formats.side_files import read_side_file
from ferrule.formats.source import TensorInfo
from ferrule.graph import Array, DType, Value, constant
from ferrule.ops import expect

TYPE_NAMES = {code: name for name, code in TensorProto.DataType.items()}
PLAIN = {"BOOL": "bool", "FLOAT16": "float16", "FLOAT": "float32", "DOUBLE": "float64"} | {
    f"{sign}int{bits}".upper(): f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
LISTS = {"FLOAT": "float_data", "DOUBLE": "double_data", "INT64": "int64_data"}  # else int32_data
LISTS |= dict.fromkeys(["UINT32", "UINT64"], "uint64_data")
NARROW = {"INT4": (-8, 7), "UINT4": (0, 15), "INT2": (-2, 1), "UINT2": (0, 3)}


@dataclass(eq=False, repr=False)
class Widened(Value):
    """A constant of integers narrower than a byte, held one to a byte."""

    limits: tuple[int, int] = (0, 0)


def dtype_of(code: int) -> DType:
    name = TYPE_NAMES.get(code, str(code))
    expect(name in PLAIN, f"tensors of type {name} are not supported")
    return np.dtype(PLAIN[name])


def code_of(dtype: DType) -> int:
    return next(int(code) for code, name in TYPE_NAMES.items() if PLAIN.get(name) == dtype.name)


def from_array(array: Array, code: int) -> Value:
    """A constant of the type with this ONNX code."""
    if (limits := NARROW.get(TYPE_NAMES.get(code, ""))) is None:
        return constant(array, dtype_of(code))
    wide = constant(array.astype(np.int8 if limits[0] else np.uint8))
    return Widened(wide.dtype, wide.shape, data=wide.data, limits=limits)


def is_typed(info: ValueInfoProto) -> bool:
    kind = info.type.WhichOneof("value")
    return bool(info.type.tensor_type.elem_type) if kind == "tensor_type" else kind is not None


def describe(info: ValueInfoProto) -> TensorInfo:
    with blame(f"tensor {info.name!r}"):
        expect(isinstance(info.name, str), "its name is not UTF-8")  # protobuf then gives bytes
        optional = info.type.HasField("optional_type")  # it must then be given all the same
        kind = info.type.optional_type.elem_type if optional else info.type
        expect(
            kind.HasField("tensor_type"),
            "sequences and maps are not supported as inputs or outputs",
        )
        declared = kind.tensor_type
        shape = tuple(
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else str(dim.dim_param or "?")
            for dim in declared.shape.dim
        )
        dtype = dtype_of(declared.elem_type)
        return TensorInfo(info.name, dtype, shape if declared.HasField("shape") else None)


class TensorReader:
    """Turns stored tensors into constants, hashing whatever it reads from side files."""

    def __init__(self, folder: Path | None, weights: Mapping[str, memoryview]) -> None:
        self.folder, self.weights = folder and folder.absolute(), weights
        self.digests: dict[tuple[str, int, int], str] = {}

    @property
    def digest(self) -> str:
        listed = repr(sorted(self.digests.items())).encode()
        return hashlib.sha256(listed).hexdigest() if self.digests else ""

    def read(self, tensor: TensorProto) -> Value:
        name = tensor.name
        with blame(f"tensor {name!r}"):
            if TYPE_NAMES.get(tensor.data_type) not in NARROW:
                dtype_of(tensor.data_type)
            expect_shape(tensor.dims)
            try:
                array = _decoded(tensor, self._raw(tensor))
            except (ValueError, TypeError) as error:
                raise FerruleError(f"its data is damaged: {error}") from error
            if array.dtype == bool:
                array = array.view(np.uint8) != 0  # a stored byte may be any number
            return replace(from_array(array, tensor.data_type), name=name)

    def _raw(self, tensor: TensorProto) -> bytes | memoryview | None:
        if tensor.data_location == TensorProto.EXTERNAL:
            return self._fetch(tensor)
        return (
            tensor.raw_data if tensor.HasField("raw_data") else self.weights.get(tensor.doc_string)
        )

    def _fetch(self, tensor: TensorProto) -> bytes:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        location = str(fields.get("location", ""))
        if self.folder is None:
            raise FerruleError(f"it is in the side file {location!r}: load the model by its path")
        offset, length = int(fields.get("offset", 0)), _byte_count(tensor)
        stated = int(fields.get("length", length))
        expect(stated == length, f"{stated} bytes of data for the shape {list(tensor.dims)}")
        with blame(f"the side file {location!r}"):
            data = read_side_file(self.folder, location, offset, length)
        self.digests[location, offset, length] = hashlib.sha256(data).hexdigest()
        return data


def _decoded(tensor: TensorProto, raw: bytes | memoryview | None) -> Array:
    expect(not tensor.HasField("segment"), "it is stored in segments, which is not supported")
    name, count = TYPE_NAMES[tensor.data_type], math.prod(tensor.dims)
    dtype = np.dtype(PLAIN.get(name, np.uint8))
    if raw is not None:
        flat = np.frombuffer(raw, dtype)
    else:  # float16 is listed as its bits
        listed = np.array(getattr(tensor, LISTS.get(name, "int32_data")))
        flat = listed.astype(np.uint16 if name == "FLOAT16" else dtype).view(dtype)
    if name in NARROW:  # the low bits of each byte come first
        low, high = NARROW[name]
        bits = (high - low).bit_length()
        fields = (flat[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & high - low).reshape(-1)
        flat = (fields[:count].view(np.int8) ^ -low) + low
    return flat.reshape(tuple(tensor.dims))


def _byte_count(tensor: TensorProto) -> int:
    limits = NARROW.get(TYPE_NAMES[tensor.data_type])
    bits = (
        (limits[1] - limits[0]).bit_length() if limits else 8 * dtype_of(tensor.data_type).itemsize
    )
    return (math.prod(tensor.dims) * bits + 7) // 8

"""Element types, declared shapes, and the tensors stored in a model or beside it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ferrule.errors import FerruleError, blame
from ferrule.formats.common.bits import unpacked
from ferrule.formats.common.small_floats import from_codes
from ferrule.formats.fetch import ModelFile
from ferrule.formats.limits import expect_shape
from ferrule.formats.onnx.messages import TensorProto, ValueInfoProto
from ferrule.formats.source import TensorInfo
from ferrule.graph import DType, Value, constant
from ferrule.ops import expect
from ferrule.ops.weight_formats import floats

TYPE_NAMES = {code: name for name, code in TensorProto.DataType.items()}
PLAIN = {"BOOL": "bool", "FLOAT16": "float16", "FLOAT": "float32", "DOUBLE": "float64"} | {
    f"{sign}int{bits}".upper(): f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
LISTS = {"FLOAT": "float_data", "DOUBLE": "double_data", "INT64": "int64_data"}  # else int32_data
LISTS |= dict.fromkeys(["UINT32", "UINT64"], "uint64_data")
SUB_BYTE = {"INT4": 4, "UINT4": 4, "INT2": 2, "UINT2": 2}  # their bits
PACKED = SUB_BYTE | {"FLOAT4E2M1": 4}
SMALL_FLOATS = {
    "BFLOAT16": "bfloat16",
    "FLOAT8E4M3FN": "float8_e4m3fn",
    "FLOAT8E4M3FNUZ": "float8_e4m3fnuz",
    "FLOAT8E5M2": "float8_e5m2",
    "FLOAT8E5M2FNUZ": "float8_e5m2fnuz",
    "FLOAT8E8M0": "float8_e8m0fnu",
    "FLOAT4E2M1": "float4_e2m1fn",
}
STORED_AS: dict[str, DType] = dict.fromkeys(["BOOL", *SUB_BYTE, *SMALL_FLOATS], np.dtype("u1"))
STORED_AS["BFLOAT16"] = np.dtype("u2")


@dataclass(eq=False, repr=False)
class SubByte(Value):
    """A constant of integers narrower than a byte, with one to each element."""

    bits: int = 0


def bits_of(x: Value) -> int:
    return x.bits if isinstance(x, SubByte) else 8 * x.dtype.itemsize


def small_float(code: int) -> DType | None:
    name = SMALL_FLOATS.get(TYPE_NAMES.get(code, ""))
    return floats.small_float(name) if name else None


def dtype_of(code: int) -> DType:
    """The type that importers see, which for bfloat16 is float32."""
    name = "FLOAT" if code == TensorProto.BFLOAT16 else TYPE_NAMES.get(code, str(code))
    expect(name in PLAIN, f"tensors of type {name} are not supported")
    return np.dtype(PLAIN[name])


def code_of(dtype: DType) -> int:
    return next(int(code) for code, name in TYPE_NAMES.items() if PLAIN.get(name) == dtype.name)


def zero_of(code: int) -> Value:
    """A scalar of the type with this ONNX code."""
    if (name := TYPE_NAMES.get(code, "")) in PACKED:
        return _decoded(constant([0], np.uint8), name, ())
    if name in SMALL_FLOATS:
        return _decoded(constant(0, STORED_AS[name]), name, ())
    return constant(0, dtype_of(code))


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
        dtype = small_float(declared.elem_type) or dtype_of(declared.elem_type)
        return TensorInfo(info.name, dtype, shape if declared.HasField("shape") else None)


@dataclass(frozen=True)
class TensorReader:
    """Turns stored tensors into constants. Large ones stay in their files."""

    file: ModelFile
    places: Mapping[str, range]  # see `without_weights`

    def read(self, tensor: TensorProto) -> Value:
        with blame(f"tensor {tensor.name!r}"):
            kind, shape = TYPE_NAMES.get(tensor.data_type, ""), tuple(tensor.dims)
            dtype = STORED_AS[kind] if kind in STORED_AS else dtype_of(tensor.data_type)
            expect_shape(shape)
            expect(
                not tensor.HasField("segment"), "it is stored in segments, which is not supported"
            )
            units = (-(-math.prod(shape) * PACKED[kind] // 8),) if kind in PACKED else shape
            try:
                stored = self._stored(tensor, dtype, units)
            except (ValueError, TypeError) as error:
                raise FerruleError(f"its data is damaged: {error}") from error
            return replace(_decoded(stored, kind, shape), name=tensor.name)

    def _stored(self, tensor: TensorProto, dtype: DType, shape: tuple[int, ...]) -> Value:
        def expect_bytes(count: int) -> None:
            wrong = f"its data is damaged: {count} bytes of data for the shape {list(tensor.dims)}"
            expect(count == math.prod(shape) * dtype.itemsize, wrong)

        if tensor.data_location == TensorProto.EXTERNAL:
            fields = {entry.key: entry.value for entry in tensor.external_data}
            if "length" in fields:
                expect_bytes(int(fields["length"]))
            with blame(f"the side file {(location := str(fields.get('location', '')))!r}"):
                return self.file.side_file(location).constant(
                    int(fields.get("offset", 0)), dtype, shape
                )
        if place := self.places.get(tensor.doc_string):
            expect_bytes(len(place))
            return self.file.constant(place.start, dtype, shape)
        if tensor.HasField("raw_data"):
            return constant(np.frombuffer(tensor.raw_data, dtype).reshape(shape))
        listed = np.array(getattr(tensor, LISTS.get(TYPE_NAMES[tensor.data_type], "int32_data")))
        bits = np.uint16 if dtype == np.float16 else dtype  # float16 is listed as its bits
        return constant(listed.astype(bits).view(dtype).reshape(shape))


def _decoded(stored: Value, kind: str, shape: tuple[int, ...]) -> Value:
    if kind in SUB_BYTE:
        x = unpacked(stored, SUB_BYTE[kind], kind.startswith("INT"), shape)
        return SubByte(x.dtype, x.shape, constant=x.constant, bits=SUB_BYTE[kind])
    if kind in SMALL_FLOATS:
        codes = unpacked(stored, PACKED[kind], False, shape) if kind in PACKED else stored
        return from_codes(codes, floats.small_float(SMALL_FLOATS[kind]))
    return stored > 0 if kind == "BOOL" else stored  # a stored byte may be any number

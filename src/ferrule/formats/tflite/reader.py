"""Reads the flatbuffer once, into plain objects. Weights stay views of the file's bytes."""

from __future__ import annotations

import math
import re
import struct
import sys
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
import tflite

from ferrule.errors import FerruleError
from ferrule.formats.limits import expect_expandable, expect_nodes, expect_shape
from ferrule.formats.tflite.sparse import sparse_coordinates
from ferrule.formats.tflite.tensors import Affine, Spec, along_axis
from ferrule.graph import Array
from ferrule.ops import expect

# What Python raises on following a wrong offset, or on operands that no converter writes.
DAMAGE = (struct.error, LookupError, ValueError, TypeError, AttributeError, ArithmeticError)


def _names(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if not name.startswith("_")}


OPERATORS = _names(tflite.BuiltinOperator)
TYPES = _names(tflite.TensorType)
OPTIONS, MORE_OPTIONS = _names(tflite.BuiltinOptions), _names(tflite.BuiltinOptions2)
DTYPES = {
    name: np.dtype(name.lower())
    for name in TYPES.values()
    if re.fullmatch(r"BOOL|(U?INT|FLOAT)(8|16|32|64)", name)
} | {"INT4": np.dtype(np.int8)}


@dataclass(eq=False)
class Operator:
    kind: str
    name: str
    inputs: list[Spec | None]
    outputs: list[Spec]
    options: dict[str, Any] = field(default_factory=dict)
    intermediates: list[Spec] = field(default_factory=list)
    bodies: list[Subgraph] = field(default_factory=list)  # of a branch or a loop, once flattened


class Subgraph(NamedTuple):
    tensors: list[Spec]
    inputs: list[Spec]
    outputs: list[Spec]
    operators: list[Operator]


class Signature(NamedTuple):
    subgraph: Subgraph
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]


class File(NamedTuple):
    subgraphs: list[Subgraph]
    signatures: dict[str, Signature]


def read_file(data: bytes) -> File:
    try:
        model = tflite.Model.GetRootAs(data, 0)
        expect(model.Version() == 3, f"TFLite schema version {model.Version()} is not supported")
        buffers = [_buffer(table, data) for table in _tables(model, "Buffers")]
        kinds = [_kind(code) for code in _tables(model, "OperatorCodes")]
        subgraphs = [
            _subgraph(table, buffers, kinds, data) for table in _tables(model, "Subgraphs")
        ]
        expect(subgraphs, "the TFLite file has no graph")
        if model.Description():
            _mark_old_scalars([spec for subgraph in subgraphs for spec in subgraph.tensors])
        signatures = {
            _text(table.SignatureKey()): _signature(table, subgraphs[table.SubgraphIndex()])
            for table in _tables(model, "SignatureDefs")
        }
    except DAMAGE as error:
        raise FerruleError(f"the TFLite file is truncated or damaged ({error})") from error
    return File(subgraphs, signatures)


def _mark_old_scalars(specs: list[Spec]) -> None:
    """For a converter's file, which has a description.

    One that is older than `has_rank` leaves it out even beside a shape, and means a scalar by none.
    """
    if any(spec.shape for spec in specs) and not any(spec.has_rank for spec in specs):
        for spec in specs:
            spec.has_rank = True


def _tables(table: Any, name: str) -> list[Any]:
    return [getattr(table, name)(i) for i in range(getattr(table, f"{name}Length")())]


def _vector(table: Any, name: str) -> Array:
    vector = getattr(table, f"{name}AsNumpy")()
    return vector if isinstance(vector, np.ndarray) else np.zeros(0, np.uint8)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _has_newer_fields(table: Any) -> bool:
    """Whether the file sets a field that the `tflite` package would silently skip."""
    raw = table._tab
    vtable = raw.Pos - raw.Get(flatbuffers.number_types.SOffsetTFlags, raw.Pos)
    end = raw.Get(flatbuffers.number_types.VOffsetTFlags, vtable)
    return any(raw.Offset(slot) for slot in range(4 + 2 * _field_count(table.__class__), end, 2))


@cache
def _field_count(table_class: type) -> int:
    builder = flatbuffers.Builder(0)
    sys.modules[table_class.__module__].Start(builder)
    return len(builder.current_vtable)


def _buffer(table: Any, data: bytes) -> Array:
    if table.Offset() > 1:  # files past 2 GiB keep their weights after the flatbuffer
        return np.frombuffer(data, np.uint8, table.Size(), table.Offset())
    return _vector(table, "Data")


def _kind(code: Any) -> str:
    # Files set either field or both. The package's `BuiltinCode` overlooks those with one.
    wide = code._tab.GetSlot(10, 0, flatbuffers.number_types.Int32Flags)
    number = max(wide, code.DeprecatedBuiltinCode())
    name = OPERATORS.get(number, f"builtin operator {number}")
    return _text(code.CustomCode()) if name == "CUSTOM" else name


def _subgraph(table: Any, buffers: list[Array], kinds: list[str], data: bytes) -> Subgraph:
    expect_nodes(table.OperatorsLength())
    tensors = [_tensor(tensor, buffers) for tensor in _tables(table, "Tensors")]
    _make_names_distinct(tensors)
    operators = [
        _operator(operator, index, tensors, kinds, data)
        for index, operator in enumerate(_tables(table, "Operators"))
    ]
    inputs, outputs = (_picked(tensors, table, name) for name in ("Inputs", "Outputs"))
    return Subgraph(tensors, inputs, outputs, operators)


def _picked(tensors: list[Spec], table: Any, name: str) -> list[Spec]:
    # As unsigned, a negative index is out of range and does not count from the end.
    return [tensors[i] for i in _vector(table, name).astype(np.uint32)]


def _make_names_distinct(tensors: list[Spec]) -> None:
    """A tensor with no name, or with the name of an earlier one, becomes `name#index`."""
    taken = Counter(["", *(spec.name for spec in tensors)])
    seen = {""}
    for index, spec in enumerate(tensors):
        if spec.name in seen:
            while spec.name in taken or spec.name in seen:
                spec.name += f"#{index}"
        seen.add(spec.name)


def _signature(table: Any, subgraph: Subgraph) -> Signature:
    inputs, outputs = (
        {_text(x.Name()): subgraph.tensors[x.TensorIndex()] for x in _tables(table, name)}
        for name in ("Inputs", "Outputs")
    )
    return Signature(subgraph, inputs, outputs)


def _operator(
    table: Any, index: int, tensors: list[Spec], kinds: list[str], data: bytes
) -> Operator:
    inputs = [None if i == -1 else tensors[i % 2**32] for i in _vector(table, "Inputs").tolist()]
    outputs = _picked(tensors, table, "Outputs")
    options = _options(OPTIONS, table.BuiltinOptionsType(), table.BuiltinOptions())
    options |= _options(MORE_OPTIONS, table.BuiltinOptions2Type(), table.BuiltinOptions2())
    if (offset := table.LargeCustomOptionsOffset()) > 1:  # after the flatbuffer, as weights may be
        size = table.LargeCustomOptionsSize()
        options["custom_options"] = np.frombuffer(data, np.uint8, size, offset).tobytes()
    elif table.CustomOptionsLength():
        options["custom_options"] = _vector(table, "CustomOptions").tobytes()
    name = outputs[0].name if outputs else f"#{index}"
    intermediates = _picked(tensors, table, "Intermediates")
    return Operator(kinds[table.OpcodeIndex()], name, inputs, outputs, options, intermediates)


def _options(classes: dict[int, str], code: int, raw: Any) -> dict[str, Any]:
    """An options table as keyword arguments, named as in the schema."""
    if not code or raw is None:
        return {}
    if code not in classes:
        return {"newer_than_schema_2_18": True}
    table = getattr(tflite, classes[code])()
    table.Init(raw.Bytes, raw.Pos)
    options: dict[str, Any] = {"newer_than_schema_2_18": True} if _has_newer_fields(table) else {}
    for keyword, getter in _fields(table.__class__).items():
        if hasattr(table, f"{getter}AsNumpy"):
            options[keyword] = _vector(table, getter).tolist()
        else:
            options[keyword] = getattr(table, getter)()
    return options


@cache
def _fields(table_class: type) -> dict[str, str]:
    helpers = r"_.*|Init|GetRootAs.*|.*(HasIdentifier|AsNumpy|Length|IsNone)"
    getters = (name for name in vars(table_class) if not re.fullmatch(helpers, name))
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): name for name in getters}


def _tensor(table: Any, buffers: list[Array]) -> Spec:
    type_name = TYPES.get(table.Type(), f"number {table.Type()}")
    shape = tuple(_vector(table, "Shape").tolist())
    varying = tuple(np.flatnonzero(_vector(table, "ShapeSignature") < 0).tolist())
    spec = Spec(_text(table.Name()), DTYPES.get(type_name, np.dtype(np.void)), shape, varying)
    spec.is_variable, spec.has_rank = table.IsVariable(), table.HasRank()
    try:
        expect(type_name in DTYPES, f"its type, {type_name}, is not supported")
        expect(not _has_newer_fields(table), "external buffers are not supported")
        expect_shape(shape)
        if table.Quantization() and spec.dtype.kind in "iu":
            spec.affine = _affine(table.Quantization(), spec)
        raw = buffers[table.Buffer()] if table.Buffer() else np.zeros(0, np.uint8)
        if raw.size:
            spec.data = _contents(raw, spec, type_name, table.Sparsity())
        _check_zero_scales(spec)
    except FerruleError as error:
        spec.defect = str(error)
    return spec


def _affine(table: Any, spec: Spec) -> Affine | None:
    kind = {1: "custom", 2: "blockwise", 3: "multi-axis"}.get(table.DetailsType(), "this kind of")
    expect(not table.DetailsType(), f"{kind} quantization is not supported")
    scales, zeros = _vector(table, "Scale"), _vector(table, "ZeroPoint").astype(np.int64)
    if not scales.size or (spec.dtype.itemsize > 2 and not scales.all()):
        return None  # a bias's scale is never read, and some converters leave it zero
    bad = scales[~(np.isfinite(scales) & (scales >= 0))]
    expect(not bad.size, f"a scale must be positive and finite, not {bad[:1].sum()}")
    expect(zeros.size in (1, scales.size), f"{scales.size} scales have {zeros.size} zero points")
    low, high = spec.limits
    outside = zeros[(zeros < low) | (zeros > high)]
    expect(not outside.size, f"the zero point {outside[:1].sum()} does not fit in {spec.dtype}")
    if scales.size == 1:
        return Affine(scales, zeros)
    axis = table.QuantizedDimension() if len(spec.shape) != 1 else 0  # old files say 3 for a bias
    fits = 0 <= axis < len(spec.shape) and spec.shape[axis] == scales.size
    expect(fits, f"{scales.size} scales do not match axis {axis} of shape {list(spec.shape)}")
    return Affine(scales, np.broadcast_to(zeros, scales.shape), axis)


def _check_zero_scales(spec: Spec) -> None:
    """Quantizers give a scale of zero to weights that are all zero, such as a pruned channel's."""
    if spec.affine is None or spec.affine.scales.all():
        return
    scales, zeros = (along_axis(spec, numbers) for numbers in spec.affine[:2])
    if spec.data is None or spec.is_variable:  # weights may be computed, as by DENSIFY
        valid = scales.any()
    else:
        valid = ((scales > 0) | (spec.data == zeros)).all()
    expect(valid, "a scale must be positive and finite, not 0.0, unless its weights are all zero")


def _contents(raw: Array, spec: Spec, type_name: str, sparsity: Any) -> Array:
    if sparsity is None:
        return _elements(raw, math.prod(spec.shape), type_name).reshape(spec.shape)
    expect_expandable(spec.shape, spec.dtype)
    places = np.ravel_multi_index(sparse_coordinates(sparsity, spec.shape), spec.shape)
    dense = np.zeros(spec.shape, spec.dtype)
    dense.put(places, _elements(raw, np.size(places), type_name))
    return dense


def _elements(raw: Array, count: int, type_name: str) -> Array:
    needed = (count + 1) // 2 if type_name == "INT4" else count * DTYPES[type_name].itemsize
    expect(raw.size >= needed, f"{raw.size} bytes are too few for {count} elements")
    raw = raw[:needed]
    if type_name == "INT4":  # the low half of each byte comes first
        signed = raw.view(np.int8)
        return np.ravel(np.stack([signed << 4, signed], -1) >> 4)[:count]
    return raw != 0 if type_name == "BOOL" else raw.view(DTYPES[type_name])

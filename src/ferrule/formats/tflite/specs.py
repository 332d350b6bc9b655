"""Reading a subgraph's tensors: their types, quantization and contents."""

import math
import re
from typing import Any, NamedTuple

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.common.bits import unpacked
from ferrule.formats.limits import expect_expandable, expect_shape
from ferrule.formats.snapshot import Snapshot
from ferrule.formats.tflite.fields import enum_names, has_newer_fields, text, vector
from ferrule.formats.tflite.sparse import sparse_coordinates
from ferrule.formats.tflite.tensors import Affine, Spec, along_axis
from ferrule.graph import DType, Value, apply, constant
from ferrule.ops import expect
from ferrule.ops.weight_formats.floats import BFloat16

TYPES = {18: "BFLOAT16", 19: "INT2", 20: "UINT4"} | enum_names(tflite.TensorType)
SUB_BYTE = {"INT2": 2, "INT4": 4, "UINT4": 4}  # their bits
DTYPES: dict[str, DType] = {
    name: np.dtype(name.lower())
    for name in TYPES.values()
    if re.fullmatch(r"BOOL|(U?INT|FLOAT)(8|16|32|64)", name)
} | {
    "INT2": np.dtype("i1"),
    "INT4": np.dtype("i1"),
    "UINT4": np.dtype("u1"),
    "BFLOAT16": np.dtype("f4"),
}
STORED_AS: dict[str, DType] = dict.fromkeys(["BOOL", *SUB_BYTE], np.dtype("u1")) | {
    "BFLOAT16": np.dtype("u2")
}
BLOCKWISE = 2  # among the kinds of quantization details


class Buffers(NamedTuple):
    file: Snapshot
    places: list[range]


def buffer_place(table: Any) -> range:
    if table.Offset() > 1:  # files past 2 GiB keep their weights after the flatbuffer
        start, size = table.Offset(), table.Size()
    else:
        size = table.DataLength()
        start = size and table._tab.Vector(table._tab.Offset(4))
    if start + size > len(table._tab.Bytes):
        raise ValueError("a buffer lies past its end")
    return range(start, start + size)


def read_specs(tables: list[Any], buffers: Buffers) -> list[Spec]:
    specs = [_tensor(table, buffers) for table in tables]
    for spec, table in zip(specs, tables, strict=True):
        if not spec.defect and (q := table.Quantization()) and q.DetailsType() == BLOCKWISE:
            try:
                spec.stored = _in_blocks(spec, q.Details(), specs)
                spec.dtype, spec.bits = spec.stored.dtype, 0
            except FerruleError as error:
                spec.defect = str(error)
    return specs


def _in_blocks(spec: Spec, details: Any, specs: list[Spec]) -> Value:
    """Weights with a scale for each block of their last axis. They count as floats."""
    expect(details is not None, "its blockwise quantization has no details")
    scales, zeros, size = (details.GetSlot(slot, 0, Int32Flags) for slot in (4, 6, 8))
    expect(not details.Offset(10) and size > 0, "its blocks must lie along its last axis")
    if (codes := spec.stored) is None or not codes.rank:
        raise FerruleError("only weights can be quantized in blocks")
    shape = (*codes.shape[:-1], -(-codes.shape[-1] // size))

    def parameter(index: int) -> Value:
        if not 0 <= index < len(specs) or (x := specs[index].stored) is None:
            raise FerruleError("the scales or zero points of its blocks are not constants")
        return ops.reshape(x, shape)

    zero = constant(0, codes.dtype) if zeros < 0 else parameter(zeros)
    zero = zero if zero.dtype == codes.dtype else ops.cast(zero, np.float32)
    last = codes.rank - 1
    return ops.dequantize(codes, parameter(scales), zero, bits=spec.bits, axis=last, block=size)


def _tensor(table: Any, buffers: Buffers) -> Spec:
    type_name = TYPES.get(table.Type(), f"number {table.Type()}")
    shape = tuple(vector(table, "Shape").tolist())
    varying = tuple(np.flatnonzero(vector(table, "ShapeSignature") < 0).tolist())
    spec = Spec(text(table.Name()), DTYPES.get(type_name, np.dtype(np.void)), shape, varying)
    spec.is_variable, spec.has_rank = table.IsVariable(), table.HasRank()
    spec.bits, spec.type_name = SUB_BYTE.get(type_name, 0), type_name
    try:
        is_computed_list = spec.is_list and not (table.Buffer() and buffers.places[table.Buffer()])
        expect(type_name in DTYPES or is_computed_list, f"its type, {type_name}, is not supported")
        expect(not has_newer_fields(table), "external buffers are not supported")
        expect_shape(shape)
        if table.Quantization() and spec.dtype.kind in "iu":
            spec.affine = _affine(table.Quantization(), spec)
        if table.Buffer() and (place := buffers.places[table.Buffer()]):
            spec.stored = _contents(buffers.file, place, spec, type_name, table.Sparsity())
        _check_zero_scales(spec)
    except FerruleError as error:
        spec.defect = str(error)
    return spec


def _affine(table: Any, spec: Spec) -> Affine | None:
    if table.DetailsType() == BLOCKWISE:
        return None
    kind = {1: "custom", 3: "multi-axis"}.get(table.DetailsType(), "this kind of")
    expect(not table.DetailsType(), f"{kind} quantization is not supported")
    scales, zeros = vector(table, "Scale"), vector(table, "ZeroPoint").astype(np.int64)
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
    if spec.stored is None or spec.is_variable:  # weights may be computed, as by DENSIFY
        valid = scales.any()
    else:
        valid = ((scales > 0) | (spec.stored.data == zeros)).all()
    expect(valid, "a scale must be positive and finite, not 0.0, unless its weights are all zero")


def _contents(file: Snapshot, place: range, spec: Spec, type_name: str, sparsity: Any) -> Value:
    if sparsity is None:
        return _elements(file, place, spec.shape, type_name)
    expect_expandable(spec.shape, spec.dtype)
    places = np.ravel_multi_index(sparse_coordinates(sparsity, spec.shape), spec.shape)
    dense = np.zeros(spec.shape, spec.dtype)
    dense.put(places, ops.contents(_elements(file, place, (np.size(places),), type_name)))
    return constant(dense)


def _elements(file: Snapshot, place: range, shape: tuple[int, ...], type_name: str) -> Value:
    dtype, count = STORED_AS.get(type_name, DTYPES[type_name]), math.prod(shape)
    needed = -(-count * SUB_BYTE.get(type_name, 8 * dtype.itemsize) // 8)
    expect(len(place) >= needed, f"{len(place)} bytes are too few for {count} elements")
    if type_name in SUB_BYTE:
        packed = file.constant(place.start, dtype, [needed])
        return unpacked(packed, SUB_BYTE[type_name], type_name.startswith("INT"), shape)
    stored = file.constant(place.start, dtype, shape)
    return (
        apply(BFloat16(), stored)
        if type_name == "BFLOAT16"
        else ops.as_type(stored, DTYPES[type_name])
    )

"""Reads the flatbuffer once, into plain objects. Weights stay in the file."""

from __future__ import annotations

import re
import struct
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
import tflite

from ferrule.errors import FerruleError
from ferrule.formats.limits import expect_nodes
from ferrule.formats.snapshot import Snapshot
from ferrule.formats.tflite.fields import enum_names, has_newer_fields, text, vector
from ferrule.formats.tflite.specs import Buffers, buffer_place, read_specs
from ferrule.formats.tflite.tensors import Spec
from ferrule.ops import expect

# What Python raises on following a wrong offset, or on operands that no converter writes.
DAMAGE = (struct.error, LookupError, ValueError, TypeError, AttributeError, ArithmeticError)

FLEX = "Flex"  # starts the name of a custom operator that is one of TensorFlow's

OPERATORS = enum_names(tflite.BuiltinOperator)
OPTIONS, MORE_OPTIONS = enum_names(tflite.BuiltinOptions), enum_names(tflite.BuiltinOptions2)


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


def read_file(data: bytes, snapshot: Snapshot) -> File:
    try:
        model = tflite.Model.GetRootAs(data, 0)
        expect(model.Version() == 3, f"TFLite schema version {model.Version()} is not supported")
        buffers = Buffers(snapshot, list(map(buffer_place, _tables(model, "Buffers"))))
        kinds = [_kind(code) for code in _tables(model, "OperatorCodes")]
        subgraphs = [
            _subgraph(table, buffers, kinds, data) for table in _tables(model, "Subgraphs")
        ]
        expect(subgraphs, "the TFLite file has no graph")
        if model.Description():
            _mark_old_scalars([spec for subgraph in subgraphs for spec in subgraph.tensors])
        signatures = {
            text(table.SignatureKey()): _signature(table, subgraphs[table.SubgraphIndex()])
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


def _kind(code: Any) -> str:
    # Files set either field or both. The package's `BuiltinCode` overlooks those with one.
    wide = code._tab.GetSlot(10, 0, flatbuffers.number_types.Int32Flags)
    number = max(wide, code.DeprecatedBuiltinCode())
    name = OPERATORS.get(number, f"builtin operator {number}")
    return text(code.CustomCode()) if name == "CUSTOM" else name


def _subgraph(table: Any, buffers: Buffers, kinds: list[str], data: bytes) -> Subgraph:
    expect_nodes(table.OperatorsLength())
    tensors = read_specs(_tables(table, "Tensors"), buffers)
    _make_names_distinct(tensors)
    operators = [
        _operator(operator, index, tensors, kinds, data)
        for index, operator in enumerate(_tables(table, "Operators"))
    ]
    inputs, outputs = (_picked(tensors, table, name) for name in ("Inputs", "Outputs"))
    return Subgraph(tensors, inputs, outputs, operators)


def _picked(tensors: list[Spec], table: Any, name: str) -> list[Spec]:
    # As unsigned, a negative index is out of range and does not count from the end.
    return [tensors[i] for i in vector(table, name).astype(np.uint32)]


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
        {text(x.Name()): subgraph.tensors[x.TensorIndex()] for x in _tables(table, name)}
        for name in ("Inputs", "Outputs")
    )
    return Signature(subgraph, inputs, outputs)


def _operator(
    table: Any, index: int, tensors: list[Spec], kinds: list[str], data: bytes
) -> Operator:
    inputs = [None if i == -1 else tensors[i % 2**32] for i in vector(table, "Inputs").tolist()]
    outputs = _picked(tensors, table, "Outputs")
    options = _options(OPTIONS, table.BuiltinOptionsType(), table.BuiltinOptions())
    options |= _options(MORE_OPTIONS, table.BuiltinOptions2Type(), table.BuiltinOptions2())
    if (offset := table.LargeCustomOptionsOffset()) > 1:  # after the flatbuffer, as weights may be
        size = table.LargeCustomOptionsSize()
        options["custom_options"] = np.frombuffer(data, np.uint8, size, offset).tobytes()
    elif table.CustomOptionsLength():
        options["custom_options"] = vector(table, "CustomOptions").tobytes()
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
    options: dict[str, Any] = {"newer_than_schema_2_18": True} if has_newer_fields(table) else {}
    for keyword, getter in _fields(table.__class__).items():
        if hasattr(table, f"{getter}AsNumpy"):
            options[keyword] = vector(table, getter).tolist()
        else:
            options[keyword] = getattr(table, getter)()
    return options


@cache
def _fields(table_class: type) -> dict[str, str]:
    helpers = r"_.*|Init|GetRootAs.*|.*(HasIdentifier|AsNumpy|Length|IsNone)"
    getters = (name for name in vars(table_class) if not re.fullmatch(helpers, name))
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): name for name in getters}

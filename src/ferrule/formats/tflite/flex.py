"""Flex operators: TensorFlow's own, each with its node in a FlexBuffer.

Between operators a tensor list is the tensor of its rows, or `Blank` while their shape is unknown.
A complex tensor is its two parts, one after the other.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from flatbuffers import flexbuffers

from ferrule.errors import FerruleError, blame
from ferrule.formats.custom import find_custom
from ferrule.formats.tensorflow import IMPORTERS
from ferrule.formats.tensorflow.blocks import Ref, TfStep, TfTrace
from ferrule.formats.tensorflow.items import Complex, Item, TensorList, flatten
from ferrule.formats.tensorflow.messages import Message, as_dict, new, parse
from ferrule.formats.tensorflow.parser import Parser
from ferrule.formats.tensorflow.tables import look_up
from ferrule.formats.tensorflow.tensors import dtype_of, type_name
from ferrule.formats.tflite.reader import DAMAGE, FLEX, Operator
from ferrule.formats.tflite.resources import FIND
from ferrule.formats.tflite.table import TfliteImporter
from ferrule.formats.tflite.tensors import Spec, Tensor
from ferrule.graph import DType, Value
from ferrule.ops import expect
from ferrule.ops.growing import Blank

DAMAGED = "its TensorFlow node is damaged or cut short"


def flex_importer(kind: str) -> TfliteImporter | None:
    name = kind.removeprefix(FLEX)
    if name not in IMPORTERS and not find_custom(name):
        return None
    if kind == FIND:  # `resolve_resources` has put the table's contents among its inputs
        return TfliteImporter(look_up, lambda x: x.value, hints=["custom_options"])

    def call(*inputs: Tensor, custom_options: bytes, outputs: list[Spec]) -> list[Value]:
        attributes = as_dict(_node(custom_options).attr)
        items = list(_items(inputs, _element_dtype(attributes)))
        step = TfStep(kind, name, (Ref(""),) * len(items), attributes=attributes)
        step = Parser(new("Library")).checked(step, frozenset())
        expect(step.importer, f"{step.operator} is not supported")
        # An importer may serve a later version of the operator too, which has more results.
        return flatten(step.run(TfTrace({}, ()), items))[: len(outputs)]

    draws = name in IMPORTERS and IMPORTERS[name].draws
    return TfliteImporter(call, lambda x: x, draws=draws, takes_lists=True)


def table_name(table: Operator) -> bytes:
    with blame(f"node {table.name!r} ({table.kind})"):
        node = _node(table.options.get("custom_options", b""))
    shared = as_dict(node.attr).get("shared_name")
    return bytes(shared.s) if shared and shared.s else table.name.encode()


def _node(raw: bytes) -> Message:
    """The options are a list of two strings: the operator's name, and the node."""
    try:
        data = bytes(flexbuffers.GetRoot(raw).AsVector[1].AsStringBytes)
    except DAMAGE as error:
        raise FerruleError(DAMAGED) from error
    return parse("Node", data, DAMAGED)


def _element_dtype(attributes: dict[str, Message]) -> DType:
    """An operator that does not name it reads only a list's length."""
    named = attributes.get("element_dtype")
    return np.dtype(bool) if named is None else dtype_of(type_name(named.type))


def _items(tensors: Sequence[Tensor], element: DType) -> Iterator[Item]:
    supply = iter(tensors)
    for x in supply:
        if x.spec.is_complex:
            yield Complex(x.value, next(supply).value)
        elif x.spec.is_list:
            is_blank = isinstance(x.value, Blank)
            yield TensorList(element, x.value.shape[0] if is_blank else x.value)
        else:
            yield x.value

"""A user's operator as an importer. Each attribute is read by the field that the file sets."""

from collections.abc import Mapping
from typing import Any

from ferrule.errors import FerruleError, blame
from ferrule.formats.custom import UserOperator
from ferrule.formats.tensorflow.messages import Message
from ferrule.formats.tensorflow.registry import RESTATED, TfImporter
from ferrule.formats.tensorflow.tensors import dtype_of, read_tensor, shape_of, type_name
from ferrule.graph import Value
from ferrule.ops import expect

READERS: dict[str, Any] = {
    "i": int,
    "f": float,
    "b": bool,
    "s": lambda text: text.decode(errors="replace"),
    "type": lambda code: dtype_of(type_name(code)),
    "shape": shape_of,
    "tensor": read_tensor,
}


def custom_importer(
    custom: UserOperator, messages: Mapping[str, Message], in_function: bool
) -> TfImporter:
    attributes = {}
    for name, message in messages.items():
        if name in custom.parameters or not RESTATED.fullmatch(name):
            with blame(f"the attribute {name!r}"):
                attributes[name] = _read(message)

    def call(*inputs: Value) -> list[Value]:
        results = custom(inputs, attributes)
        # A function picks outputs by names that only TensorFlow's definition of the operator has.
        expect(len(results) == 1 or not in_function, "inside a function, it may have one output")
        return results

    return TfImporter(call)


def _read(message: Message) -> Any:
    if (kind := message.WhichOneof("value") or "list") == "list":
        fields = message.list.ListFields()
        return [_reader(field.name)(item) for field, items in fields for item in items]
    return _reader(kind)(getattr(message, kind))


def _reader(kind: str) -> Any:
    if kind not in READERS:
        raise FerruleError(f"its field {kind!r} is not supported")
    return READERS[kind]

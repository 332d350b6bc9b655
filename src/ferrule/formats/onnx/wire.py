"""Leaving a model's large weights in its file. Protobuf would copy each of them twice."""

import os
from collections.abc import Iterator

PATH = (7, 5, 9)  # the fields ModelProto.graph, GraphProto.initializer and TensorProto.raw_data
DOC_STRING = 12  # of a TensorProto
LARGE = 1 << 16  # bytes
VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5  # protobuf's wire types


def without_weights(data: bytes) -> tuple[bytes, dict[str, range]]:
    """The model without large raw data, and where that lies, by the `doc_string` in its place."""
    weights: dict[str, range] = {}

    def stripped(message: memoryview, offset: int, depth: int) -> bytes:
        parts: list[bytes | memoryview] = []
        for number, whole, payload in _fields(message):
            offset += len(whole)
            if number != PATH[depth] or len(payload) < LARGE:
                parts.append(whole)
            elif depth < len(PATH) - 1:
                parts.append(
                    _delimited(number, stripped(payload, offset - len(payload), depth + 1))
                )
            else:
                weights[token := os.urandom(8).hex()] = range(offset - len(payload), offset)
                others = (whole for other, whole, _ in _fields(message) if other != number)
                return b"".join([*others, _delimited(DOC_STRING, token.encode())])
        return b"".join(parts)

    try:
        return stripped(memoryview(data), 0, 0) if len(data) > LARGE else data, weights
    except (IndexError, KeyError):  # protobuf will say what is wrong
        return data, {}


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's number, all its bytes, and those after its tag and length."""
    end = 0
    while (start := end) < len(message):
        tag, at = _varint(message, start)
        if tag & 7 == DELIMITED:
            size, at = _varint(message, at)
        elif tag & 7 == VARINT:
            size = _varint(message, at)[1] - at
        else:
            size = {FIXED64: 8, FIXED32: 4}[tag & 7]
        # No field has the number 0. A file of zeros would otherwise be millions of them.
        if (end := at + size) > len(message) or not tag >> 3:
            raise IndexError
        yield tag >> 3, message[start:end], message[at:end]


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """The number there, and where it ends."""
    number = 0
    for i in range(10):
        number |= (data[at + i] & 0x7F) << 7 * i
        if data[at + i] < 0x80:
            return number, at + i + 1
    raise IndexError


def _delimited(number: int, payload: bytes) -> bytes:
    head, size = [number << 3 | DELIMITED], len(payload)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + payload

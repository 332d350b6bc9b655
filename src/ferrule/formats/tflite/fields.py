"""Reading the fields of the `tflite` package's tables."""

import sys
from functools import cache
from typing import Any

import flatbuffers
import numpy as np

from ferrule.graph import Array


def enum_names(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if not name.startswith("_")}


def vector(table: Any, name: str) -> Array:
    """A copy, since a view would keep the whole file in memory."""
    found = getattr(table, f"{name}AsNumpy")()
    return found.copy() if isinstance(found, np.ndarray) else np.zeros(0, np.uint8)


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def has_newer_fields(table: Any) -> bool:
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

"""Python's values as C source."""

import math
from collections.abc import Iterable

from ferrule.graph import DType


def type_name(dtype: DType) -> str:
    """C has no standard float16, so that is given as its bits."""
    named = {"bool": "uint8_t", "float16": "uint16_t", "float32": "float", "float64": "double"}
    return named.get(dtype.name, f"{dtype.name}_t")


def string(text: str) -> str:
    """Whatever could end a literal, or form a trigraph, is escaped."""
    data = text.encode(errors="replace")
    parts = (chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data)
    return f'"{"".join(parts)}"'


def number(x: float) -> str:
    if not isinstance(x, float):
        return "INT64_MIN" if x == -(2**63) else f"{int(x)}{'u' * (x >= 2**63)}"
    if math.isfinite(x):
        return repr(x)
    return "NAN" if math.isnan(x) else "-" * (x < 0) + "INFINITY"


def braces(items: Iterable[str]) -> str:
    """C has no empty initializer."""
    return f"{{{', '.join(items) or 0}}}"

"""What a session tells about its model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ferrule.formats import TensorInfo
from ferrule.graph import DType

NO_VERSION = 2**63 - 1
FLOATS = {"float32": "float", "float64": "double"}  # ONNX names the other types as NumPy does


def type_name(dtype: DType) -> str:
    name = "string" if dtype.kind in "OSU" else dtype.name
    return f"tensor({FLOATS.get(name, name)})"


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]

    @staticmethod
    def of(info: TensorInfo, sizes: Mapping[str, int]) -> NodeArg:
        """`sizes` stand in for the dimensions that they name."""
        if info.labels and not info.is_text:
            key = "string" if isinstance(info.labels[0], str) else "int64"
            return NodeArg(info.name, f"seq(map({key},{type_name(info.dtype)}))", [])
        known = {"?": None, **sizes}
        shape = [known.get(dim, dim) if isinstance(dim, str) else dim for dim in info.shape or ()]
        return NodeArg(info.name, type_name(info.dtype), shape)


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    custom_metadata_map: dict[str, str]
    version: int = NO_VERSION

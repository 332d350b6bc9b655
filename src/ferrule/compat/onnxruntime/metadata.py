"""What a session tells about its model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import onnx

from ferrule.formats import TensorInfo
from ferrule.graph import DType

NO_VERSION = 2**63 - 1


def type_name(dtype: DType) -> str:
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]

    @staticmethod
    def of(info: TensorInfo, sizes: Mapping[str, int]) -> NodeArg:
        """`sizes` stand in for the dimensions that they name."""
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
    version: int
    custom_metadata_map: dict[str, str]

    @staticmethod
    def of(model: onnx.ModelProto) -> ModelMetadata:
        return ModelMetadata(
            model.producer_name,
            model.graph.name,
            model.domain,
            model.doc_string,
            model.graph.doc_string,
            model.model_version if model.HasField("model_version") else NO_VERSION,
            {entry.key: entry.value for entry in model.metadata_props},
        )


def overridable(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that have a default. Before IR version 4, every weight was listed as an input."""
    stored = {x.name for x in model.graph.initializer if model.ir_version >= 4}
    return [x for x in model.graph.input if x.name in stored]

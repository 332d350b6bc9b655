"""A model's outputs, as ONNX Runtime describes and gives them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ferrule.compat.onnxruntime.errors import InvalidArgument
from ferrule.compat.onnxruntime.metadata import NodeArg
from ferrule.graph import Array
from ferrule.model import Model


class Outputs:
    def __init__(self, model: Model) -> None:
        self._infos = model.outputs
        self._names = [x.name for x in self._infos]

    def described(self, sizes: Mapping[str, int]) -> list[NodeArg]:
        return [NodeArg.of(x, sizes) for x in self._infos]

    def picked(self, results: Mapping[str, Array], names: Sequence[str] | None) -> list[Any]:
        try:
            return [results[name] for name in names or self._names]
        except KeyError as name:
            raise InvalidArgument(f"unknown output {name}: expected {self._names}") from None

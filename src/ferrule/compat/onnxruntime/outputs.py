"""A model's outputs, as ONNX Runtime describes and gives them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ferrule.compat.onnxruntime.errors import InvalidArgument
from ferrule.compat.onnxruntime.metadata import NodeArg
from ferrule.formats import TensorInfo
from ferrule.graph import Array
from ferrule.model import Model


class Outputs:
    def __init__(self, model: Model) -> None:
        model.give_objects()
        self._infos = model.outputs
        self._names = [x.name for x in self._infos]
        self._converters = {x.name: _converter(x) for x in self._infos if x.labels}

    def described(self, sizes: Mapping[str, int]) -> list[NodeArg]:
        return [NodeArg.of(x, sizes) for x in self._infos]

    def picked(self, results: Mapping[str, Array], names: Sequence[str] | None) -> list[Any]:
        converters = self._converters
        try:
            return [
                converters[name](results[name]) if name in converters else results[name]
                for name in names or self._names
            ]
        except KeyError as name:
            raise InvalidArgument(f"unknown output {name}: expected {self._names}") from None


def _converter(info: TensorInfo) -> Callable[[Array], Any]:
    if info.is_text:
        return lambda strings: strings.astype(object, copy=False)
    keys, blank = info.labels, dict.fromkeys(sorted(info.labels))  # ONNX Runtime's maps are sorted
    is_sorted = keys == tuple(blank)

    def maps(values: Array) -> list[dict[int | str, Any]]:
        if len(values) == 1 and is_sorted:
            return [dict(zip(keys, values.tolist()[0]))]  # noqa: B905
        # For many rows, filling copies by column takes a third of the time.
        rows = [blank.copy() for _ in range(len(values))]
        for key, column in zip(keys, values.T.tolist()):  # noqa: B905
            for row, value in zip(rows, column):  # noqa: B905
                row[key] = value
        return rows

    return maps

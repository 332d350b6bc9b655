"""What a model takes and gives, and the check of a call's arrays against that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ferrule.errors import FerruleError, blame
from ferrule.formats import Quantization, Source, TensorInfo
from ferrule.graph import Array


@dataclass(frozen=True)
class Interface:
    """All that a `Model` needs from its file. It is cached, so that a warm start parses nothing."""

    format: str
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    operators: dict[str, int]
    state: dict[str, Array]

    @staticmethod
    def of(source: Source) -> Interface:
        return Interface(
            source.format, source.inputs, source.outputs, source.operators, source.state
        )

    def to_json(self) -> dict[str, Any]:
        def tensors(infos: list[TensorInfo]) -> list[dict[str, Any]]:
            return [asdict(info) | {"dtype": info.dtype.name} for info in infos]

        state = {n: [a.dtype.name, a.shape, a.tobytes().hex()] for n, a in self.state.items()}
        return vars(self) | {
            "inputs": tensors(self.inputs),
            "outputs": tensors(self.outputs),
            "state": state,
        }

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Interface:
        inputs, outputs = ([_tensor(**x) for x in fields[side]] for side in ("inputs", "outputs"))
        state = {
            name: np.frombuffer(bytes.fromhex(contents), dtype).reshape(shape)
            for name, (dtype, shape, contents) in fields["state"].items()
        }
        return Interface(fields["format"], inputs, outputs, fields["operators"], state)

    def check(self, feeds: Mapping[str, Any]) -> list[Array]:
        """The inputs in order, as plain C-contiguous arrays."""
        names = [info.name for info in self.inputs]
        if not isinstance(feeds, Mapping):
            raise FerruleError(
                f"expected a dict with the inputs {names}, got {type(feeds).__name__}"
            )
        if unknown := [name for name in feeds if name not in names]:
            raise FerruleError(f"unknown input {_listed(unknown)}: expected {_listed(names)}")
        if missing := [info for info in self.inputs if info.name not in feeds]:
            wanted = (f"{info.name!r}: expected {info.dtype} {_shape(info)}" for info in missing)
            raise FerruleError(f"missing input {'; '.join(wanted)}")
        return [_checked(info, feeds[info.name]) for info in self.inputs]


def _tensor(name: str, dtype: str, shape: Any, quantization: Any) -> TensorInfo:
    if quantization:
        scale, zero_point = tuple(quantization["scale"]), tuple(quantization["zero_point"])
        quantization = Quantization(scale, zero_point, quantization["axis"])
    return TensorInfo(name, np.dtype(dtype), None if shape is None else tuple(shape), quantization)


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


def _shape(info: TensorInfo) -> str:
    return "of any shape" if info.shape is None else f"[{', '.join(map(str, info.shape))}]"


def _checked(info: TensorInfo, given: Any) -> Array:
    ready = type(given) is np.ndarray and given.dtype == info.dtype and given.shape == info.shape
    if ready and given.flags.c_contiguous:
        return given  # type: ignore[no-any-return]
    with blame(f"input {info.name!r}"):
        try:
            array = np.asarray(given)
        except (TypeError, ValueError) as error:
            raise FerruleError(f"expected an array: {error}") from error
        if array.dtype not in (info.dtype, info.dtype.newbyteorder()):
            raise FerruleError(f"expected dtype {info.dtype}, got {array.dtype}")
        if info.shape is not None:
            wanted, got = _shape(info), list(array.shape)
            if array.ndim != len(info.shape):
                rank = len(info.shape)
                raise FerruleError(f"expected rank {rank}, {wanted}, got rank {array.ndim}, {got}")
            if any(isinstance(d, int) and d != n for d, n in zip(info.shape, got, strict=True)):
                raise FerruleError(f"expected shape {wanted}, got {got}")
        return np.asarray(array, info.dtype, order="C")

"""What a model takes and gives, and the check of a call's arrays against that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferrule.errors import FerruleError, blame
from ferrule.formats import Source, TensorInfo
from ferrule.formats.source import DRAWS, Metadata
from ferrule.graph import Array


@dataclass(frozen=True)
class Interface:
    """All that a `Model` needs from its file. It is cached, so that a warm start parses nothing."""

    format: str
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    operators: dict[str, int]
    state: dict[str, Array]
    metadata: Metadata

    @staticmethod
    def of(source: Source) -> Interface:
        return Interface(
            source.format,
            source.inputs,
            source.outputs,
            source.operators,
            source.state,
            source.metadata,
        )

    def pinned(self, shapes: Mapping[str, Sequence[int | None]]) -> Interface:
        """With the user's sizes in place of open ones."""
        names = [info.name for info in self.inputs]
        if unknown := [name for name in shapes if name not in names]:
            raise FerruleError(
                f"shapes: unknown input {_listed(unknown)}: expected {_listed(names)}"
            )
        inputs = [_pinned(x, shapes[x.name]) if x.name in shapes else x for x in self.inputs]
        return replace(self, inputs=inputs)

    def seeded(self, seed: int | None) -> Interface:
        if seed is None or DRAWS not in self.state:
            return self
        return replace(self, state=self.state | {DRAWS: np.array([seed, 0], np.uint64)})

    def check(self, feeds: Mapping[str, Any]) -> list[Array]:
        """The inputs in order, as plain C-contiguous arrays of their types in a program."""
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
        return [_checked(x, feeds[x.name]).view(x.stored_as) for x in self.inputs]


def _pinned(info: TensorInfo, pins: Sequence[int | None]) -> TensorInfo:
    declared = ("?",) * len(pins) if info.shape is None else info.shape
    pairs = list(zip(declared, pins, strict=False))
    fits = all(isinstance(dim, str) or pin in (None, dim) for dim, pin in pairs)
    if not fits or len(pins) != len(declared):
        raise FerruleError(f"shapes: input {info.name!r} is {_shape(info)}, not {list(pins)}")
    return replace(info, shape=tuple(dim if pin is None else pin for dim, pin in pairs))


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

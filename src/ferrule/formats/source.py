"""What every file format gives the rest of Ferrule."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ferrule.graph import Array, DType, Value

DRAWS = "(random draws)"  # the last state of a model with random operators: see `adapters.py`


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point): one pair, or one for each entry of `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int | None = None


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. A string in `shape` names a size that varies; None is any rank.

    An output of strings has them all in `labels`, and a program gives places in that list. Any
    other output with `labels` is a list of maps in its file, and those are its columns' keys.
    """

    name: str
    dtype: DType
    shape: tuple[int | str, ...] | None
    quantization: Quantization | None = None
    labels: tuple[int | str, ...] = ()

    @property
    def is_text(self) -> bool:
        return self.dtype.kind == "U"

    @property
    def is_small_float(self) -> bool:
        """Whether it is bfloat16 or a narrower float, for which NumPy has no type of its own."""
        return self.dtype.type.__module__ == "ml_dtypes"

    @property
    def stored_as(self) -> DType:
        """Its type in a program."""
        return np.dtype(f"u{self.dtype.itemsize}") if self.is_small_float else self.computed_as

    @property
    def computed_as(self) -> DType:
        """Its type to an importer."""
        if self.is_text:
            return np.dtype(np.int64)
        return np.dtype(np.float32) if self.is_small_float else self.dtype


@dataclass(frozen=True)
class Selection:
    """Which part of a file to run. None takes the file's own inputs, outputs or main graph."""

    inputs: tuple[str, ...] | None = None
    outputs: tuple[str, ...] | None = None
    signature: str | None = None


@dataclass(frozen=True)
class Metadata:
    """What a file says of itself, which running it does not need."""

    properties: dict[str, Any] = field(default_factory=dict)
    overridable: list[TensorInfo] = field(default_factory=list)  # the inputs that have a default


class Source(ABC):
    """A parsed model file. Making one refuses, all at once, any operators that Ferrule lacks."""

    format: str
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    operators: dict[str, int]  # how many of each the outputs need
    state: dict[str, Array]  # the tensors kept between calls, with their first values
    is_random = False  # whether it may draw random numbers
    metadata = Metadata()
    other_signatures: Sequence[str] = ()  # besides the one that was read

    @abstractmethod
    def build(self, feeds: Mapping[str, Value]) -> list[Value]:
        """The outputs and then the next state, given a value for each input and state by name.

        Called once for each variant, so it leaves the source unchanged.
        """

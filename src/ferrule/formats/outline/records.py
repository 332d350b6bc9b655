"""The parts of an outline."""

from dataclasses import dataclass

from ferrule.formats.source import TensorInfo


@dataclass(frozen=True)
class Declared:
    """An input or output whose type Ferrule lacks, or cannot tell."""

    name: str
    dtype: str  # in the file's words, or "?"
    shape: tuple[int | str, ...] | None = None

    @property
    def is_missing(self) -> bool:
        return self.dtype != "?"


@dataclass(frozen=True)
class Outline:
    format: str
    inputs: list[TensorInfo | Declared]
    outputs: list[TensorInfo | Declared]
    operators: dict[str, int]
    missing: set[str]  # those of the operators that Ferrule lacks

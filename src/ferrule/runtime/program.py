"""A compiled variant of a model, as plain data, and how it is called.

A stage's code takes a frame of 64-bit slots: those in `Slot`, the address of each input and
output, the address of each segment of weights, and the value of each symbol. It returns zero, a
positive error number, or minus the bytes of workspace that it needs if it was given too few.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from ferrule.graph import Array
from ferrule.graph.dims import Formula, Guard, holds


class Slot(IntEnum):
    WORKSPACE = 0
    CAPACITY = 1  # the workspace's size in bytes
    THREADS = 2
    POOL = 3  # zero to run on the calling thread alone
    DISPATCH = 4  # the pool's function that shares out a kernel's tasks
    TENSORS = 5


@dataclass(frozen=True)
class PlanStep:
    """One kernel: its fused primitives, its tensors' types, and the model's nodes behind it."""

    name: str
    inputs: list[str]
    output: str
    sources: list[str]


@dataclass(frozen=True)
class Plan:
    """What a call will do."""

    target: str
    steps: list[PlanStep]
    arena_bytes: int  # intermediate tensors and one thread's scratch memory
    weight_bytes: int


@dataclass(frozen=True)
class Pattern:
    """The calls that a variant serves."""

    shapes: list[list[int | str]]  # a string is a symbol
    contents: list[str | None]  # in hex, for the inputs that were compiled in
    guards: list[Guard]

    def match(self, arrays: Sequence[Array]) -> dict[str, int] | None:
        """The symbols' values in order of appearance, or None if these inputs do not fit."""
        sizes: dict[str, int] = {}
        for array, shape, contents in zip(arrays, self.shapes, self.contents, strict=True):
            if array.ndim != len(shape) or (contents and contents != array.tobytes().hex()):
                return None
            for size, dim in zip(array.shape, shape, strict=True):
                if size != (sizes.setdefault(dim, size) if isinstance(dim, str) else dim):
                    return None
        return sizes if all(holds(guard, sizes) for guard in self.guards) else None


@dataclass(frozen=True)
class Stage:
    """One native call. A program has more than one only where a size depends on data."""

    entry: str
    reads: list[int]  # its inputs, numbered through the program's and earlier stages' outputs
    outputs: list[tuple[str, list[Formula]]]  # each one's type and shape
    segments: list[str]  # the names of the blocks of weights that it reads
    errors: list[str]  # status n stands for errors[n - 1]
    workspace_bytes: int | None  # for one thread, unless that depends on sizes that vary
    is_parallel: bool  # whether any step may be worth sharing out
    measures: list[str]  # the symbols in its first output; a leading minus means minus the number
    guards: list[Guard]  # what later stages assume, once those are known


@dataclass(frozen=True)
class Program:
    pattern: Pattern
    stages: list[Stage]
    objects: list[bytes]
    target: str
    steps: list[PlanStep]
    weight_bytes: int
    callbacks: Sequence[object] = ()  # the Python functions whose addresses the code holds

    @property
    def segments(self) -> list[str]:
        return list(dict.fromkeys(name for stage in self.stages for name in stage.segments))

    @property
    def identity(self) -> str:
        """Equal for variants of one model that serve the same calls."""
        assumed = [(stage.measures, stage.guards) for stage in self.stages]
        return json.dumps([vars(self.pattern), assumed])

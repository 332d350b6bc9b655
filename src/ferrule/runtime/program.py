"""A compiled variant of a model, as plain data, and how it is called.

A stage's code takes a frame of 64-bit slots: those in `Slot`, the address of each input and output,
and then its `extras`. It returns zero, a positive error number or `Status`, or minus the bytes of
workspace that it needs if it was given too few.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

from ferrule.codegen import Target
from ferrule.codegen.python import Callback
from ferrule.graph import Array, DType
from ferrule.graph.formulas import Formula, Guard, checker, evaluate, symbols_of, text


class Slot(IntEnum):
    WORKSPACE = 0
    CAPACITY = 1  # the workspace's size in bytes
    THREADS = 2
    POOL = 3  # zero to run on the calling thread alone
    DISPATCH = 4  # the pool's function that shares out a kernel's tasks
    TENSORS = 5


class Status(IntEnum):
    OUTGROWN = 1 << 40  # a loop's state needs more room
    IRREGULAR = OUTGROWN + 1  # a size inside a loop broke a guard


class Weights(NamedTuple):
    segment: str


Extra = str | Weights | Callback  # a symbol's value, or the address of either of the others


class Tensor(NamedTuple):
    dtype: DType
    shape: list[Formula]

    def text(self, sizes: Mapping[str, int]) -> str:
        dims = (
            evaluate(d, sizes) if symbols_of(d) <= sizes.keys() else text(d) for d in self.shape
        )
        return f"{self.dtype}[{','.join(map(str, dims))}]"


@dataclass(frozen=True)
class PlanStep:
    """One kernel: its fused primitives, its tensors' types, and the model's nodes behind it."""

    name: str
    inputs: list[str]
    output: str
    sources: list[str]


@dataclass(frozen=True)
class StepInfo:
    """A `PlanStep` for any sizes."""

    name: str
    inputs: list[Tensor]
    output: Tensor
    sources: list[str]

    def at(self, sizes: Mapping[str, int]) -> PlanStep:
        inputs = [x.text(sizes) for x in self.inputs]
        return PlanStep(self.name, inputs, self.output.text(sizes), self.sources)


@dataclass(frozen=True)
class Plan:
    """What a call will do."""

    target: str
    steps: list[PlanStep]
    arena_bytes: int  # intermediate tensors and one thread's scratch memory
    weight_bytes: int


class Guarded:
    guards: list[Guard]

    @cached_property
    def allows(self) -> Callable[[Mapping[str, int]], bool]:
        return checker(self.guards)

    def __getstate__(self) -> dict[str, Any]:
        return {name: item for name, item in vars(self).items() if name != "allows"}


@dataclass(frozen=True)
class Pattern(Guarded):
    """The calls that a variant serves."""

    shapes: list[list[int | str]]  # a string is a symbol
    contents: dict[int, bytes] = field(default_factory=dict)  # of the inputs that are compiled in
    guards: list[Guard] = field(default_factory=list)
    is_unrolled: bool = False  # whether it is for calls whose loops turned out irregular

    def match(self, arrays: Sequence[Array]) -> dict[str, int] | None:
        """The symbols' values, or None if these inputs do not fit."""
        sizes: dict[str, int] = {}
        for array, shape in zip(arrays, self.shapes, strict=True):
            if array.ndim != len(shape):
                return None
            for size, dim in zip(array.shape, shape, strict=True):
                if size != (sizes.setdefault(dim, size) if isinstance(dim, str) else dim):
                    return None
        is_same = all(arrays[i].tobytes() == held for i, held in self.contents.items())
        return sizes if is_same and self.allows(sizes) else None


@dataclass(frozen=True)
class Stage(Guarded):
    """One native call. A program has more than one only where a size depends on data."""

    entry: str
    reads: list[int]  # its inputs, numbered through the program's and earlier stages' outputs
    outputs: list[Tensor]
    extras: list[Extra]
    errors: list[str]  # status n stands for errors[n - 1]
    workspace_bytes: int | None  # for one thread, unless that depends on sizes that vary
    is_parallel: bool  # whether any step may be worth sharing out
    is_irregular: bool  # whether it may give a `Status`
    is_trivial: bool  # whether it only does a little arithmetic on a few numbers
    measures: dict[str, int]  # for each number of its first output: a symbol, and its sign
    guards: list[Guard]  # what later stages assume, once those are known

    @property
    def segments(self) -> list[str]:
        return [extra.segment for extra in self.extras if isinstance(extra, Weights)]

    def accepts(self, numbers: Sequence[int], sizes: dict[str, int]) -> bool:
        """Add what it measured to `sizes`, and say whether the later stages serve that."""
        signed = zip(self.measures.items(), numbers, strict=True)
        sizes.update(measured := {name: sign * number for (name, sign), number in signed})
        return min(measured.values(), default=0) >= 0 and self.allows(sizes)


@dataclass(frozen=True)
class Program:
    pattern: Pattern
    stages: list[Stage]
    objects: list[bytes]
    runtime: list[bytes]  # the way in from Python and the thread pool, should the process lack them
    target: Target
    steps: list[StepInfo]
    weight_bytes: int

    @property
    def segments(self) -> list[str]:
        return list(dict.fromkeys(name for stage in self.stages for name in stage.segments))

    @cached_property
    def identity(self) -> str:
        """Equal for variants of one model that serve the same calls."""
        return repr([self.pattern, [(stage.measures, stage.guards) for stage in self.stages]])

    @cached_property
    def settings(self) -> int:
        """How many of the first stages are trivial. Their results are kept with a bound call."""
        return next(
            i for i, s in enumerate(self.stages) if not s.is_trivial or s is self.stages[-1]
        )

    @cached_property
    def deciding(self) -> frozenset[int]:
        """The inputs whose contents a bound call depends on."""
        reads = (i for stage in self.stages[: self.settings] for i in stage.reads)
        return frozenset(
            {i for i in reads if i < len(self.pattern.shapes)} | {*self.pattern.contents}
        )

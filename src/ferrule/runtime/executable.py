"""A program loaded into this process, and calls of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import starmap

import numpy as np

from ferrule.codegen.llvm import Library
from ferrule.errors import NO_MEMORY, FerruleError
from ferrule.graph import Array
from ferrule.graph.formulas import ROOM, Irregular, evaluate
from ferrule.runtime.memory import NO_WORKSPACE, Segment, Workspaces, expect_room
from ferrule.runtime.native import load_runtime
from ferrule.runtime.pool import shared_pool
from ferrule.runtime.program import Extra, Plan, Program, Slot, Stage, Status, Weights

Runner = Callable[[list[Array]], list[Array]]
FIRST_ROOM, ROOM_GROWTH = 64, 4
MOST_PREPARED = 64


class Mismatch(Exception):
    """A size measured on the way is one that this variant does not serve."""

    def __init__(self, seen: list[list[int]]) -> None:
        self.seen = seen  # what each stage so far measured


class Outgrown(Exception):
    """A loop's state needs more room than the call gave it."""


class Executable:
    def __init__(self, program: Program, segments: Mapping[str, Segment]) -> None:
        self.program = program
        self.segments = {name: segments[name] for name in program.segments}
        self.runtime = load_runtime(program.runtime)
        self.library = Library(program.objects, {stage.entry for stage in program.stages})

    def bind(
        self, arrays: Sequence[Array], threads: int, workspaces: Workspaces
    ) -> Call | StagedCall | None:
        """Prepare for inputs like these, if this variant may serve them."""
        if (sizes := self.program.pattern.match(arrays)) is None:
            return None
        if len(stages := self.program.stages) > 1 or stages[0].is_irregular:
            return StagedCall(self, sizes, threads, workspaces)
        return Call(self, stages[0], sizes, threads, workspaces)

    def plan(self, sizes: Mapping[str, int], arena_bytes: int) -> Plan:
        steps = [step.at(sizes) for step in self.program.steps]
        return Plan(str(self.program.target), steps, arena_bytes, self.program.weight_bytes)

    def run(self, arrays: Sequence[Array], threads: int = 1) -> list[Array]:
        """Run once. Whoever repeats calls keeps what `bind` gives instead."""
        arrays = [np.asarray(x, order="C") for x in arrays]
        if (call := self.bind(arrays, threads, Workspaces())) is None:
            raise FerruleError("the program was compiled for other inputs")
        return call(arrays)

    def word(self, extra: Extra, sizes: Mapping[str, int]) -> int:
        if isinstance(extra, Weights):
            return self.segments[extra.segment].address
        return sizes[extra] if isinstance(extra, str) else id(extra)


class Call:
    """A stage with its sizes worked out. Inputs must be C-contiguous arrays of those sizes."""

    is_certain = True  # it serves whatever the inputs hold

    def __init__(
        self,
        executable: Executable,
        stage: Stage,
        sizes: Mapping[str, int],
        threads: int,
        workspaces: Workspaces,
        is_whole: bool = True,
    ) -> None:
        self.executable, self._stage, self._sizes = executable, stage, sizes
        self.workspaces, self._is_whole = workspaces, is_whole
        self._enter = executable.runtime.enter
        self.outputs = [
            (tuple([evaluate(dim, sizes) for dim in shape]), dtype)
            for dtype, shape in stage.outputs
        ]
        self._output_bytes = sum(math.prod(s) * dtype.itemsize for s, dtype in self.outputs)
        expect_room(self._output_bytes)
        slots = [0] * (Slot.TENSORS + len(stage.reads) + len(stage.outputs))
        slots[Slot.THREADS] = 1
        if threads > 1 and stage.is_parallel:
            pool = shared_pool(threads), executable.runtime.dispatch
            slots[Slot.THREADS : Slot.TENSORS] = threads, *pool
        slots += [executable.word(extra, sizes) for extra in stage.extras]
        self.template = np.array([executable.library.address(stage.entry), *slots], np.int64)

    def __call__(self, arrays: list[Array]) -> list[Array]:
        workspaces = self.workspaces
        try:
            workspace = workspaces.pop()
        except IndexError:
            workspace = NO_WORKSPACE
        try:
            outputs = [*starmap(np.empty, self.outputs)]
            while (status := self._enter(self.template, workspace, *arrays, *outputs)) < 0:
                # Inside a loop the need shows bit by bit, and each time the stage starts again.
                self.need = max(-status, 2 * len(workspace) * (self.need <= len(workspace)))
                expect_room(self._output_bytes + self.need)
                workspace = NO_WORKSPACE  # free it first
                workspace = workspaces.allocate(self.need)
        except MemoryError as error:
            raise FerruleError(f"{NO_MEMORY}: {error}") from error
        finally:
            workspaces.append(workspace)
        if workspaces.has_large and self._is_whole:
            workspaces.trim(self.need)
        if status:
            raise _failure(self._stage, status)
        return outputs

    @cached_property
    def need(self) -> int:
        """Given no workspace, the entry point only says how much it needs."""
        return -self._enter(self.template, NO_WORKSPACE)

    def settled(self, arrays: list[Array]) -> Call:
        return self

    def plan(self, arrays: list[Array]) -> Plan:
        template = self.template.copy()
        template[1 + Slot.THREADS] = 1
        return self.executable.plan(self._sizes, -self._enter(template, NO_WORKSPACE))


def _failure(stage: Stage, status: int) -> Exception:
    if status in (Status.OUTGROWN, Status.IRREGULAR):
        return Outgrown() if status == Status.OUTGROWN else Irregular()
    return FerruleError(stage.errors[status - 1])


@dataclass
class LastStage:
    """A program whose other stages were trivial, and have run."""

    call: Call
    reads: list[int]
    results: list[Array]  # of those stages
    is_certain = True

    def __call__(self, arrays: list[Array]) -> list[Array]:
        values = arrays + self.results
        return self.call([values[i] for i in self.reads])


@dataclass
class StagedCall:
    """Runs a program's stages in turn, reading the sizes that each one measures."""

    executable: Executable
    sizes: dict[str, int]
    threads: int
    workspaces: Workspaces
    results: list[Array] = field(default_factory=list)  # of the stages that have run
    seen: list[list[int]] = field(default_factory=list)  # what those measured
    calls: list[Call] = field(default_factory=list)
    prepared: dict[Hashable, Call] = field(default_factory=dict)  # shared by all its copies
    is_certain = False

    def __call__(self, arrays: list[Array]) -> list[Array]:
        state, outputs = self._finished(arrays)
        if self.workspaces.has_large:
            self.workspaces.trim(max(call.need for call in state.calls))
        return outputs

    def settled(self, arrays: list[Array]) -> LastStage | StagedCall:
        """Past the trivial stages, for every call whose deciding inputs hold what these do."""
        program = self.executable.program
        state, last = self._advanced(arrays, program.settings), program.stages[-1]
        if program.settings < len(program.stages) - 1 or last.is_irregular:
            return state
        call = Call(self.executable, last, state.sizes, self.threads, self.workspaces)
        return LastStage(call, last.reads, state.results)

    def plan(self, arrays: list[Array]) -> Plan:
        stages = self.executable.program.stages
        if any(stage.is_irregular for stage in stages):  # only a run shows whether it serves
            state, _ = self._finished(arrays)
        else:
            (state := self._advanced(arrays, len(stages) - 1))._prepare(stages[-1])
        arena_bytes = max(call.plan(arrays).arena_bytes for call in state.calls)
        return self.executable.plan(state.sizes, arena_bytes)

    def _finished(self, arrays: list[Array]) -> tuple[StagedCall, list[Array]]:
        """A call has no side effects, so one whose loops outgrow their room just starts again."""
        stages, room = self.executable.program.stages, FIRST_ROOM
        while True:
            try:
                state = replace(self, sizes=self.sizes | {ROOM: room})
                state = state._advanced(arrays, len(stages) - 1)
                return state, state._run(stages[-1], arrays)
            except Outgrown:
                room *= ROOM_GROWTH
                expect_room(room)

    def _advanced(self, arrays: list[Array], end: int) -> StagedCall:
        """A copy that has run the stages before number `end`."""
        state = replace(self, sizes={**self.sizes}, results=[*self.results], seen=[*self.seen])
        state.calls = []
        for stage in self.executable.program.stages[len(self.seen) : end]:
            outputs = state._run(stage, arrays)
            state.results += outputs
            state.seen.append(outputs[0].tolist())
            if not stage.accepts(state.seen[-1], state.sizes):
                raise Mismatch(state.seen)
        return state

    def _prepare(self, stage: Stage) -> Call:
        if (call := self.prepared.get(key := (id(stage), *self.sizes.items()))) is None:
            options = {**self.sizes}, self.threads, self.workspaces
            if len(self.prepared) >= MOST_PREPARED:
                self.prepared.clear()
            call = self.prepared[key] = Call(self.executable, stage, *options, is_whole=False)
        self.calls.append(call)
        return call

    def _run(self, stage: Stage, arrays: list[Array]) -> list[Array]:
        values = arrays + self.results
        return self._prepare(stage)([values[i] for i in stage.reads])

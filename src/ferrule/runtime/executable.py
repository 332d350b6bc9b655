"""A program loaded into this process, and one native call of it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap

import numpy as np

from ferrule.codegen.llvm import Library
from ferrule.errors import FerruleError
from ferrule.graph import Array
from ferrule.graph.dims import evaluate, holds
from ferrule.runtime.memory import aligned_empty, expect_room
from ferrule.runtime.native import enter
from ferrule.runtime.pool import dispatch, shared_pool
from ferrule.runtime.program import Plan, Program, Slot, Stage

Workspaces = list[Array]  # the idle ones. Each call takes one, so concurrent calls overlap.
NO_WORKSPACE = np.empty(0, np.uint8)


class Mismatch(Exception):
    """A size measured on the way is one that this variant does not serve."""

    def __init__(self, seen: list[list[int]]) -> None:
        self.seen = seen  # what each stage so far measured


class Executable:
    def __init__(self, program: Program, segments: Mapping[str, Array]) -> None:
        self.program = program
        self.segments = {name: segments[name] for name in program.segments}
        self.library = Library(program.objects, {stage.entry for stage in program.stages})

    def bind(
        self, arrays: Sequence[Array], threads: int, workspaces: Workspaces
    ) -> Call | StagedCall | None:
        """Prepare for inputs like these, if this variant may serve them."""
        if (sizes := self.program.pattern.match(arrays)) is None:
            return None
        if len(stages := self.program.stages) > 1:
            return StagedCall(self, sizes, threads, workspaces)
        return Call(self, stages[0], sizes, threads, workspaces)

    def plan(self, arena_bytes: int) -> Plan:
        return Plan(self.program.target, self.program.steps, arena_bytes, self.program.weight_bytes)

    def run(self, arrays: Sequence[Array], threads: int = 1) -> list[Array]:
        """Run once. Whoever repeats calls keeps what `bind` gives instead."""
        arrays = [np.asarray(x, order="C") for x in arrays]
        if (call := self.bind(arrays, threads, [])) is None:
            raise FerruleError("the program was compiled for other inputs")
        return call(arrays)


class Call:
    """A stage with its sizes worked out. Inputs must be C-contiguous arrays of those sizes."""

    def __init__(
        self,
        executable: Executable,
        stage: Stage,
        sizes: dict[str, int],
        threads: int,
        workspaces: Workspaces,
    ) -> None:
        self._executable, self._stage, self._workspaces = executable, stage, workspaces
        self._enter = enter()
        self._outputs = [
            (tuple(evaluate(dim, sizes) for dim in shape), np.dtype(dtype))
            for dtype, shape in stage.outputs
        ]
        self._output_bytes = sum(math.prod(s) * dtype.itemsize for s, dtype in self._outputs)
        expect_room(self._output_bytes)
        slots = [0] * (Slot.TENSORS + len(stage.reads) + len(stage.outputs))
        slots[Slot.THREADS] = 1
        if threads > 1 and stage.is_parallel:
            slots[Slot.THREADS : Slot.TENSORS] = threads, shared_pool(threads), dispatch()
        slots += [executable.segments[name].ctypes.data for name in stage.segments]
        entry = executable.library.address(stage.entry)
        self._template = np.array([entry, *slots, *sizes.values()], np.int64)

    def __call__(self, arrays: list[Array]) -> list[Array]:
        try:
            workspace = self._workspaces.pop()
        except IndexError:
            workspace = NO_WORKSPACE
        try:
            outputs = [*starmap(np.empty, self._outputs)]
            while (status := self._enter(self._template, workspace, *arrays, *outputs)) < 0:
                expect_room(self._output_bytes - status)
                workspace = aligned_empty(-status)
        except MemoryError as error:
            raise FerruleError(f"there is not enough memory for these inputs: {error}") from error
        finally:
            self._workspaces.append(workspace)
        if status:
            raise FerruleError(self._stage.errors[status - 1])
        return outputs

    def plan(self, arrays: list[Array]) -> Plan:
        """Given no workspace, the entry point only says how much it needs."""
        template = self._template.copy()
        template[1 + Slot.THREADS] = 1
        return self._executable.plan(-self._enter(template, NO_WORKSPACE))


@dataclass
class StagedCall:
    """Runs a program's stages in turn, reading the sizes that each one measures."""

    executable: Executable
    sizes: dict[str, int]
    threads: int
    workspaces: Workspaces

    def __call__(self, arrays: list[Array]) -> list[Array]:
        *_, (call, inputs) = self._calls(arrays)
        return call(inputs)

    def plan(self, arrays: list[Array]) -> Plan:
        plans = [call.plan(inputs) for call, inputs in self._calls(arrays)]
        return max(plans, key=lambda plan: plan.arena_bytes)

    def _calls(self, arrays: list[Array]) -> Iterator[tuple[Call, list[Array]]]:
        """Each stage with its inputs. All but the last are run on the way."""
        values, sizes, stages = list(arrays), dict(self.sizes), self.executable.program.stages
        seen: list[list[int]] = []
        for stage in stages:
            call = Call(self.executable, stage, sizes, self.threads, self.workspaces)
            inputs = [values[i] for i in stage.reads]
            yield call, inputs
            if stage is not stages[-1]:
                outputs = call(inputs)
                values += outputs
                seen.append(outputs[0].tolist())
                for name, number in zip(stage.measures, seen[-1], strict=True):
                    sizes[name] = -number if name.startswith("-") else number
                valid = all(sizes[name] >= 0 for name in stage.measures)
                if not valid or not all(holds(guard, sizes) for guard in stage.guards):
                    raise Mismatch(seen)

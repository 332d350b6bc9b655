"""A program loaded into this process, and one native call of it."""

from __future__ import annotations

import array
from collections.abc import Sequence

import numpy as np

from ferrule.codegen.llvm import Library
from ferrule.codegen.memory import CACHE_LINE
from ferrule.errors import FerruleError
from ferrule.graph import Array
from ferrule.graph.dims import evaluate
from ferrule.runtime.native import native
from ferrule.runtime.pool import shared_pool
from ferrule.runtime.program import Plan, Program

# Idle workspaces as (address, size, memory). Each call takes one, so concurrent calls overlap.
Workspaces = list[tuple[int, int, Array | None]]
NO_WORKSPACE = (0, 0, None)


def aligned_empty(size: int) -> Array:
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size]


class Executable:
    def __init__(self, program: Program, segments: Sequence[Array]) -> None:
        self.program, self.segments = program, segments
        self.library = Library(program.objects, [program.entry])

    def bind(self, arrays: Sequence[Array], threads: int, workspaces: Workspaces) -> Call | None:
        """Prepare for inputs like these, if this variant serves them."""
        sizes = self.program.pattern.match(arrays)
        return None if sizes is None else Call(self, sizes, threads, workspaces)

    def run(self, arrays: Sequence[Array], threads: int = 1) -> list[Array]:
        """Run once. Whoever repeats calls keeps what `bind` gives instead."""
        arrays = [np.asarray(x, order="C") for x in arrays]
        if (call := self.bind(arrays, threads, [])) is None:
            raise FerruleError("the program was compiled for other inputs")
        return call(arrays)


class Call:
    """An executable with its sizes worked out. Inputs must be C-contiguous arrays of those sizes."""

    def __init__(
        self, executable: Executable, sizes: dict[str, int], threads: int, workspaces: Workspaces
    ) -> None:
        program = executable.program
        self._executable, self._workspaces = executable, workspaces
        self._threads = threads if program.is_parallel else 1
        self._entry = executable.library.address(program.entry)
        self._enter, self._dispatch = native().enter, native().dispatch
        self._tail = [segment.ctypes.data for segment in executable.segments] + [*sizes.values()]
        self._outputs = [
            (tuple(evaluate(dim, sizes) for dim in shape), np.dtype(dtype))
            for dtype, shape in program.outputs
        ]

    def __call__(self, arrays: list[Array]) -> list[Array]:
        try:
            outputs = [np.empty(shape, dtype) for shape, dtype in self._outputs]
            status = self._run(arrays + outputs)
        except (MemoryError, ValueError) as error:
            raise FerruleError(f"there is not enough memory for these inputs: {error}") from error
        if status:
            raise FerruleError(self._executable.program.errors[status - 1])
        return outputs

    def plan(self) -> Plan:
        program = self._executable.program
        count = len(program.pattern.shapes) + len(program.outputs)
        frame = array.array("q", [0, 0, 1, 0, 0, *[0] * count, *self._tail])
        needed = -self._enter(self._entry, frame.buffer_info()[0], 0)
        return Plan(program.target, program.steps, needed, program.weight_bytes)

    def _run(self, tensors: list[Array]) -> int:
        try:
            workspace = self._workspaces.pop()
        except IndexError:
            workspace = NO_WORKSPACE
        pool = shared_pool(self._threads) if self._threads > 1 else None
        helpers = pool.address if pool and pool.acquire() else 0
        try:
            while True:
                head = workspace[0], workspace[1], self._threads, helpers, self._dispatch
                frame = array.array("q", [*head, *map(id, tensors), *self._tail])
                status: int = self._enter(self._entry, frame.buffer_info()[0], len(tensors))
                if status >= 0:
                    return status
                memory = aligned_empty(-status)
                workspace = memory.ctypes.data, memory.size, memory
        finally:
            self._workspaces.append(workspace)
            if pool and helpers:
                pool.release()

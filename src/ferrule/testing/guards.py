"""Running a program in memory that shows any stray access, and any element left unwritten."""

import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.errors import FerruleError
from ferrule.graph import Array
from ferrule.runtime import Call, Executable, Workspaces
from ferrule.runtime.memory import NO_WORKSPACE
from ferrule.system import Pages

GUARD, LEAST_GUARD_BYTES = 0xC3, 1024


class Guarded:
    """A copy whose start or end touches a page that cannot be read or written.

    Guard bytes lie on its other side.
    """

    def __init__(self, array: Array, side: str) -> None:
        page = mmap.PAGESIZE
        room = -(-(array.nbytes + LEAST_GUARD_BYTES) // page) * page
        pages = Pages(room + 2 * page)
        for fence in (0, page + room):
            pages.allow(fence, page, "nothing")
        cut = room - array.nbytes if side == "end" else array.nbytes
        first, second = np.split(pages.array[page:-page], [cut])
        self._guard, inside = (first, second) if side == "end" else (second, first)
        self._guard[:] = GUARD
        self.array = inside.view(array.dtype).reshape(array.shape)
        self.array[...] = array

    @property
    def is_intact(self) -> bool:
        return bool((self._guard == GUARD).all())


def fenced(array: Any, side: str = "end") -> Array:
    return Guarded(np.asarray(array), side).array


def run_guarded(
    executable: Executable, arrays: Sequence[Array], threads: int, side: str, poison: int
) -> list[Array]:
    """Outputs and the workspace start with `poison` in every byte."""
    call = executable.bind(arrays, threads, Workspaces())
    assert isinstance(call, Call)
    inputs = {f"input {i}": Guarded(x, side) for i, x in enumerate(arrays)}
    outputs = {
        f"output {i}": Guarded(np.empty(shape, dtype), side)
        for i, (shape, dtype) in enumerate(call.outputs)
    }
    tensors = [buffer.array for buffer in (inputs | outputs).values()]
    needed = -call._enter(call.template, NO_WORKSPACE, *tensors)
    workspace = Guarded(np.empty(needed, np.uint8), side)
    for buffer in (workspace, *outputs.values()):
        buffer.array.reshape(-1).view(np.uint8)[:] = poison

    status = call._enter(call.template, workspace.array, *tensors)
    for name, buffer in (inputs | outputs | {"the workspace": workspace}).items():
        if not buffer.is_intact:
            where = "before the start" if side == "end" else "past the end"
            raise AssertionError(f"it wrote {where} of {name}")
    for (name, buffer), x in zip(inputs.items(), arrays, strict=True):
        if buffer.array.tobytes() != x.tobytes():
            raise AssertionError(f"it changed {name}")
    if status:
        raise FerruleError(call._stage.errors[status - 1])
    return [buffer.array for buffer in outputs.values()]

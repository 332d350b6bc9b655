"""Memory for weights and workspaces."""

import ctypes
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ferrule import system
from ferrule.codegen.memory import CACHE_LINE
from ferrule.errors import NO_MEMORY, FerruleError
from ferrule.graph import Array

NO_WORKSPACE = np.empty(0, np.uint8)
LARGE = 32 << 20  # a smaller workspace is always kept
OVERSIZE = 4  # a workspace is oversize past this multiple of what a call needs
MOST_WASTE = 256 << 20  # oversize bytes, summed over consecutive calls, that trigger freeing

_memory_bytes = cache(system.memory_bytes)


@dataclass(frozen=True)
class Segment:
    """The weights that one variant was the first to need."""

    extents: dict[str, tuple[int, int]]  # each constant's offset and size, by its origin
    data: Array
    is_private: bool = False  # whether it may hold numbers from a request

    @cached_property
    def address(self) -> int:
        return int(self.data.ctypes.data)


class Workspaces(list[Array]):
    """A pool of idle workspaces. Each call takes one, so that calls can run concurrently."""

    has_large = False
    _waste = 0

    def allocate(self, size: int) -> Array:
        self.has_large |= size > LARGE
        return aligned_empty(size)

    def trim(self, need: int) -> None:
        """Free workspaces that recent calls have found oversize: the larger, the sooner."""
        most = max(LARGE, OVERSIZE * need)
        excess = sum(len(workspace) for workspace in list(self) if len(workspace) > most)
        self._waste = self._waste + excess if excess else 0
        if self._waste >= MOST_WASTE:
            idle = []
            with suppress(IndexError):  # one at a time, since other calls take them too
                while True:
                    idle.append(self.pop())
            self.extend(workspace for workspace in idle if len(workspace) <= most)


def aligned_empty(size: int) -> Array:
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size]


def expect_room(size: int) -> None:
    """Allocating too much may succeed, and get the process killed when the memory is touched."""
    if size > (most := _memory_bytes()):
        raise FerruleError(f"{NO_MEMORY}: they need {size:,} bytes of {most:,}")


def immortalize(item: object) -> None:
    """Keep something alive even through shutdown, when a worker may still be spinning in it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))

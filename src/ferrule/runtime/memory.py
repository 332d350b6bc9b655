"""Memory for weights and workspaces."""

import numpy as np

from ferrule.codegen.memory import CACHE_LINE
from ferrule.errors import FerruleError
from ferrule.graph import Array
from ferrule.runtime import machine


def aligned_empty(size: int) -> Array:
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size]


def expect_room(size: int) -> None:
    """Allocating too much may succeed, and get the process killed when the memory is touched."""
    if size > (most := machine.memory_bytes()):
        raise FerruleError(
            f"there is not enough memory for these inputs: they need {size:,} bytes of {most:,}"
        )

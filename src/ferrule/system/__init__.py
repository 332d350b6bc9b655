"""All that differs between operating systems. Each of `posix` and `windows` has these names."""

import os
import sys
from collections.abc import Callable

if sys.platform == "win32":
    from ferrule.system.windows import (
        DETACHED,
        MAKE_PRIVATE,
        Pages,
        Threads,
        become,
        change_time_ns,
        copy_permissions,
        cpu_count,
        find_symbol,
        is_private,
        memory_bytes,
        open_shared,
        read_at,
        replace_file,
        replace_mapped,
    )
else:
    from ferrule.system.posix import (
        DETACHED,
        MAKE_PRIVATE,
        Pages,
        Threads,
        become,
        change_time_ns,
        copy_permissions,
        cpu_count,
        find_symbol,
        is_private,
        memory_bytes,
        open_shared,
        read_at,
        replace_file,
        replace_mapped,
    )

__all__ = [
    "CAN_FORK",
    "DETACHED",
    "HAS_JIT_LINK",
    "MAKE_PRIVATE",
    "Pages",
    "Threads",
    "at_fork",
    "become",
    "change_time_ns",
    "copy_permissions",
    "cpu_count",
    "find_symbol",
    "is_private",
    "memory_bytes",
    "open_shared",
    "read_at",
    "replace_file",
    "replace_mapped",
]

CAN_FORK = hasattr(os, "register_at_fork")
HAS_JIT_LINK = sys.platform != "win32"  # whether llvmlite has LLVM's newer linker


def at_fork(**hooks: Callable[[], object]) -> None:
    if sys.platform != "win32" and CAN_FORK:
        os.register_at_fork(**hooks)

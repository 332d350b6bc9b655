"""How much of the machine this process may use. A container sets its limits in a cgroup."""

import ctypes
import math
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

assert sys.platform == "linux"

GROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cpu_count() -> int:
    """The usable cores, within the CPU quota: spinning past it gets every thread throttled."""
    usable = len(os.sched_getaffinity(0))
    limits = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([usable, *(math.ceil(quota / period) for quota, period in limits)])


def memory_bytes() -> int:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    pages = ctypes.CFUNCTYPE(ctypes.c_long)(("get_phys_pages", ctypes.CDLL(None)))()
    return min([int(pages) * mmap.PAGESIZE, *(n for (n,) in limits)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each group from ours up. Version 2 names no controller."""
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            for group in (own := Path(path.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    texts = ((GROUPS / controller / group / file).read_text() for file in files)
                    numbers = [int(word) for text in texts for word in text.split()]
                    if min(numbers) > 0:
                        yield numbers

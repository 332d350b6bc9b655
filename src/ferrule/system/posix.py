"""What Linux and macOS share."""

import ctypes
import mmap
import os
import shutil
import stat
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal, NoReturn

import numpy as np

assert sys.platform != "win32"

if sys.platform == "darwin":
    from ferrule.system.macos import cpu_count as cpu_count
    from ferrule.system.macos import memory_bytes as memory_bytes
else:
    from ferrule.system.linux import cpu_count as cpu_count
    from ferrule.system.linux import memory_bytes as memory_bytes

DETACHED: dict[str, Any] = {"start_new_session": True}  # for a child that must not get Ctrl-C
MAKE_PRIVATE = "run `chmod go-w` on it, and give it to this user or to root"

_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


@dataclass(frozen=True)
class Threads:
    """Writes the thread pool's system calls. `lock` and `wake` address 128 zero bytes each."""

    call: Callable[..., object]
    lock: Any
    wake: Any

    def prepare(self) -> None:
        self.call("pthread_mutex_init", self.lock, 0)
        self.call("pthread_cond_init", self.wake, 0)

    def start(self, function: Any, argument: Any, spare_word: Any) -> None:
        self.call("pthread_create", spare_word, 0, function, argument)

    def give_way(self) -> None:
        self.call("sched_yield")

    def sleep(self) -> None:
        self.call("pthread_mutex_lock", self.lock)
        self.call("pthread_cond_wait", self.wake, self.lock)
        self.call("pthread_mutex_unlock", self.lock)

    def wake_all(self) -> None:
        self.call("pthread_cond_broadcast", self.wake)


class Pages:
    """Memory that starts on a page, and lives as long as this object or a view of `array`."""

    def __init__(self, size: int) -> None:
        self.array = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)

    def allow(self, start: int, size: int, access: Literal["nothing", "running"]) -> None:
        flags = mmap.PROT_READ | mmap.PROT_EXEC if access == "running" else 0
        if _libc.mprotect(self.array.ctypes.data + start, size, flags):
            raise MemoryError("cannot protect a page")


def find_symbol(name: str) -> int | None:
    """The address of a function of Python or of the C library."""
    return ctypes.cast(getattr(_libc, name, None) or 0, ctypes.c_void_p).value


def open_shared(path: Path) -> BinaryIO:
    """Open to read, leaving others free to change, move or delete the file."""
    return path.open("rb")


def read_at(handle: int, size: int, offset: int) -> bytes:
    """It does not use the file's position, which threads and forked processes share."""
    return os.pread(handle, size, offset)


def change_time_ns(handle: int) -> int:
    """When the file last changed, which a program that copies files does not set back."""
    return os.fstat(handle).st_ctime_ns


def is_private(path: Path, status: os.stat_result) -> bool:
    """Whether no one but this user and the system's administrator can have written it."""
    is_ours = status.st_uid in (0, os.geteuid())
    return is_ours and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def copy_permissions(source: Path, draft: Path) -> None:
    """The mode and access list, and the group and owner as far as this user may set them."""
    old = source.stat()
    with suppress(OSError):
        os.chown(draft, -1, old.st_gid)
        os.chown(draft, old.st_uid, -1)
    shutil.copystat(source, draft)
    os.utime(draft)  # that copied the times too
    if draft.stat().st_gid != old.st_gid:  # the new group gets only what everyone had
        withheld = stat.S_IRWXG & ~(old.st_mode << 3)
        draft.chmod(stat.S_IMODE(old.st_mode) & ~withheld)


def replace_file(draft: Path, target: Path) -> None:
    """The draft takes the target's place, and its permissions if it exists."""
    if target.exists():
        copy_permissions(target, draft)
    draft.replace(target)


def replace_mapped(draft: Path, target: Path, spare: Path) -> None:
    """Replace a file that some process may have mapped, which may then be left at `spare`."""
    draft.replace(target)


def become(command: list[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process with the command, which then gets its signals and gives its status."""
    os.execve(command[0], command, environment)

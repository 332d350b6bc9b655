"""Windows. `posix.py` says what each name is for."""

import ctypes
import msvcrt
import os
import signal
import struct
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from ctypes import c_size_t as Size
from ctypes import c_void_p as Address
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, Literal, NoReturn

import numpy as np

assert sys.platform == "win32"

DETACHED: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW}
MAKE_PRIVATE = "choose a folder that only this user and administrators can change"

COMMIT, RELEASE = 0x3000, 0x8000
PAGE_ACCESS = {"nothing": 0x01, "writing": 0x04, "running": 0x20}
GENERIC_READ, SHARE_ALL, OPEN_EXISTING = 0x80000000, 7, 3
OWNER, ACCESS_LIST = 1, 4  # parts of a security descriptor
ALLOWS, INHERIT_ONLY = (0, 9), 8  # types of an access list's entries, and one of their flags
# Write, append, delete a child, change the access list or the owner, and the generic rights.
CHANGING = 0x2 | 0x4 | 0x40 | 0x40000 | 0x80000 | 0x40000000 | 0x10000000
# The system, administrators, whoever is the owner (twice), and Windows' installer.
ADMINISTRATORS = {(5, 18), (5, 32, 544), (3, 0), (3, 4)} | {
    (5, 80, 956008885, 3418522649, 1831038044, 1853292631, 2271478464)
}
THIS_PROCESS, ITS_TOKEN = Address(-1), Address(-4)

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_security = ctypes.WinDLL("advapi32", use_last_error=True)
_kernel.VirtualAlloc.restype = _kernel.CreateFileW.restype = Address
_position = threading.Lock()


def _check(result: object) -> None:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())


def cpu_count() -> int:
    """The mask is empty or full unless someone has confined the process to some cores."""
    ours, whole = Size(), Size()
    _kernel.GetProcessAffinityMask(THIS_PROCESS, ctypes.byref(ours), ctypes.byref(whole))
    return ours.value.bit_count() if 0 != ours.value != whole.value else os.cpu_count() or 1


def memory_bytes() -> int:
    status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own size
    _check(_kernel.GlobalMemoryStatusEx(status))
    return int(status[1])


@dataclass(frozen=True)
class Threads:
    call: Callable[..., object]
    lock: Any
    wake: Any

    def prepare(self) -> None:
        """Zeros are a free lock, and a condition that no one waits for."""

    def start(self, function: Any, argument: Any, spare_word: Any) -> None:
        self.call("CreateThread", 0, 0, function, argument, 0, 0)

    def give_way(self) -> None:
        self.call("SwitchToThread")

    def sleep(self) -> None:
        self.call("AcquireSRWLockExclusive", self.lock)
        self.call("SleepConditionVariableSRW", self.wake, self.lock, 0xFFFFFFFF, 0)  # no time limit
        self.call("ReleaseSRWLockExclusive", self.lock)

    def wake_all(self) -> None:
        self.call("WakeAllConditionVariable", self.wake)


class Pages:
    def __init__(self, size: int) -> None:
        if not (address := _kernel.VirtualAlloc(None, Size(size), COMMIT, PAGE_ACCESS["writing"])):
            raise MemoryError(f"cannot allocate {size:,} bytes")
        memory = (ctypes.c_uint8 * size).from_address(address)
        free = weakref.finalize(memory, _kernel.VirtualFree, Address(address), Size(0), RELEASE)
        free.atexit = False  # another thread may still be running there
        self.array = np.frombuffer(memoryview(memory), np.uint8)

    def allow(self, start: int, size: int, access: Literal["nothing", "running"]) -> None:
        address, before = Address(self.array.ctypes.data + start), ctypes.byref(ctypes.c_uint32())
        if not _kernel.VirtualProtect(address, Size(size), PAGE_ACCESS[access], before):
            raise MemoryError("cannot protect a page")
        _kernel.FlushInstructionCache(THIS_PROCESS, address, Size(size))


@cache
def find_symbol(name: str) -> int | None:
    for library in (ctypes.pythonapi, _kernel, ctypes.cdll.ucrtbase, ctypes.cdll.ntdll):
        if function := getattr(library, name, None):
            return ctypes.cast(function, Address).value
    return None


def open_shared(path: Path) -> BinaryIO:
    access = ctypes.c_uint32(GENERIC_READ)
    handle = _kernel.CreateFileW(str(path), access, SHARE_ALL, None, OPEN_EXISTING, 0, None)
    _check(handle != Address(-1).value)
    return open(msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT), "rb")


def read_at(handle: int, size: int, offset: int) -> bytes:
    with _position:
        os.lseek(handle, offset, os.SEEK_SET)
        return os.read(handle, size)


def change_time_ns(handle: int) -> int:
    """Python's `st_ctime` is the time of creation here. 0 where the file system keeps none."""
    times = (ctypes.c_int64 * 5)()  # FILE_BASIC_INFO, in tenths of microseconds since 1601
    _kernel.GetFileInformationByHandleEx(Address(msvcrt.get_osfhandle(handle)), 0, times, 40)
    return max(int(times[3]) * 100 - 11_644_473_600 * 10**9, 0)


def is_private(path: Path, status: os.stat_result) -> bool:
    descriptor = _descriptor(path, OWNER | ACCESS_LIST).raw
    owner, _, _, entries = struct.unpack_from("<4I", descriptor, 4)
    if not (owner and entries):  # with no access list, anyone may do anything
        return False
    return {_user(descriptor, owner), *_writers(descriptor, entries)} <= {_me(), *ADMINISTRATORS}


def _descriptor(path: Path, parts: int) -> "ctypes.Array[ctypes.c_char]":
    size = ctypes.c_uint32()
    _security.GetFileSecurityW(str(path), parts, None, 0, ctypes.byref(size))
    descriptor = ctypes.create_string_buffer(size.value)
    _check(_security.GetFileSecurityW(str(path), parts, descriptor, size, ctypes.byref(size)))
    return descriptor


def _writers(descriptor: bytes, start: int) -> Iterator[tuple[int, ...]]:
    """Whom the access list at `start` allows to change the file."""
    (count,), at = struct.unpack_from("<H", descriptor, start + 4), start + 8
    for _ in range(count):
        kind, flags, size, rights = struct.unpack_from("<BBHI", descriptor, at)
        if kind in ALLOWS and not flags & INHERIT_ONLY and rights & CHANGING:
            yield _user(descriptor, at + 8)
        at += size


def _user(data: bytes, at: int) -> tuple[int, ...]:
    """A security identifier's numbers: (5, 18) is S-1-5-18."""
    authority = int.from_bytes(data[at + 2 : at + 8], "big")
    return authority, *struct.unpack_from(f"<{data[at + 1]}I", data, at + 8)


@cache
def _me() -> tuple[int, ...]:
    found, size = ctypes.create_string_buffer(256), ctypes.byref(ctypes.c_uint32())
    _check(_security.GetTokenInformation(ITS_TOKEN, 1, found, len(found), size))  # TOKEN_USER
    return _user(found.raw, struct.unpack_from("<Q", found.raw)[0] - ctypes.addressof(found))


def copy_permissions(source: Path, draft: Path) -> None:
    _check(_security.SetFileSecurityW(str(draft), ACCESS_LIST, _descriptor(source, ACCESS_LIST)))


def replace_file(draft: Path, target: Path) -> None:
    """A file that is moved keeps its access list, so a new one first inherits its folder's."""
    if is_new := not target.exists():
        target.touch()
    try:
        copy_permissions(target, draft)
        draft.replace(target)
    except BaseException:
        if is_new:
            target.unlink()
        raise


def replace_mapped(draft: Path, target: Path, spare: Path) -> None:
    """A mapped file cannot be deleted, but it can be renamed."""
    try:
        draft.replace(target)
    except PermissionError:
        target.rename(spare)
        draft.replace(target)


def become(command: list[str], environment: Mapping[str, str]) -> NoReturn:
    """No process can be replaced. The console sends Ctrl-C to both, and the child decides."""
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: None)
    sys.exit(ctypes.c_int32(subprocess.call(command, env=environment)).value)

"""The size of a Mac."""

import ctypes
import os


def cpu_count() -> int:
    """The performance cores: a task on an efficiency core would keep the others waiting."""
    return _sysctl("hw.perflevel0.logicalcpu") or os.cpu_count() or 1  # levels came in macOS 12


def memory_bytes() -> int:
    return _sysctl("hw.memsize")


def _sysctl(name: str) -> int:
    """0 for a name that this system lacks. A value of 4 bytes fills the low half."""
    value, size = ctypes.c_uint64(), ctypes.c_size_t(8)
    places = ctypes.byref(value), ctypes.byref(size)
    ctypes.CDLL(None).sysctlbyname(name.encode(), *places, None, ctypes.c_size_t(0))
    return value.value

"""llvmlite's one lock, made safe against `fork` and Ctrl-C."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import llvmlite.binding as llvm

from ferrule.system import at_fork

P = ParamSpec("P")
T = TypeVar("T")

_lock = llvm.ffi.lib._lock._lock
at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def exclusive(function: Callable[P, T]) -> Callable[P, T]:
    """Hold the lock throughout, since a target machine serves one caller at a time.

    llvmlite takes it again for each call, in Python code that an interrupt can leave halfway.
    """

    @wraps(function)
    def locked(*arguments: P.args, **options: P.kwargs) -> T:
        is_outermost = not _lock._is_owned()
        try:
            with _lock:
                return function(*arguments, **options)
        finally:
            while is_outermost and _lock._is_owned():
                _lock.release()

    return locked

"""Locks that a forked child can take, whichever thread of its parent held them."""

import threading
from weakref import WeakSet

from ferrule.system import at_fork

_locks: "WeakSet[threading.RLock]" = WeakSet()


def new_lock() -> "threading.RLock":
    _locks.add(lock := threading.RLock())
    return lock


def _free_all() -> None:
    for lock in _locks:
        lock._at_fork_reinit()  # type: ignore[attr-defined]


at_fork(after_in_child=_free_all)

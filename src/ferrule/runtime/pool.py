"""Worker threads. They spin in machine code while there may be work, and sleep in Python."""

import ctypes
import os
import threading
from functools import cache

from ferrule.runtime.native import Field, immortalize, native


class Pool:
    """Helps one call at a time. Other callers go ahead on their own threads."""

    def __init__(self, threads: int) -> None:
        self._words = (ctypes.c_int64 * Field.COUNT)()
        self._words[Field.THREADS] = threads
        sched_yield = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p)
        self._words[Field.YIELD] = int(sched_yield.value or 0)
        immortalize(self._words)
        self.address = ctypes.addressof(self._words)
        self._owner = threading.Lock()
        self._alarms = [threading.Event() for _ in range(threads - 1)]
        for number, alarm in enumerate(self._alarms, 1):
            name = f"ferrule-{number}"
            threading.Thread(
                target=self._work, args=(number, alarm), name=name, daemon=True
            ).start()

    def acquire(self) -> bool:
        if not self._owner.acquire(blocking=False):
            return False
        self._words[Field.BUSY] = 1
        for alarm in self._alarms:
            if not alarm.is_set():
                alarm.set()
        return True

    def release(self) -> None:
        self._words[Field.BUSY] = 0
        self._owner.release()

    def _work(self, number: int, alarm: threading.Event) -> None:
        while alarm.wait():
            native().serve(self.address, number)
            alarm.clear()
            if self._words[Field.BUSY]:  # a call began just now, and found the alarm still set
                alarm.set()


shared_pool = cache(Pool)  # models share workers, so that they do not spin against each other
os.register_at_fork(after_in_child=shared_pool.cache_clear)  # a child has none of the threads

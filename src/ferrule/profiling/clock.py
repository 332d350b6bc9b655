"""The rate of the counter that a probed program reads."""

import time

from ferrule.codegen import Function, Target
from ferrule.profiling.native import Routine


class Clock:
    """Compares ticks with seconds over its own lifetime, so the longer it lives the better."""

    def __init__(self) -> None:
        f = Function(Target.host(), 0)
        now = f.clock()
        f.return_if(now.to(bool), now)
        self._ticks = Routine(f)
        self._start = self._read()

    def seconds_per_tick(self) -> float:
        (first_tick, first_time), (tick, now) = self._start, self._read()
        return (now - first_time) / (tick - first_tick)

    def _read(self) -> tuple[int, float]:
        """Both clocks at one moment. The process may be paused in a reading, but not in all."""
        readings = [(time.perf_counter(), self._ticks(), time.perf_counter()) for _ in range(8)]
        before, tick, after = min(readings, key=lambda reading: reading[2] - reading[0])
        return tick, (before + after) / 2

"""Timing each step of a model from inside its native call."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ferrule.compiler.emit import Probe
from ferrule.errors import FerruleError
from ferrule.graph import Array, Type, hint
from ferrule.model import Model
from ferrule.profiling import costs
from ferrule.profiling.clock import Clock
from ferrule.runtime import Mismatch

FEWEST_RUNS, MOST_RUNS = 3, 2000


@dataclass(frozen=True)
class Step:
    """A fused step in one call of the model. In a loop, its figures are sums over the turns."""

    number: int  # from 1, as in `ferrule inspect`
    name: str
    output: str
    sources: list[str]
    launches: int  # zero in a branch that is not taken
    start: float  # seconds from the start of the first step
    seconds: float
    operations: int
    bytes: int
    is_narrow: bool  # whether its operations are those of the integer dot product


@dataclass(frozen=True)
class Profile:
    """Times are medians over the runs."""

    steps: list[Step]
    call_seconds: float  # of a whole native call, as Python sees it
    runs: int

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def operations(self) -> int:
        return sum(step.operations for step in self.steps)


def profile(model: Model, feeds: Mapping[str, Array], seconds: float) -> Profile:
    """Every run starts from the model's present state, and leaves that as it is."""
    clock, probe = Clock(), Probe()
    try:
        call = model.network.probed(model.arguments(feeds), probe, model.threads)
        records, times = _record(call, probe, seconds)
    except Mismatch:
        raise FerruleError(
            "a size computed from these inputs depends on rounding: profile with others"
        ) from None
    firsts, ticks, counts = np.moveaxis(records, -1, 0)
    origins = firsts.min(axis=1, keepdims=True, where=counts > 0, initial=np.iinfo(np.int64).max)
    offsets = np.where(counts > 0, firsts - origins, 0)
    starts, durations = (np.median([offsets, ticks], axis=1) * clock.seconds_per_tick()).tolist()
    steps = [
        Step(
            number=i + 1,
            name=launch.op.name or "copy",
            output=str(Type(launch.output.dtype, tuple(map(hint, launch.output.type.shape)))),
            sources=list(launch.sources),
            launches=count,
            start=starts[i],
            seconds=durations[i],
            operations=count * costs.operations(launch),
            bytes=count * costs.traffic(launch),
            is_narrow=costs.is_narrow(launch),
        )
        for i, (launch, count) in enumerate(zip(probe.launches, counts[0].tolist(), strict=True))
    ]
    return Profile(steps, float(np.median(times)), len(times))


def _record(call: Callable[[], object], probe: Probe, seconds: float) -> tuple[Array, list[float]]:
    """The probe's records and the time of each run."""
    call()  # allocates the workspace, and fills the caches
    records, times = list[Array](), list[float]()
    deadline = time.perf_counter() + seconds
    while len(times) < FEWEST_RUNS or (len(times) < MOST_RUNS and time.perf_counter() < deadline):
        probe.records.fill(0)
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        records.append(probe.records.copy())
    return np.array(records), times

"""Predict the speed-up on many cores, by timing on one core what each of them would run.

The thread pool is replaced by a replay of its rule. Whichever thread would be free first claims its
share of the tasks, and runs it with its own scratch memory. A step takes as long as its slowest
thread, plus the cost of gathering them. Steps that are not shared count in full.
It does not see cores compete for memory, or for the turbo clock.
"""

import argparse
import ctypes
import time
from collections.abc import Callable

import numpy as np

import ferrule
from benchmarks import report
from benchmarks.cases import CASES, SENTENCE, Case, Feeds, each
from benchmarks.everyday import EVERYDAY, exported
from ferrule.codegen import Function, Target
from ferrule.compiler.emit import Probe
from ferrule.profiling.clock import Clock
from ferrule.profiling.native import Routine
from ferrule.runtime import Slot

CORES = (2, 8, 16, 32)
GATHER_SECONDS = 0.15e-6  # for each thread and step: claiming a share moves a line between cores
ROUNDS = 7

Dispatch = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 7)

MODELS = [
    *(case for case in CASES + EVERYDAY if case.name in ("resnet50", "whisper_base_encoder")),
    Case("bert_base", "extra", exported("bert_base"), each(**SENTENCE)),
]


def seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def stopwatch() -> Routine:
    """Gives a kernel's ticks. From Python, the call would take as long as a small task."""
    f = Function(Target.host(), 5)
    start = f.clock()
    f.call(*f.parameters)
    f.return_if(True, f.clock() - start)
    return Routine(f)


class Replay:
    """Calls of a model, in which `share` stands in for the pool's `dispatch`."""

    def __init__(self, model: ferrule.Model, feeds: Feeds, threads: int) -> None:
        self.threads, self.arrays, self.probe = threads, model.arguments(feeds), Probe()
        self.call = model.network.builder.probed(self.arrays, self.probe, threads)
        self.dispatch = Dispatch(self.share)
        self.clock, self.ticks = Clock(), stopwatch()
        self.skip = Routine(Function(Target.host(), 6))

    def __call__(self) -> list[float]:
        """The seconds of each shared step, and last those of a call that skips them."""
        self.steps, slots = list[float](), self.call.template[1:]
        slots[Slot.DISPATCH] = ctypes.cast(self.dispatch, ctypes.c_void_p).value
        self.call(self.arrays)
        slots[Slot.DISPATCH] = self.skip.address
        rest, tick = seconds(self.call, self.arrays), self.clock.seconds_per_tick()
        return [*(ticks * tick + GATHER_SECONDS * self.threads for ticks in self.steps), rest]

    def share(self, _: int, code: int, arguments: int, scratch: int, stride: int, end: int) -> int:
        clocks, first = [0.0] * self.threads, 0
        for thread in range(self.threads):
            ctypes.c_int64.from_address(scratch + stride * thread).value = -1
        while first < end:
            thread = clocks.index(min(clocks))
            count = max((end - first) // (2 * self.threads), 1)
            low = end - count if thread % 2 else first
            first, end = (first, low) if thread % 2 else (low + count, end)
            own = scratch + stride * thread
            clocks[thread] += self.ticks(code, arguments, own, low, low + count)
        self.steps.append(max(clocks))
        return 0


def speed_ups(case: Case) -> list[float]:
    """The one measured on two threads, and then the predictions."""
    feeds, (one, two) = case.feeds(0), (ferrule.load(case.path(), threads=n) for n in (1, 2))
    timers = [lambda model=model: [seconds(model.run, feeds)] for model in (one, two)]
    timers += [Replay(one, feeds, cores) for cores in CORES]
    _, *rounds = ([timer() for timer in timers] for _ in range(1 + ROUNDS))
    alone, *others = (np.median(times, 0).sum() for times in zip(*rounds, strict=True))
    return [alone / other for other in others]


def main() -> None:
    argparse.ArgumentParser("python -m benchmarks.cores", description=__doc__).parse_args()
    print(report.row("Model", "Measured on 2", *(f"Predicted on {n}" for n in CORES)))
    print("|---|" + "---:|" * (1 + len(CORES)))
    for case in MODELS:
        print(report.row(f"`{case.name}`", *(f"{x:.2f}x" for x in speed_ups(case))), flush=True)
    print(f"\nHardware: {report.hardware()}.")


if __name__ == "__main__":
    main()

"""An engine in a process of its own, so that its threads and its crashes disturb no other."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Self

from benchmarks.cases import Feeds
from benchmarks.engines import Job, Run

PATIENCE = 300  # seconds for one answer, loading and compiling included


class EngineError(Exception):
    """The engine raised, crashed or hung."""


class Worker:
    def __init__(self, load: Callable[[Job], Run], job: Job) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(far_end, load, job), daemon=True)
        self.process.start()
        far_end.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def ask(self, task: Callable[..., Any], *arguments: object) -> Any:
        """The result of `task(run, *arguments)` in the engine's process."""
        try:
            self.pipe.send((task, arguments))
            if not self.pipe.poll(PATIENCE):
                raise EngineError(f"no answer in {PATIENCE} s")
            answer = self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            raise EngineError(f"crashed with status {self.process.exitcode}") from None
        if isinstance(answer, EngineError):
            raise answer
        return answer


def serve(pipe: Connection, load: Callable[[Job], Run], job: Job) -> None:
    for descriptor in (1, 2):  # the peers chatter, from C++
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    run = None
    while True:
        task, arguments = pipe.recv()
        try:
            run = run or load(job)
            pipe.send(task(run, *arguments))
        except Exception as error:
            pipe.send(EngineError(f"{type(error).__name__}: {error}"))


def answers(run: Run, samples: list[Feeds]) -> list[Feeds]:
    return [run(feeds) for feeds in samples]


def latency(run: Run, calls: list[Feeds], seconds: float) -> float:
    """The mean time of these calls: the median over as many passes as fit in `seconds`.

    The first pass wakes the threads and refills the caches, so it counts only if it is alone.
    """
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline:
        for feeds in calls:
            run(feeds)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times) / len(calls)

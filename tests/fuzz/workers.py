"""Running tasks in a forked process, under caps on memory and time."""

import faulthandler
import json
import os
import resource
import signal
import tempfile
import time
import traceback
from collections import deque
from pathlib import Path
from typing import NamedTuple

MOST_BYTES = 512 << 20  # of address space, beyond what the worker starts with
MOST_SECONDS = 10  # of CPU time for one task, so that a busy machine makes no hangs
FAILURES = ("crash", "hang", "foreign exception")


class Result(NamedTuple):
    task: int
    outcome: str
    detail: str = ""
    seconds: float = 0


def outcomes(work, tasks, seconds=MOST_SECONDS):
    """A `Result` for each task. One worker serves them all, until it dies and is replaced."""
    waiting = deque(tasks)
    while waiting:
        reading, writing = os.pipe()
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            if not (worker := os.fork()):
                try:
                    os.close(reading)
                    _serve(work, waiting, seconds, writing, log)
                finally:
                    os._exit(0)
            os.close(writing)
            with open(reading) as lines:
                for line in lines:
                    yield Result(waiting.popleft(), *json.loads(line))
            status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
            if waiting:
                log.seek(0)
                outcome = "hang" if status == -signal.SIGPROF else "crash"
                yield Result(waiting.popleft(), outcome, f"status {status}\n{log.read()}")


def _serve(work, tasks, seconds, pipe, log):
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + MOST_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(log.fileno(), 2)
    faulthandler.enable(2)
    faulthandler.register(signal.SIGPROF, 2, chain=True)  # the default action then kills
    with open(pipe, "w") as lines:
        for task in tasks:
            log.seek(0), log.truncate()
            signal.setitimer(signal.ITIMER_PROF, seconds)
            start, detail = time.process_time(), ""
            try:
                outcome = work(task)
            except Exception:
                outcome, detail = "foreign exception", traceback.format_exc()
            print(
                json.dumps([outcome, detail, time.process_time() - start]), file=lines, flush=True
            )

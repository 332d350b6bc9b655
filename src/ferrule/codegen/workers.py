"""Compiling in other processes, since llvmlite lets only one thread into LLVM at a time.

A worker is a bare interpreter that runs `backend.py`, so it never imports the user's program. The
caller compiles whatever no worker has taken. So where processes cannot start, or one dies, it is
only slower.
"""

import heapq
import pickle
import subprocess
import sys
import threading
from contextlib import suppress

from ferrule import system
from ferrule.codegen import backend, llvm
from ferrule.codegen.target import Target

TEXT_PER_WORKER = 100_000  # queued characters of IR that repay starting a worker
_START = (
    "import runpy, sys; sys.path[:] = sys.argv[2:]; runpy.run_path(sys.argv[1], {}, '__main__')"
)


class Workers:
    def __init__(self, target: Target, most: int) -> None:
        is_python = bool(sys.executable) and not getattr(sys, "frozen", False)
        self._target, self._most = target, most if is_python else 0
        self._processes: list[subprocess.Popen[bytes]] = []
        self._changed = threading.Condition()
        self._waiting: list[tuple[int, str]] = []  # a heap, with the longest first
        self._taken = 0
        self._is_closed = False
        self.done: dict[str, bytes] = {}

    def submit(self, text: str) -> None:
        with self._changed:
            heapq.heappush(self._waiting, (-len(text), text))
            self._changed.notify_all()
            backlog = -sum(length for length, _ in self._waiting)
        if len(self._processes) < backlog // TEXT_PER_WORKER:
            self.start()

    def take_back(self) -> str | None:
        """A text for the caller to compile, or None once all are done."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or not self._taken)
            return heapq.heappop(self._waiting)[1] if self._waiting else None

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.wait()

    def start(self) -> None:
        """Add a worker, if there is a core for it."""
        if len(self._processes) >= self._most:
            return
        command = [
            sys.executable,
            "-I",
            "-S",
            "-c",
            _START,
            backend.__file__,
            *filter(None, sys.path),
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        try:
            process = subprocess.Popen(command, **pipes, **system.DETACHED)  # type: ignore[call-overload]
            self._processes.append(process)
            threading.Thread(target=self._feed, args=(process,), daemon=True).start()
        except (OSError, RuntimeError):
            self._most = 0

    def _feed(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        # The worker died, or is not Python.
        with suppress(Exception), process.stdin, process.stdout:
            is_ready = pickle.load(process.stdout) == llvm.VERSION
            while is_ready and (text := self._take()):
                try:
                    pickle.dump((text, self._target.settings), process.stdin)
                    process.stdin.flush()
                    self.done[text] = pickle.load(process.stdout)
                finally:
                    self._release(text)

    def _take(self) -> str | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            if self._is_closed:
                return None
            self._taken += 1
            return heapq.heappop(self._waiting)[1]

    def _release(self, text: str) -> None:
        with self._changed:
            self._taken -= 1
            if text not in self.done:
                heapq.heappush(self._waiting, (-len(text), text))
            self._changed.notify_all()

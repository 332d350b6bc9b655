"""One run of a client's program: `python -m benchmarks.clients.worker PROGRAM SECONDS`."""

import pickle
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.clients import programs


def main(program: str, seconds: float) -> None:
    start = time.perf_counter()
    job = getattr(programs, program)()
    results = {name: np.array(x) for name, x in job().items()}
    first, later = time.perf_counter() - start, []
    while sum(later) < seconds:
        start = time.perf_counter()
        job()
        later.append(time.perf_counter() - start)
    Path("outcome").write_bytes(pickle.dumps((results, first, statistics.median(later or [0]))))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))

"""Race each operator alone against ONNX Runtime, on one thread. Run nothing else meanwhile."""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.engines import Job, ferrule, judge, onnxruntime
from benchmarks.operators.model import Operator
from benchmarks.operators.table import OPERATORS
from benchmarks.options import positive
from benchmarks.race import FLOAT_LIMIT, QUANTIZED_LIMIT, distance
from benchmarks.worker import latency

SCALES = (1, 10)
ROUND_SECONDS = 0.02


def race(operator: Operator, scale: int, rounds: int) -> tuple[float, float]:
    """Ferrule's seconds and its speed. On one thread nothing spins, so they share a process."""
    model, feeds = operator.model(scale)
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "model.onnx")).write_bytes(model)
        ours, theirs, right = (load(Job(path, feeds)) for load in (ferrule, onnxruntime, judge))
        error = distance([ours(feeds)], [expected := right(feeds)])
    pairs = zip(theirs(feeds).values(), expected.values(), strict=True)
    if any(b.dtype == np.int32 and (a != b).any() for a, b in pairs):
        theirs = right  # by default its 8-bit sums saturate, and a wrong answer does not count
    are_bytes = any(y.dtype.itemsize == 1 for y in expected.values())
    if not error <= (QUANTIZED_LIMIT if are_bytes else FLOAT_LIMIT):
        raise RuntimeError(f"{operator.name} is far off: relative error {error:.2g}")
    pairs = [
        [latency(run, [feeds], ROUND_SECONDS) for run in (ours, theirs)] for _ in range(rounds)
    ]
    return statistics.median(a for a, _ in pairs), statistics.median(b / a for a, b in pairs)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks operators", description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="parts of names; by default, all")
    parser.add_argument("--rounds", type=positive, default=7, help="for each size (7)")
    options = parser.parse_args(arguments)
    if not (chosen := [x for x in OPERATORS if any(word in x.name for word in options.words)]):
        parser.error(f"no such operator among: {'; '.join(x.name for x in OPERATORS)}")

    print(report.row("Operator", "Usual size, ms", "Speed", "Ten times that, ms", "Speed"))
    print("|---|---:|---:|---:|---:|")
    speeds = []
    for operator in chosen:
        results = [race(operator, scale, options.rounds) for scale in SCALES]
        cells = (f"{seconds * 1e3:.3g} | {speed:.2f}x" for seconds, speed in results)
        print(report.row(operator.name, *cells), flush=True)
        speeds += [(speed, operator.name) for _, speed in results]
    print("", *report.mean("operators", [speed for speed, _ in speeds], 2), sep="\n")
    print("- Worst: **{:.2f}x** ({})".format(*min(speeds)))
    print(f"\nRounds: {options.rounds}. Hardware: {report.hardware()}.")


if __name__ == "__main__":
    main()

"""Mutate small models, and load and run each: python -m tests.fuzz --count 1000 --first 0"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the model builders import ONNX Runtime
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its threads' buffers would use up the memory cap

import ferrule.formats.tflite  # noqa: F401 (imported once, and not by every worker)
from tests.fuzz.trial import DISAGREEMENT, count_turns, mutant, origin, trial
from tests.fuzz.workers import FAILURES, outcomes

FINDINGS = (*FAILURES, DISAGREEMENT)


def attempt(seed):
    # Equal kernels are compiled once in memory. On disk, no two mutants would share an entry.
    with tempfile.TemporaryDirectory() as os.environ["FERRULE_CACHE_DIR"]:
        return trial(mutant(seed), seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--save", type=Path, help="a folder for the models of the findings")
    options = parser.parse_args()

    count_turns()
    # One model's mutants run together, since they have most of their kernels in common.
    seeds = sorted(range(options.first, options.first + options.count), key=origin)
    counts, seconds = Counter(), 0
    for result in outcomes(attempt, seeds):
        name, _ = origin(result.task)
        counts[name, result.outcome] += 1
        seconds += result.seconds
        if result.outcome in FINDINGS:
            print(f"Seed {result.task} ({name}): {result.outcome}\n{result.detail}", flush=True)
            if options.save:
                options.save.mkdir(exist_ok=True)
                (options.save / f"{result.task}.{name}").write_bytes(mutant(result.task))
    for (name, outcome), count in sorted(counts.items()):
        print(f"{count:6}  {name:10}  {outcome}")
    findings = sum(count for (_, outcome), count in counts.items() if outcome in FINDINGS)
    print(f"{counts.total()} mutations, {findings} findings, {seconds:.0f} s of CPU time")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main())

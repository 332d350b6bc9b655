"""python -m benchmarks.quantize [NAME...]: the tables of docs/quantize.md."""

import argparse
import os
import statistics
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import onnx

import ferrule
from benchmarks import engines, report
from benchmarks.quantize import language, peer
from benchmarks.quantize.subjects import SUBJECTS, Subject, error

FEWEST_ROUNDS, SECONDS = 3, 2  # of timing, for each model
LANGUAGE = "smollm2"
COLUMNS = ["Model", "Samples", "Error", "In ONNX Runtime", "Its own quantizer", "Ratio"]
COLUMNS += ["Size", "Speed", "In ONNX Runtime", "Seconds"]


class Figures(NamedTuple):
    ratio: float  # of our error to the peer's
    speed: float


def speed(before: engines.Run, after: engines.Run, subject: Subject) -> float:
    """The median ratio of the times of two calls, one after the other."""
    samples, ratios, end = subject.samples(1), [], time.perf_counter() + SECONDS
    before(samples[0])  # which compiles it
    while len(ratios) < FEWEST_ROUNDS or time.perf_counter() < end:
        feeds, marks = samples[len(ratios) % len(samples)], [time.perf_counter()]
        for run in (before, after):
            run(feeds)
            marks.append(time.perf_counter())
        ratios.append((marks[1] - marks[0]) / (marks[2] - marks[1]))
    return statistics.median(ratios)


def print_row(subject: Subject, scratch: Path) -> Figures:
    source, samples, path = subject.path(), subject.folder(0), scratch / "model.onnx"
    expected, theirs = peer.expected(subject), peer.errors(subject)
    start = time.perf_counter()
    result = ferrule.quantize(source, samples)
    seconds = time.perf_counter() - start
    path.write_bytes(result.data)
    onnx.checker.check_model(path, full_check=True)
    before, after = (ferrule.load(file, 1, cache=False).run for file in (source, path))
    jobs = (engines.Job(file, {}, varies=True) for file in (source, path))
    float_elsewhere, elsewhere = map(engines.onnxruntime, jobs)
    here, there = (error(subject.answers(run), expected) for run in (after, elsewhere))
    best = min(theirs, key=theirs.__getitem__)
    figures = Figures(here / theirs[best], speed(before, after, subject))
    errors = f"{here:.1%}", f"{there:.1%}", f"{theirs[best]:.1%} ({best})", f"{figures.ratio:.2f}"
    speeds = (f"{x:.2f}x" for x in (figures.speed, speed(float_elsewhere, elsewhere, subject)))
    costs = f"{result.sizes[1] / result.sizes[0]:.0%}", *speeds, f"{seconds:.0f}"
    print(report.row(subject.title, str(subject.counts[0]), *errors, *costs), flush=True)
    return figures


def main() -> None:
    known = [*(subject.name for subject in SUBJECTS), LANGUAGE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=known, help=f"any of {', '.join(known)}")
    names = parser.parse_args().names
    if unknown := set(names) - set(known):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        if subjects := [subject for subject in SUBJECTS if subject.name in names]:
            print(report.row(*COLUMNS), "|---|" + "---:|" * (len(COLUMNS) - 1), sep="\n")
            rows = [print_row(subject, Path(scratch)) for subject in subjects]
            ratio, gain = map(statistics.geometric_mean, zip(*rows, strict=True))
            print(
                report.row("Geometric mean", *[""] * 4, f"{ratio:.2f}", "", f"{gain:.2f}x", "", "")
            )
            print()
        if LANGUAGE in names:
            language.print_table(Path(scratch))
    cores = len(os.sched_getaffinity(0))
    print(f"\n{report.hardware()}; {cores} in use. ONNX Runtime {version('onnxruntime')}.")


if __name__ == "__main__":
    main()

"""Time lost to compiling in live traffic, from an empty cache and after `ferrule compile`."""

import argparse
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, TypeVar

from benchmarks import baseline
from benchmarks.cases import Feeds
from benchmarks.traffic import STREAMS

CORES = 2
BY_NAME = {stream.name: stream for stream in STREAMS}

T = TypeVar("T")


class Served(NamedTuple):
    lost: float  # seconds to load and make a first pass, less those of a second pass
    compiled: int  # calls of the first pass
    calls: int


def in_new_process(task: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(task, *arguments).result()


def serve(name: str, path: Path, cache: Path, source: Path | None) -> Served:
    os.environ["FERRULE_CACHE_DIR"] = str(cache)  # which every version reads
    ferrule, calls = baseline.import_ferrule(source), BY_NAME[name].calls()
    watching = import_module("ferrule.progress").watching

    def compiles(feeds: Feeds) -> bool:
        work = []
        with watching(lambda label, done, total: work.append(label)):
            model.run(feeds)
        return "Compiling" in work

    start = time.perf_counter()
    model = ferrule.load(path)
    compiled = sum(map(compiles, calls))
    middle = time.perf_counter()
    if any([*map(compiles, calls)]):
        raise RuntimeError(f"the second pass of {name} compiled too, so it measures nothing")
    return Served((middle - start) - (time.perf_counter() - middle), compiled, len(calls))


def peers_load(path: Path) -> float:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = CORES, 3
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    seconds = time.perf_counter() - start
    del session  # freeing it is no part of loading
    return seconds


def serve_stored(name: str, path: Path, cache: Path) -> int:
    """How many calls stored code serves."""
    ferrule, served = baseline.import_ferrule(None), 0
    model = ferrule.load(path, cache=cache, compile=False)
    for feeds in BY_NAME[name].calls():
        try:
            model.run(feeds)
            served += 1
        except ferrule.FerruleError as error:
            print(error, file=sys.stderr)
    return served


def ship(name: str, path: Path, scratch: Path) -> tuple[int, float]:
    """The calls that a read-only copy of a compiled cache serves, and its size over the model's."""
    built, copy = scratch / "built", scratch / "copy"
    command = [sys.executable, "-m", "ferrule", "compile", str(path), "--cache", str(built)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    shutil.copytree(built, copy)
    for each in [*copy.iterdir(), copy]:
        each.chmod(each.stat().st_mode & ~0o222)
    size = sum(file.stat().st_size for file in copy.iterdir())
    return in_new_process(serve_stored, name, path, copy), size / path.stat().st_size


def measure(name: str, source: Path | None) -> tuple[list[str], float | None]:
    """A row's cells, and the baseline's lost time over the current one's."""
    path, gain = BY_NAME[name].path(), None
    path.read_bytes()  # so that nobody pays for the disk
    with tempfile.TemporaryDirectory() as folder:
        ours = in_new_process(serve, name, path, Path(folder, "ours"), None)
        cells = [f"`{name}`", str(ours.calls), f"{ours.lost:.2f}", str(ours.compiled)]
        if source:
            theirs = in_new_process(serve, name, path, Path(folder, "theirs"), source)
            gain = theirs.lost / ours.lost
            cells += [f"{theirs.lost:.2f}", str(theirs.compiled), f"{gain:.2f}x"]
        cells.append(f"{in_new_process(peers_load, path):.2f}")
        served, size = ship(name, path, Path(folder))
    return [*cells, f"{served} of {ours.calls}", f"{size:.2f}x"], gain


def main() -> None:
    from benchmarks import report  # it imports Ferrule, which the measured processes must choose

    parser = argparse.ArgumentParser("python -m benchmarks.streams", description=__doc__)
    parser.add_argument("streams", nargs="*", help=f"by default all: {', '.join(BY_NAME)}")
    baseline.add_option(parser)
    options = parser.parse_args()
    if unknown := set(options.streams) - BY_NAME.keys():
        parser.error(f"unknown streams {sorted(unknown)}: choose from {', '.join(BY_NAME)}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # installed packages have their bytecode

    beside = ["Baseline: lost, s", "Calls that compiled", "Gain"] if options.baseline else []
    headings = ["Calls", "Lost, s", "Calls that compiled", *beside, "ONNX Runtime's load, s"]
    headings += ["Served with `compile=False`", "Cache over model"]
    print(report.row("Stream", *headings), "|---|" + "---:|" * len(headings), sep="\n", flush=True)
    gains = []
    for name in options.streams or BY_NAME:
        cells, gain = measure(name, options.baseline)
        gains += [gain] if gain else []
        print(report.row(*cells), flush=True)
    if gains:
        print(f"\n- Geometric mean of the gain: **{statistics.geometric_mean(gains):.2f}x**")
    print("\nLost time is loading and a first pass, less a second pass.", end=" ")
    print(f"Cores: {len(os.sched_getaffinity(0))}. Hardware: {report.hardware()}.")


if __name__ == "__main__":
    main()

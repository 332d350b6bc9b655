"""A whole process, from its start to its first result, beside ONNX Runtime."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import large, report
from benchmarks.models import download, minilm, resnet
from benchmarks.traffic import KOKORO

MIB = 1 << 20
ALLOWANCE = 100e6 / MIB  # of memory, for Python and LLVM

SCRIPT = """
import os, sys, numpy
feeds = {feeds}
{run}
for file, field in ("status", "VmHWM:"), ("io", "rchar:"):
    print(open("/proc/self/" + file).read().split(field)[1].split()[0], flush=True)
os._exit(0)
"""
FERRULE = "import ferrule; ferrule.load(sys.argv[1]).run(feeds)"
SESSION = "import {} as ort; ort.InferenceSession(sys.argv[1]).run(None, feeds)"
PEER, STAND_IN = SESSION.format("onnxruntime"), SESSION.format("ferrule.compat.onnxruntime")

PICTURE = '{"input": numpy.ones((1, 3, 224, 224), "float32")}'
SENTENCE = """dict.fromkeys(
    ["input_ids", "attention_mask", "token_type_ids"], numpy.ones((1, 128), "int64"))"""
PROMPT = '{"input_ids": numpy.arange(16)[None]}'
PHONEMES = """{"input_ids": numpy.arange(20, 44)[None], "speed": numpy.ones(1, "float32"),
    "style": numpy.full((1, 256), 0.05, "float32")}"""
ROW = f'{{"h0": numpy.ones((1, {large.WIDTH}), "float32")}}'

COLUMNS = {
    "Seconds": "{:.2f}",
    "Time ratio": "{:.2f}x",
    "Peak memory, MiB": "{:.0f}",
    "Memory ratio": "{:.2f}x",
    "With 100 MB off Ferrule's": "{:.2f}x",
    "Read, MiB": "{:.0f}",
}


class Start(NamedTuple):
    path: Callable[[], Path]
    feeds: str
    engine: str = "Ferrule"
    run: str = FERRULE


class Cost(NamedTuple):
    seconds: float
    peak: float  # resident MiB
    read: float  # MiB, by system calls. Mapped files count only as resident.


STARTS = {
    "resnet50": Start(partial(resnet, 50), PICTURE),
    "minilm": Start(minilm, SENTENCE, "The stand-in", STAND_IN),
    "distilgpt2": Start(large.distilgpt2, PROMPT),
    "kokoro": Start(partial(download, *KOKORO), PHONEMES),
    "minilm_4bit": Start(large.minilm_4bit, SENTENCE),
    "side_files": Start(large.dense_layers, ROW),
}


def process(script: str, path: Path, cache: str) -> Cost:
    settings = os.environ | {"FERRULE_CACHE_DIR": cache, "ORT_DISABLE_TELEMETRY": "1"}
    settings.pop("PYTHONDONTWRITEBYTECODE", None)  # installed packages have their bytecode
    start = time.perf_counter()
    peak, read = subprocess.check_output([sys.executable, "-c", script, path], env=settings).split()
    return Cost(time.perf_counter() - start, int(peak) / 1024, int(read) / MIB)


def one_round(start: Start, path: Path) -> list[Cost]:
    scripts = (SCRIPT.format(feeds=start.feeds, run=run) for run in (PEER, start.run, start.run))
    with tempfile.TemporaryDirectory() as cache:
        return [process(script, path, cache) for script in scripts]


def _figures(cost: Cost, peer: Cost) -> tuple[float, ...]:
    """One for each of `COLUMNS`."""
    seconds, peak, read = cost
    own = peak if cost is peer else peak - ALLOWANCE
    return seconds, seconds / peer.seconds, peak, peak / peer.peak, own / peer.peak, read


def print_rows(model: str, count: int) -> None:
    path = (start := STARTS[model]).path()
    one_round(start, path)  # brings every file into memory
    rounds = [one_round(start, path) for _ in range(count)]
    names = "ONNX Runtime", f"{start.engine}, empty cache", f"{start.engine}, warm cache"
    for i, name in enumerate(names):
        figures = zip(*(_figures(costs[i], costs[0]) for costs in rounds), strict=True)
        medians = zip(COLUMNS.values(), map(statistics.median, figures), strict=True)
        cells = [form.format(median) for form, median in medians]
        print(report.row(f"`{model}`", name, *cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--model", choices=STARTS, help="by default, each")
    parser.add_argument("--rounds", type=int, default=7, help="for each model (7)")
    options = parser.parse_args()
    print(report.row("Model", "Process", *COLUMNS))
    print("|---|---|" + "---:|" * len(COLUMNS))
    for model in [options.model] if options.model else STARTS:
        print_rows(model, options.rounds)
    print(f"\nRounds: {options.rounds}. Hardware: {report.hardware()}.")


if __name__ == "__main__":
    main()

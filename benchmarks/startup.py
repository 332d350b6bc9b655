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

from benchmarks import report
from benchmarks.models import minilm, resnet

SCRIPT = """
import os, sys, numpy
feeds = {feeds}
{run}
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], flush=True)
os._exit(0)
"""
FERRULE = "import ferrule; ferrule.load(sys.argv[1]).run(feeds)"
SESSION = "import {} as ort; ort.InferenceSession(sys.argv[1]).run(None, feeds)"
PEER, STAND_IN = SESSION.format("onnxruntime"), SESSION.format("ferrule.compat.onnxruntime")

PICTURE = '{"input": numpy.ones((1, 3, 224, 224), "float32")}'
SENTENCE = """dict.fromkeys(
    ["input_ids", "attention_mask", "token_type_ids"], numpy.ones((1, 128), "int64"))"""


class Start(NamedTuple):
    path: Callable[[], Path]
    feeds: str
    engine: str
    run: str


STARTS = {
    "resnet50": Start(partial(resnet, 50), PICTURE, "Ferrule", FERRULE),
    "minilm": Start(minilm, SENTENCE, "The stand-in", STAND_IN),
}


def process(script: str, path: Path, cache: str) -> tuple[float, float]:
    """Seconds, and peak resident MiB."""
    settings = os.environ | {"FERRULE_CACHE_DIR": cache, "ORT_DISABLE_TELEMETRY": "1"}
    settings.pop("PYTHONDONTWRITEBYTECODE", None)  # installed packages have their bytecode
    start = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", script, path], env=settings)
    return time.perf_counter() - start, int(peak) / 1024


def one_round(start: Start, path: Path) -> list[tuple[float, float]]:
    scripts = (SCRIPT.format(feeds=start.feeds, run=run) for run in (PEER, start.run, start.run))
    with tempfile.TemporaryDirectory() as cache:
        return [process(script, path, cache) for script in scripts]


def print_rows(model: str, count: int) -> None:
    path = (start := STARTS[model]).path()
    one_round(start, path)  # brings every file into memory
    rounds = [one_round(start, path) for _ in range(count)]
    names = "ONNX Runtime", f"{start.engine}, empty cache", f"{start.engine}, warm cache"
    for i, name in enumerate(names):
        cells = []
        for j, digits in enumerate((2, 0)):
            cells.append(f"{statistics.median(r[i][j] for r in rounds):.{digits}f}")
            cells.append(f"{statistics.median(r[i][j] / r[0][j] for r in rounds):.2f}x")
        print(report.row(f"`{model}`", name, *cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--model", choices=STARTS, help="by default, each")
    parser.add_argument("--rounds", type=int, default=7, help="for each model (7)")
    options = parser.parse_args()
    print(report.row("Model", "Process", "Seconds", "Ratio", "Peak memory, MiB", "Ratio"))
    print("|---|---|---:|---:|---:|---:|")
    for model in [options.model] if options.model else STARTS:
        print_rows(model, options.rounds)
    print(f"\nRounds: {options.rounds}. Hardware: {report.hardware()}.")


if __name__ == "__main__":
    main()

"""ResNet-50 as a whole process, from its start to its first result, beside ONNX Runtime."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks import report
from benchmarks.models import resnet

ROUNDS = 7
SCRIPT = """
import os, sys, numpy
feeds = {{"input": numpy.ones((1, 3, 224, 224), "float32")}}
{run}
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], flush=True)
os._exit(0)
"""
FERRULE = "import ferrule; ferrule.load(sys.argv[1]).run(feeds)"
PEER = "import onnxruntime; onnxruntime.InferenceSession(sys.argv[1]).run(None, feeds)"


def process(run: str, cache: str) -> tuple[float, float]:
    """Seconds, and peak resident MiB."""
    settings = os.environ | {"FERRULE_CACHE_DIR": cache, "ORT_DISABLE_TELEMETRY": "1"}
    settings.pop("PYTHONDONTWRITEBYTECODE", None)  # installed packages have their bytecode
    command, start = [sys.executable, "-c", SCRIPT.format(run=run), resnet(50)], time.perf_counter()
    peak = subprocess.check_output(command, env=settings)
    return time.perf_counter() - start, int(peak) / 1024


def one_round() -> list[tuple[float, float]]:
    with tempfile.TemporaryDirectory() as cache:
        return [process(run, cache) for run in (PEER, FERRULE, FERRULE)]


def main() -> None:
    one_round()  # brings every file into memory
    rounds = [one_round() for _ in range(ROUNDS)]
    print(report.row("Process", "Seconds", "Ratio", "Peak memory, MiB", "Ratio"))
    print("|---|---:|---:|---:|---:|")
    for i, name in enumerate(["ONNX Runtime", "Ferrule, empty cache", "Ferrule, warm cache"]):
        cells = []
        for j, digits in enumerate((2, 0)):
            cells.append(f"{statistics.median(r[i][j] for r in rounds):.{digits}f}")
            cells.append(f"{statistics.median(r[i][j] / r[0][j] for r in rounds):.2f}x")
        print(report.row(name, *cells))
    print(f"\nRounds: {ROUNDS}. Hardware: {report.hardware()}.")


if __name__ == "__main__":
    main()

"""Classical models, each through `InferenceSession.run` of ONNX Runtime and of the stand-in."""

import argparse
import itertools
import os
import statistics
import time
from typing import Any

import numpy as np

from benchmarks.classical.agreement import LIMIT, distance, session
from benchmarks.classical.models import RECIPES, ROWS
from benchmarks.options import positive
from ferrule.compat import onnxruntime as stand_in

SAMPLES = 2000
ROUND_SECONDS = 0.03


def latency(engine: Any, calls: list[dict[str, np.ndarray]]) -> float:
    """Calls take turns, or the CPU would learn every branch that one row takes."""
    count, feeds, start = 0, itertools.cycle(calls), time.perf_counter()
    while (spent := time.perf_counter() - start) < ROUND_SECONDS:
        engine.run(None, next(feeds))
        count += 1
    return spent / count


def race(ours: Any, theirs: Any, calls: list[dict[str, np.ndarray]], rounds: int) -> list[str]:
    """Microseconds a call for each, and Ferrule's speed. Pairing rounds cancels a slow spell."""
    pairs = [(latency(ours, calls), latency(theirs, calls)) for _ in range(rounds)]
    times = [f"{1e6 * statistics.median(side):,.1f}" for side in zip(*pairs, strict=True)]
    return [*times, f"{statistics.median(b / a for a, b in pairs):.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.classical", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the models with one of these in their name")
    parser.add_argument("--threads", type=positive, default=1)
    parser.add_argument("--rounds", type=positive, default=9)
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    sizes = [f"{n}: Ferrule, µs | ONNX Runtime, µs | Speed" for n in ("1 row", f"{ROWS:,} rows")]
    print(f"| Model | Error | {' | '.join(sizes)} |\n|---|{'--:|' * 7}")
    for name, recipe in RECIPES.items():
        if options.words and not any(word.lower() in name.lower() for word in options.words):
            continue
        model, x = recipe.export(SAMPLES)
        ours, theirs = (session(x, model, options.threads) for x in (stand_in, onnxruntime))
        singles, batch = [{"X": row[None]} for row in x], [{"X": x}]
        error = np.max(
            [distance(ours.run(None, f), theirs.run(None, f)) for f in singles[:1] + batch]
        )
        if not error <= LIMIT:
            raise SystemExit(f"{name}: the answers differ by {error:.2g}")
        cells = [cell for f in (singles, batch) for cell in race(ours, theirs, f, options.rounds)]
        print(f"| {name} | {error:.0e} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

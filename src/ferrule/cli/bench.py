"""`ferrule bench`."""

import time
from collections.abc import Callable

import numpy as np

from ferrule import progress
from ferrule.cli import options, terminal
from ferrule.cli.feeds import Feeds
from ferrule.model import load

SLICES = 20  # of the time, between which progress is reported


def bench(
    source: options.Source,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    rate: options.Rate = None,
    seconds: options.Seconds = 2.0,
    json: options.Json = False,
    threads: options.Threads = None,
    engine: options.Engine = "native",
    target: options.Target = None,
    cache: options.Cache = None,
    seed: options.Seed = None,
    signature: options.Signature = None,
    starts: options.Starts = None,
    ends: options.Ends = None,
    operators: options.Operators = None,
) -> None:
    """Measure a model's latency. Inputs that are not given are made up."""
    with terminal.showing_progress():
        start = time.perf_counter()
        model = load(
            source, threads, engine, starts, ends, signature, target, cache=cache, seed=seed
        )
        loading = time.perf_counter() - start
        feeds = Feeds(model.inputs, inputs, shapes, mean, scale, rate)
        feeds.make_up_the_rest()
        with feeds.explained():
            first = timed(lambda: model.run(feeds.arrays))
        times = repeat(lambda: model.run(feeds.arrays), seconds)

    fastest, median, slow = np.percentile(times, [0, 50, 90]).tolist()
    figures = {"load": loading, "first_run": first, "min": fastest, "median": median, "p90": slow}
    if json:
        setting = {"engine": engine, "threads": model.threads, "inputs": feeds.report()}
        milliseconds = {f"{name}_ms": value * 1e3 for name, value in figures.items()}
        terminal.print_json(setting | {"runs": len(times)} | milliseconds)
    else:
        feeds.print("Inputs")
        rows = [(k.replace("_", " "), f"{value * 1e3:11.4f} ms") for k, value in figures.items()]
        title = f"Latency (engine: {engine}, threads: {model.threads}, runs: {len(times)})"
        terminal.print_table(title, rows)


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def repeat(call: Callable[[], object], seconds: float) -> list[float]:
    """The time of each call, of at least three."""
    times: list[float] = []
    start = time.perf_counter()
    for done in progress.track("Timing", range(1, SLICES + 1)):
        while len(times) < 3 or time.perf_counter() < start + seconds * done / SLICES:
            times.append(timed(call))
    return times

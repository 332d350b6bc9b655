"""The race: each engine's rates for prompts and for decoding, and its memory."""

import statistics
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from benchmarks import report
from benchmarks.cases import Case, each
from benchmarks.engines import Job
from benchmarks.race import Result
from benchmarks.text import limits, models
from benchmarks.text.engines import (
    ENGINES,
    FERRULE,
    GENAI,
    LLAMA_CPP,
    PROMPTS,
    STEPS,
    peak_memory,
    timings,
)
from benchmarks.text.rounds import alternate
from benchmarks.worker import Worker

FILES = {FERRULE: models.int4, LLAMA_CPP: models.q4_0, GENAI: models.pruned}
PHASES = {"prompt of": limits.prompt_rate, "decoding after": limits.decoding_rate}


class Cell(NamedTuple):
    threads: int
    work: str
    result: Result  # in seconds a token
    limit: float  # in tokens a second


def race(size: str, threads: int, rounds: int) -> tuple[list[Cell], list[float]]:
    """The cells of one model on so many threads, and each engine's peak memory."""
    draw = partial(np.random.default_rng(0).integers, models.settings(size)["vocab_size"])
    jobs = {engine: Job(FILES[engine](size), {}, threads) for engine in ENGINES}
    warm_up = draw(size=min(PROMPTS)).tolist()
    with Worker(FERRULE.load, jobs[FERRULE]) as worker:  # fills the cache of compiled code
        worker.ask(timings, warm_up)
    with ExitStack() as stack:
        workers = {e.name: stack.enter_context(Worker(e.load, job)) for e, job in jobs.items()}
        alternate(workers, timings, [warm_up])
        times = {n: alternate(workers, timings, draw(size=(rounds, n)).tolist()) for n in PROMPTS}
        memory = [worker.ask(peak_memory) for worker in workers.values()]

    case, cells = Case(f"SmolLM2-{size}", "text", partial(models.int4, size), each()), []
    for n, (i, (phase, limit)) in product(PROMPTS, enumerate(PHASES.items())):
        result = Result(case, {name: [pair[i] for pair in times[n][name]] for name in workers})
        cells.append(Cell(threads, f"{phase} {n:,}", result, limit(size, threads, n)))
    return cells, memory


def line(cell: Cell) -> str:
    result = cell.result
    rates = {name: f"{1 / result.seconds(name):.1f}" for name in result.rounds}
    shown = [f"**{rate}**" if name == result.fastest_peer else rate for name, rate in rates.items()]
    share = 1 / result.seconds(FERRULE.name) / cell.limit
    labels = result.case.name, str(cell.threads), cell.work
    return report.row(*labels, *shown, f"{result.speed:.2f}x", f"{share:.0%}")


def print_summary(cells: list[Cell]) -> None:
    mean = statistics.geometric_mean(cell.result.speed for cell in cells)
    threads, work, worst, _ = min(cells, key=lambda cell: cell.result.speed)
    print(f"\n- Geometric mean: **{mean:.2f}x** ({len(cells)} cells)")
    print(f"- Worst cell: **{worst.speed:.2f}x** ({worst.case.name}, {work}, threads: {threads})")
    for threads in sorted({cell.threads for cell in cells}):
        peaks = limits.peaks(threads)
        print(
            f"- Measured peaks, threads: {threads}: {peaks.integer_operations / 1e9:.0f} GOP/s"
            f" in 8 bits, {peaks.memory_bytes / 1e9:.1f} GB/s"
        )


def print_memory(memory: dict[tuple[str, int], list[float]]) -> None:
    names = [f"{engine.name}, MiB" for engine in ENGINES]
    print(report.row("Model", "Threads", *names, "Over the smaller peer"))
    print("|---|" + "---:|" * (len(names) + 2))
    for (size, threads), (ours, *theirs) in memory.items():
        peaks = [f"{peak:.0f}" for peak in (ours, *theirs)]
        print(report.row(f"SmolLM2-{size}", str(threads), *peaks, f"{ours / min(theirs):.2f}x"))
    print("\nPeak resident memory of each engine's process. Ferrule starts from a warm cache.")


def print_tables(sizes: list[str], thread_counts: list[int], rounds: int) -> None:
    for make, size in product(FILES.values(), sizes):  # their tools print, so before the table
        make(size)
    names = [f"{engine.name}, tokens/s" for engine in ENGINES]
    print(report.row("Model", "Threads", "Work", *names, "Speed", "Share of peak"))
    print("|---|---:|---|" + "---:|" * (len(names) + 2), flush=True)
    cells, memory = [], {}
    for size, threads in product(sizes, thread_counts):
        more, memory[size, threads] = race(size, threads, rounds)
        print(*map(line, more), sep="\n", flush=True)
        cells += more
    print_summary(cells)
    print(
        f"\nEach round is a new random prompt and then {STEPS} greedy steps. Rounds: {rounds}.",
        "Speed is Ferrule's rate over the faster peer's (bold): the median of the rounds' ratios.",
        "The share of peak is Ferrule's. For a prompt it counts the 8-bit products and not",
        "attention; for decoding, the bytes of the file's weights and of the KV cache.",
        "Every engine computes a prompt's logits for its last token only.\n",
        sep="\n",
    )
    print_memory(memory)

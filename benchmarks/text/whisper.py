"""Whisper tiny's merged decoder through plain `run`, each step fed the last one's presents."""

import time
from contextlib import ExitStack
from functools import partial

import numpy as np

from benchmarks import report
from benchmarks.cases import Case, Feeds, each
from benchmarks.engines import FERRULE, Engine, Job, Run, onnxruntime
from benchmarks.models import download
from benchmarks.race import FLOAT_LIMIT, Result, distance
from benchmarks.text.engines import STEPS
from benchmarks.text.rounds import alternate
from benchmarks.traffic import WHISPER, transcripts
from benchmarks.worker import Worker

CASE = Case("Whisper tiny", "text", partial(download, *WHISPER), each())
# `exact` leaves the sizes free, as a past that grows needs, and changes no float arithmetic.
PEER = Engine("ONNX Runtime", "onnxruntime", partial(onnxruntime, exact=True))


def advanced(feeds: Feeds, outputs: Feeds, token: int) -> Feeds:
    """The next step's feeds. Only the first step gives the keys and values of the audio."""
    past = {
        name.replace("present", "past_key_values"): array
        for name, array in outputs.items()
        if ".decoder." in name or (".encoder." in name and not feeds["use_cache_branch"][0])
    }
    return feeds | past | {"input_ids": np.array([[token]]), "use_cache_branch": np.array([True])}


def transcribe(run: Run, seed: int) -> tuple[float, Feeds]:
    """Seconds for each step after the prompt, and the last logits. The seed decides the tokens."""
    random = np.random.default_rng(seed)
    feeds = next(transcripts(random))
    outputs = run(feeds)
    tokens = random.integers(outputs["logits"].shape[-1], size=STEPS)
    start = time.perf_counter()
    for token in tokens:
        feeds = advanced(feeds, outputs, token)
        outputs = run(feeds)
    return (time.perf_counter() - start) / STEPS, {"logits": outputs["logits"]}


def race(threads: int, rounds: int) -> Result:
    job = Job(CASE.path(), {}, threads)
    with ExitStack() as stack:
        workers = {e.name: stack.enter_context(Worker(e.load, job)) for e in (FERRULE, PEER)}
        ours, theirs = (worker.ask(transcribe, rounds)[1] for worker in workers.values())
        if not (error := distance([ours], [theirs])) <= FLOAT_LIMIT:
            raise RuntimeError(f"Whisper's logits are far off: relative error {error:.2g}")
        answers = alternate(workers, transcribe, range(rounds))
    return Result(CASE, {name: [seconds for seconds, _ in all_] for name, all_ in answers.items()})


def print_table(thread_counts: list[int], rounds: int) -> None:
    print(report.row("Model", "Threads", "Ferrule, ms", "ONNX Runtime, ms", "Speed"))
    print("|---|---:|---:|---:|---:|", flush=True)
    for threads in thread_counts:
        result = race(threads, rounds)
        times = [report.cell(result, name) for name in result.rounds]
        print(report.row(CASE.name, str(threads), *times, f"{result.speed:.2f}x"), flush=True)
    print(f"\nTime for each of {STEPS} tokens, with past and present tensors. Rounds: {rounds}.")

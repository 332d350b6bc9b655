"""One model's race: check every engine's answers, then time them in alternating short rounds."""

import statistics
import time
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from benchmarks.cases import Case, Feeds
from benchmarks.engines import BASELINE, FERRULE, Engine, Job, judge
from benchmarks.worker import EngineError, Worker, answers, latency

SAMPLES = 4  # inputs to check: on any single one a classifier may saturate
SMALL = 0.02  # seconds for a call
ROUND_SECONDS = 0.1
MODEL_SECONDS, FEWEST_ROUNDS = 30, 5  # a slow model gets fewer rounds
PAUSE_SECONDS = 0.05  # lets the last engine's threads stop spinning

# "Far off" means a wrong answer, which scores about 1; the tests hold Ferrule to far less. Sound
# peers score up to 0.003 in float, and 0.2 quantized, where a step of rounding grows with depth.
FLOAT_LIMIT, QUANTIZED_LIMIT = 0.01, 0.5
LEAST_SPREAD = 1e-3  # an output that is all but constant, like a sigmoid's tail, is only noise


@dataclass
class Result:
    case: Case
    rounds: dict[str, list[float]] = field(default_factory=dict)  # seconds a call, by engine
    faults: dict[str, str] = field(default_factory=dict)  # why an engine is not counted

    def seconds(self, engine: str) -> float:
        return statistics.median(self.rounds[engine])

    @property
    def fastest_peer(self) -> str | None:
        return min(self.rounds.keys() - {FERRULE.name, BASELINE}, key=self.seconds, default=None)

    @property
    def speed(self) -> float | None:
        return self.speed_over(self.fastest_peer)

    def speed_over(self, other: str | None) -> float | None:
        """Ferrule's speed over another engine's. Pairing rounds cancels a slow spell."""
        if FERRULE.name not in self.rounds or other is None or other not in self.rounds:
            return None
        pairs = zip(self.rounds[other], self.rounds[FERRULE.name], strict=True)
        return statistics.median(theirs / ours for theirs, ours in pairs)


def race(case: Case, engines: list[Engine], threads: int, rounds: int) -> Result:
    path, samples = case.path(), [case.feeds(seed) for seed in range(SAMPLES)]
    with Worker(judge, Job(path, samples[0])) as worker:
        expected = worker.ask(answers, samples)
    job = Job(path, samples[0], threads, tuple(expected[0]), case.varies)
    limit = QUANTIZED_LIMIT if case.is_loose or case.group == "int8" else FLOAT_LIMIT
    expected = list(map(case.compared, expected))

    result, workers = Result(case), {}
    with ExitStack() as stack:
        for engine in (engine for engine in engines if path.suffix in engine.formats):
            worker = stack.enter_context(Worker(engine.load, job))
            try:
                error = distance(list(map(case.compared, worker.ask(answers, samples))), expected)
            except EngineError as failure:
                result.faults[engine.name] = f"failed: {failure}"
                continue
            if error <= limit:
                workers[engine.name] = worker
            else:
                result.faults[engine.name] = f"far off: relative error {error:.2g}"
        # On one input over and over, a CPU would learn the branches of a small model by heart.
        is_small = any(w.ask(latency, samples[:1], PAUSE_SECONDS) < SMALL for w in workers.values())
        deadline = time.perf_counter() + MODEL_SECONDS
        for done in range(rounds):
            if done >= FEWEST_ROUNDS and time.perf_counter() > deadline:
                break
            time_round(workers, samples if case.varies or is_small else samples[:1], result)
            workers = dict(reversed(workers.items()))  # nobody always goes first
    return result


def time_round(workers: dict[str, Worker], calls: list[Feeds], result: Result) -> None:
    for name, worker in list(workers.items()):
        time.sleep(PAUSE_SECONDS)
        try:
            result.rounds.setdefault(name, []).append(worker.ask(latency, calls, ROUND_SECONDS))
        except EngineError as failure:
            result.faults[name] = f"failed: {failure}"
            del workers[name], result.rounds[name]


def distance(actual: list[Feeds], expected: list[Feeds]) -> float:
    """The worst output's RMS error relative to its spread, so that a zero point hides nothing."""
    errors = []
    for name in expected[0]:
        pairs = zip(actual, expected, strict=True)
        if any(name not in x or x[name].size != y[name].size for x, y in pairs):
            return np.inf
        ours = np.concatenate([x[name].ravel() for x in actual], dtype=np.float64)
        right = np.concatenate([x[name].ravel() for x in expected], dtype=np.float64)
        errors.append(np.sqrt(np.mean((ours - right) ** 2)) / max(right.std(), LEAST_SPREAD))
    return float(np.max(errors))  # keeps a NaN

"""Holding one compiled example to the reference kernels. A fault is an `AssertionError`."""

from collections.abc import Sequence
from unittest.mock import patch

import numpy as np

from ferrule.codegen import Target
from ferrule.compiler import compile_graph, entry
from ferrule.errors import FerruleError
from ferrule.graph import Array, Graph
from ferrule.graph.formulas import holds
from ferrule.runtime import Executable
from ferrule.testing.guards import run_guarded
from ferrule.testing.trial import Builder, Trial, build

VARIANTS = 8  # sets of sizes, for an example that has symbols
# Each run's threads, fenced side and poison. No number looks like both poisons.
RUNS = (1, "start", 0xFF), (2, "end", 0x5A)


def judge(case: Builder, seed: int | str, target: Target) -> None:
    """The code compiled for the first sizes must serve all others that pass its guards."""
    first, graph = build(case, seed)
    with patch.object(entry, "WORTH_SHARING", 0):  # or small steps would use one thread
        executable = compile_graph(graph, target, first.scope)
    guards = set(first.scope.guards)
    for variant in range(VARIANTS if first.scope.examples else 1):
        trial, graph = build(case, seed, variant)
        if not variant or all(holds(guard, trial.scope.examples) for guard in guards):
            try:
                _assert_runs_like(executable, graph, trial)
            except AssertionError as error:
                sizes = f", at {trial.scope.examples}" if trial.scope.examples else ""
                raise AssertionError(f"{error}{sizes}") from None


def _assert_runs_like(executable: Executable, graph: Graph, trial: Trial) -> None:
    try:
        expected = graph.evaluate(trial.arrays)
    except FerruleError as error:
        return _assert_refuses(executable, trial, str(error).rpartition(": ")[2])
    one, two = (run_guarded(executable, trial.arrays, *run) for run in RUNS)
    for i, (a, b) in enumerate(zip(one, two, strict=True)):
        if (unwritten := _holds(a, RUNS[0][2]) & _holds(b, RUNS[1][2])).any():
            raise AssertionError(f"it left output {i} unwritten {_places(unwritten)}")
    assert_close(one, expected, trial)
    if [y.tobytes() for y in one] != [y.tobytes() for y in two]:
        raise AssertionError("the result depends on the threads, or on memory never written")


def _assert_refuses(executable: Executable, trial: Trial, cause: str) -> None:
    for run in RUNS:
        try:
            run_guarded(executable, trial.arrays, *run)
        except FerruleError as error:
            if cause in str(error):
                continue
        raise AssertionError(f"it did not fail as the reference does: {cause}")


def assert_close(actual: Sequence[Array], expected: Sequence[Array], trial: Trial) -> None:
    for i, (a, b) in enumerate(zip(actual, expected, strict=True)):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            raise AssertionError(f"output {i} is {a.dtype}{a.shape}, not {b.dtype}{b.shape}")
        if b.dtype.kind == "f":
            with np.errstate(all="ignore"):
                wide = a.astype(np.float64), b.astype(np.float64)
                wrong = ~np.isclose(*wide, trial.rtol, trial.atol, equal_nan=True)
        else:  # by bits, because a boolean must be exactly 0 or 1
            wrong = _bits(a) != _bits(b)
        if wrong.any():
            first = f"{a[wrong][0]} for {b[wrong][0]}"
            raise AssertionError(f"output {i} is wrong {_places(wrong)}: {first}")


def _bits(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _holds(x: Array, byte: int) -> Array:
    return np.asarray(_bits(x) == int.from_bytes(bytes([byte] * x.itemsize)))


def _places(mask: Array) -> str:
    return f"in {mask.sum()} of {mask.size} elements, first at {np.argwhere(mask)[0].tolist()}"

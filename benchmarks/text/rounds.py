"""Engines take turns at the same work."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from benchmarks.worker import Worker

PAUSE_SECONDS = 0.25  # lets the last engine's threads stop spinning


def alternate(
    workers: dict[str, Worker], task: Callable[..., Any], inputs: Iterable[object]
) -> dict[str, list[Any]]:
    """Each engine's answers to a round for each input."""
    answers: dict[str, list[Any]] = {name: [] for name in workers}
    order = list(workers)
    for each in inputs:
        for name in order:
            time.sleep(PAUSE_SECONDS)
            answers[name].append(workers[name].ask(task, each))
        order.append(order.pop(0))  # nobody always goes first
    return answers

"""Running models beside each other, for their error and their speed."""

import statistics
import time
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from onnx import ModelProto

from ferrule.graph import Array
from ferrule.model import Model, load
from ferrule.quantizer.samples import Feeds

FEWEST_CALLS, SECONDS = 3, 0.5  # of timing


def compiled(model: ModelProto, threads: int | None) -> Model:
    return load(model.SerializeToString(), threads)


class Errors:
    """Each output's relative L2 error, over all the samples that are added."""

    def __init__(self) -> None:
        self._wrong: dict[str, float] = defaultdict(float)
        self._whole: dict[str, float] = defaultdict(float)

    def add(self, actual: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
        floats = {name: y for name, y in expected.items() if y.dtype.kind == "f"}
        for name, y in (floats or expected).items():
            wrong, whole = _squares(actual[name], y)
            self._wrong[name] += wrong
            self._whole[name] += whole

    def by_output(self) -> dict[str, float]:
        """An output that should be all zeros has its absolute error."""
        return {name: (x / (self._whole[name] or 1)) ** 0.5 for name, x in self._wrong.items()}

    @property
    def worst(self) -> float:
        return max(self.by_output().values())


def _squares(actual: Array, expected: Array) -> tuple[float, float]:
    """The squared norms of the difference and of `expected`. A label is either right or wrong."""
    if expected.dtype.kind != "f":
        differing = (actual != expected).sum() if actual.shape == expected.shape else expected.size
        return float(differing), expected.size
    is_finite = np.isfinite(expected)  # a mask may leave infinities, which must stay as they are
    whole = float(np.square(expected[is_finite], dtype=np.float64).sum())
    if actual.shape != expected.shape:
        return whole or 1, whole
    wrong = np.square(actual[is_finite] - expected[is_finite].astype(np.float64)).sum()
    is_sound = np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True)
    return float(wrong) if is_sound and np.isfinite(wrong) else np.inf, whole


def seconds(before: Model, after: Model, feeds: Feeds) -> tuple[float, float]:
    """The median time of a call. The models take turns, so that they meet the same disturbances."""
    times: list[list[float]] = [[], []]
    end = time.perf_counter() + SECONDS
    while len(times[0]) < FEWEST_CALLS or time.perf_counter() < end:
        for model, own in zip((before, after), times, strict=True):
            start = time.perf_counter()
            model.run(feeds)
            own.append(time.perf_counter() - start)
    return statistics.median(times[0]), statistics.median(times[1])

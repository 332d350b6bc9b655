"""Naming a classifier's best scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ferrule.cli.casting import dequantize
from ferrule.cli.files import reading
from ferrule.errors import FerruleError
from ferrule.formats import TensorInfo
from ferrule.graph import Array


class Match(NamedTuple):
    number: int  # the class's position in the output
    label: str
    score: float


def read_labels(path: Path) -> list[str]:
    with reading(path, "UTF-8 text"):
        return [line.strip() for line in path.read_text("utf-8-sig").rstrip().split("\n")]


def best_matches(
    labels: list[str], outputs: Sequence[TensorInfo], results: Mapping[str, Array], count: int
) -> list[Match]:
    """The highest scores of the first output that has one for each label."""
    for info in (y for y in outputs if not y.is_text):
        scores = results[info.name]
        names = aligned(labels, scores.size)
        is_numeric = scores.dtype.kind != "U"
        if is_numeric and len(names) == scores.size == max(scores.shape, default=1):
            scores = dequantize(scores, info).ravel()
            order = np.argsort(-scores, kind="stable")[:count].tolist()
            return [Match(i, names[i], float(scores[i])) for i in order]
    shapes = {name: list(array.shape) for name, array in results.items()}
    raise FerruleError(f"no output is one score for each of the {len(labels)} labels: {shapes}")


def aligned(labels: list[str], classes: int) -> list[str]:
    """ImageNet has 1000 classes, and some models and label files put "background" before them."""
    if (len(labels), classes) == (1001, 1000):
        return labels[1:]
    if (len(labels), classes) == (1000, 1001):
        return ["background", *labels]
    return labels

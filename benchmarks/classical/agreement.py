"""Sessions of ONNX Runtime and of its stand-in, and how far apart their answers are."""

from types import ModuleType
from typing import Any

import numpy as np

LIMIT = 1e-4  # of a score's error, over the largest score


def session(runtime: ModuleType, model: bytes, threads: int = 1) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return runtime.InferenceSession(model, options)


def distance(ours: list[Any], theirs: list[Any]) -> float:
    """The largest relative error of a score. It is infinite if anything else differs."""
    return float(np.max([_distance(a, b) for a, b in zip(ours, theirs, strict=True)]))


def _distance(a: Any, b: Any) -> float:
    if type(a) is not type(b):
        return np.inf
    if isinstance(b, list):
        if list(map(list, a)) != list(map(list, b)):
            return np.inf
        a, b = (np.array([list(row.values()) for row in maps]) for maps in (a, b))
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return np.inf
    if b.dtype.kind != "f":
        return 0 if np.array_equal(a, b) else np.inf
    return float(abs(a - b).max() / (abs(b).max() or 1))

"""Judging kernels against their references. `ferrule selftest` and the project's tests use this."""

from ferrule.testing.runner import case
from ferrule.testing.trial import Trial
from ferrule.testing.values import between, extreme

__all__ = ["Trial", "between", "case", "extreme"]

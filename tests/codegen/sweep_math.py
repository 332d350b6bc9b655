"""Measures the table in docs/accuracy.md: `python -m tests.codegen.sweep_math`."""

import numpy as np

from ferrule.codegen import math as vector
from ferrule.codegen import maximum, minimum, select
from tests.codegen.harness import mapped
from tests.codegen.test_math import FUNCTIONS, power_sample, ulps

TARGETS = ("x86-64-v3", "x86-64")  # with and without FMA
CHUNK = 1 << 16


def floats():
    """Every float32 from 2^-10 to 128 in size, and every 101st of them all."""
    low, high = np.float32([2**-10, 128]).view(np.uint32).tolist()
    for start, stop, step in [(low, high, 1), (low + 2**31, high + 2**31, 1), (0, 2**32, 101)]:
        for first in range(start, stop, CHUNK * step):
            yield np.arange(first, min(first + CHUNK * step, stop), step, np.uint32).view("f4")


def native_ulps(actual, exact):
    """`ulps`, compiled: NumPy would take ten times as long."""
    actual, exact = (minimum(maximum(x.to("f8"), -(2.0**128)), 2.0**128) for x in (actual, exact))
    size = minimum(maximum(abs(exact), 2.0**-126), 2.0**127)
    unit = (size.view("i8") >> 52 << 52).view("f8") * 2.0**-23
    return select(actual.is_nan() & exact.is_nan(), 0, abs(actual - exact) / unit)


def worst_errors(function):
    exact = mapped(lambda x: function(x.to("f8")), "host", "f4")
    compiled = [mapped(function, target, "f4") for target in TARGETS]
    error, worst = mapped(native_ulps, "host", "f4", "f8"), np.zeros(len(TARGETS))
    for x in floats():
        reference = exact(x)
        worst = np.maximum(worst, [error(f(x), reference).max() for f in compiled])
    return worst


def worst_power_error(target):
    power = mapped(vector.power, target, "f4", "f4")
    samples = (power_sample(50_000, seed) for seed in range(60))
    return max(ulps(power(x, y), np.power(x.astype("f8"), y)).max() for x, y in samples)


if __name__ == "__main__":
    np.seterr(all="ignore")
    print("worst error in ULP on", *TARGETS)
    for name in FUNCTIONS:
        print(name, worst_errors(getattr(vector, name)).round(2), flush=True)
    print("power", np.round([worst_power_error(target) for target in TARGETS], 2))
    for y in (-1, -0.75, -0.5, 0.5, 0.75, 2, 3):
        errors = worst_errors(lambda x, y=y: vector.power(x, x.like(y)))
        print("power", y, errors.round(2), flush=True)

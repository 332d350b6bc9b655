"""The vector math functions against float64 and mpmath: error bounds, and special values."""

import itertools
import math

import mpmath
import numpy as np
import pytest

from ferrule.codegen import Function, Pointer, Span, Target, llvm
from ferrule.codegen import math as vector
from ferrule.codegen.math import trigonometry
from tests.codegen.harness import assert_identical, every_target, mapped

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Each function's bound in ULP, as docs/accuracy.md states it, and its float64 and exact forms.
FUNCTIONS = {
    "exp": (3, np.exp, mpmath.exp),
    "expm1": (2, np.expm1, mpmath.expm1),
    "log": (2, np.log, mpmath.log),
    "log1p": (2, np.log1p, mpmath.log1p),
    "sigmoid": (4, lambda x: 1 / (1 + np.exp(-x)), mpmath.sigmoid),
    "tanh": (7, np.tanh, mpmath.tanh),
    "erf": (8, np.vectorize(math.erf), mpmath.erf),
    "sin": (1, np.sin, mpmath.sin),
    "cos": (1, np.cos, mpmath.cos),
    "rsqrt": (1.5, lambda x: 1 / np.sqrt(x), lambda x: 1 / mpmath.sqrt(x)),
}
POWER_BOUND = 4
SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan]

every_function = pytest.mark.parametrize("name", FUNCTIONS)


def ulps(actual, exact):
    """The error in units of float32's last place. Infinity counts as 2^128."""
    actual, exact = (np.clip(a.astype(np.float64), -(2.0**128), 2.0**128) for a in (actual, exact))
    _, exponent = np.frexp(np.clip(abs(exact), 2.0**-126, 2.0**127))
    error = abs(actual - exact) / np.ldexp(1.0, exponent - 24)
    return np.where(np.isnan(exact) & np.isnan(actual), 0, np.nan_to_num(error, nan=math.inf))


def sample(count, seed=0):
    """Any bits at all, the ranges that models use, and the neighbours of the awkward points."""
    rng = np.random.default_rng(seed)
    bits = rng.integers(0, 1 << 32, count, np.uint32).view(np.float32)
    ranges = [rng.uniform(-limit, limit, count) for limit in (1, 4, 10, 110, 1e6)]
    edges = [1, 2**-0.5, 2**-149, 2**-126, 2**-25, 3.75, 8.5, 87.33654, 88.72284, 103.97208, 2**20]
    edges = np.float32([*edges, 3.4028235e38, *np.arange(1, 40) * math.pi / 2])
    near = (edges.view(np.int32)[:, None] + np.arange(-8, 9, dtype=np.int32)).view(np.float32)
    return np.concatenate([bits, *ranges, near, -near], None, dtype=np.float32)


def assert_within(actual, exact, bound, *inputs):
    error = ulps(actual, exact)
    worst = error.argmax()
    assert error[worst] <= bound, f"{actual[worst]} at {[x[worst] for x in inputs]}"


@every_target
@every_function
def test_float32_is_within_its_bound(name, target):
    bound, reference, _ = FUNCTIONS[name]
    x = sample(40_000)
    y = mapped(getattr(vector, name), target, "f4")(x)
    assert_within(y, reference(x.astype(np.float64)), bound, x)


@every_target
@every_function
def test_the_lane_count_does_not_change_a_result(name, target):
    x = sample(500)
    one, *more = (mapped(getattr(vector, name), target, "f4", lanes=n)(x) for n in (1, 2, 4, 16))
    for y in more:
        assert_identical(y, one)


@every_target
@every_function
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_special_values_are_exact(name, target, dtype):
    x = np.array(SPECIAL * 7, dtype)  # in whole vectors, and in the tail
    y = mapped(getattr(vector, name), target, dtype)(x)
    assert_identical(y, FUNCTIONS[name][1](x.astype(np.float64)).astype(dtype))


@every_target
@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("exp", [-104, -1e4, -3e38, -103.5, 88.8, 3e38], [0, 0, 0, 2**-149, math.inf, math.inf]),
        ("expm1", [-18, 1e-45, 88.8], [-1, 1e-45, math.inf]),
        ("log", [1, -1, -1e-45], [0, math.nan, math.nan]),
        ("log1p", [-1, -2, 1e-45], [-math.inf, math.nan, 1e-45]),
        ("sigmoid", [18, 3e38, -105, -103.5], [1, 1, 0, 2**-149]),
        ("tanh", [8.6, -8.6, 3e38, 1e-45], [1, -1, 1, 1e-45]),
        ("erf", [3.8, -3.8, 3e38], [1, -1, 1]),
        ("rsqrt", [4, -1, 2.0**-140], [0.5, math.nan, 2.0**70]),
    ],
)
def test_limits_are_reached_exactly(name, x, expected, target):
    assert_identical(mapped(getattr(vector, name), target, "f4")(x), np.float32(expected))


@every_target
@pytest.mark.parametrize("name", ["sigmoid", "tanh", "erf", "sin", "cos"])
def test_bounded_functions_never_pass_one(name, target):
    y = mapped(getattr(vector, name), target, "f4")(np.linspace(-20, 20, 400_001))
    assert abs(y).max() == 1


@every_function
def test_float64_is_within_three_ulp(name):
    x = np.random.default_rng(0).normal(0, [[1e-8], [1], [30]], (3, 100)).ravel()
    x = abs(x) if name in ("log", "log1p", "rsqrt") else x
    y = mapped(getattr(vector, name), "host", "f8")(x)
    with mpmath.workprec(100):
        errors = [abs(FUNCTIONS[name][2](mpmath.mpf(a)) - b) for a, b in zip(x, y, strict=True)]
    assert (np.array(errors, float) <= 3 * np.spacing(abs(y))).all()


def test_the_two_parts_of_pi_add_up():
    with mpmath.workprec(200):
        assert float(mpmath.pi - trigonometry._PI_HIGH) == trigonometry._PI_LOW
    assert (trigonometry._PI_HIGH * 2**31).is_integer()


def power_sample(count, seed=0):
    """Bases of every size, with exponents that spread the results over float32's whole range."""
    rng = np.random.default_rng(seed)
    x = np.concatenate([sample(count, seed), 1 + rng.normal(0, 1e-4, count)], dtype=np.float32)
    y = rng.uniform(-110, 95, len(x)) / np.log(abs(x))
    return x, np.where(rng.random(len(x)) < 0.3, np.rint(y), y).astype(np.float32)


@every_target
@pytest.mark.parametrize("lanes", [0, 1])
def test_power_is_within_its_bound(target, lanes):
    x, y = power_sample(40_000)
    actual = mapped(vector.power, target, "f4", "f4", lanes=lanes)(x, y)
    assert_within(actual, np.power(x.astype(np.float64), y), POWER_BOUND, x, y)


@every_target
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_power_has_the_special_cases_of_c99(target, dtype):
    sizes = [0, 0.25, 0.5, 1, 2, 3, 2.5, 2**23 + 1, 2**24 + 2, 2**31, 3e38, math.inf, math.nan]
    numbers = np.array([sign * float(size) for size in sizes for sign in (1, -1)], dtype)
    x, y = np.array(list(itertools.product(numbers, numbers))).T
    actual = mapped(vector.power, target, dtype, dtype)(x, y)
    expected = np.power(x.astype(np.float64), y)
    special = ~np.isfinite(expected) | (expected == 0) | (abs(expected) == 1)
    assert_identical(actual[special], expected[special].astype(dtype))
    assert_within(actual, expected, POWER_BOUND, x, y)


@every_target
@pytest.mark.parametrize("y", [-2, -1, -0.75, -0.5, 0, 0.5, 0.75, 1, 1.5, 2, 3, 5])
def test_power_with_a_constant_exponent(target, y):
    function = mapped(lambda x: vector.power(x, x.like(y)), target, "f4")
    x = sample(10_000)
    # Given one exponent of 0.5, NumPy would take a square root, whose special cases differ.
    assert_within(function(x), np.power(x.astype(np.float64), np.full(len(x), y)), POWER_BOUND, x)
    assert_identical(function(SPECIAL), np.power(SPECIAL, np.full(5, y)).astype(np.float32))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_atan2_knows_the_quadrants(dtype):
    y, x = np.array(list(itertools.product([*SPECIAL, 1, -1, 0.3, -7], repeat=2)), dtype).T
    actual = mapped(vector.atan2, "host", dtype, dtype)(y, x)
    np.testing.assert_allclose(actual, np.arctan2(y, x), rtol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("target", ["aarch64", "x86-64", "x86-64-v4"])
def test_the_fast_functions_call_nothing(target):
    f = Function(Target.named(target), 1)
    memory, span = Pointer.at(f.parameters[0], "f4"), Span(f.target.lanes)
    x = memory.load(span)
    for name in sorted(FUNCTIONS.keys() - {"sin", "cos"}):
        x = getattr(vector, name)(x)
    memory.store(vector.power(x, (memory + 16).load(span)), span)
    lines = llvm.assembly(f.finish()[1], f.target).splitlines()
    assert not [line for line in lines if line.startswith(("\tcall", "\tbl\t"))]

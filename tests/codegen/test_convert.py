"""Conversions against NumPy and exact arithmetic."""

import itertools
import math

import numpy as np
import pytest

from ferrule.codegen.convert import cast, round_away
from tests.codegen.harness import assert_identical, every_target, mapped

pytestmark = [every_target, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]

both_widths = pytest.mark.parametrize("lanes", [0, 1])


def converted(x, dtype, target, lanes=0):
    return mapped(lambda v: cast(v, dtype), target, x.dtype, lanes=lanes)(x)


def with_neighbours(x):
    x = np.concatenate([x, np.nextafter(x, -math.inf), np.nextafter(x, math.inf)])
    return np.concatenate([x, -x])


@both_widths
@pytest.mark.parametrize("dtype", ["f4", "f8", "?"])
def test_every_half_widens_exactly(dtype, target, lanes):
    assert_identical(converted(HALVES, dtype, target, lanes), HALVES.astype(dtype))


@both_widths
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_narrowing_to_half_rounds_once_with_ties_to_even(dtype, target, lanes):
    """Next to a tie, a float64 that went through float32 would be rounded the wrong way."""
    halves = np.append(HALVES[:0x7C00].astype(dtype), np.array(65536, dtype))
    ties = (halves[:-1] + halves[1:]) / 2
    far = np.array([1e-300, 1e-40, 1e38, 1e300, math.inf, math.nan]).astype(dtype)
    x = with_neighbours(np.concatenate([halves, ties, far]))
    assert_identical(converted(x, "f2", target, lanes), x.astype("f2"))


@pytest.mark.parametrize("source", ["f2", "f4", "f8"])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_floats_become_integers_by_truncating_and_saturating(source, dtype, target):
    sizes = [0, 0.5, 1.5, 1e30, math.inf, math.nan]
    sizes += [2.0**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, -0.5, 0)]
    x, limits = with_neighbours(np.array(sizes).astype(source)), np.iinfo(dtype)
    expected = [0 if v != v else int(min(max(v, limits.min), limits.max)) for v in x.tolist()]
    assert_identical(converted(x, dtype, target), np.array(expected, dtype))


@pytest.mark.parametrize("source", INTEGERS)
def test_integers_wrap_or_round_as_in_numpy(source, target):
    edges = [2**bits + step for bits, step in itertools.product(range(64), (-17, -1, 0, 1, 3))]
    x = np.array([sign * n % 2**64 for n in edges for sign in (1, -1)], "u8").astype(source)
    for dtype in [*INTEGERS, "f2", "f4", "f8", "?"]:
        assert_identical(converted(x, dtype, target), x.astype(dtype))


def test_any_nonzero_byte_is_true(target):
    flags = np.arange(256, dtype=np.uint8)
    for dtype in ("i1", "f2", "f4"):
        assert_identical(converted(flags.view(bool), dtype, target), (flags != 0).astype(dtype))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_round_away_breaks_ties_away_from_zero(dtype, target):
    last = 2.0 ** np.finfo(dtype).nmant  # the first number with no room for a fraction
    x = with_neighbours(np.array([0, 0.5, 1.5, 2.5, last - 0.5, last + 1, 2 * last - 1], dtype))
    whole = np.trunc(x)
    expected = np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)
    assert_identical(mapped(round_away, target, dtype)(x), expected)

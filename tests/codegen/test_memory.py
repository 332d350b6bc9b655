"""Partial loads and stores. A stray access meets a fence, and crashes the test run."""

import subprocess
import sys

import numpy as np
import pytest

from ferrule.codegen import Function, Pointer, Span, Target
from tests.codegen.harness import every_target, fenced, load
from tests.support import posix_only


def copier(target, dtype, stride, count=None):
    """Copies one vector's first lanes: `count` of them, or as many as the call says."""
    f = Function(Target.named(target), 3)
    source, destination, given = f.parameters
    span = Span(f.target.lanes, count or given)
    Pointer.at(destination, dtype).store(Pointer.at(source, dtype).load(span, stride), span, stride)
    return load(f)


def assert_copies(copy, dtype, stride, count):
    size = (count - 1) * abs(stride) + 1
    numbers, expected = np.arange(1, size + 1).astype(dtype), np.zeros(size, dtype)
    expected[::stride] = numbers[::stride]
    for side in ("start", "end"):
        source, destination = fenced(numbers, side), fenced(np.zeros(size, dtype), side)
        copy(source[::stride], destination[::stride], count)
        np.testing.assert_array_equal(destination, expected)


@every_target
@pytest.mark.parametrize("stride", [1, 3, -1])
@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "f4", "i8"])
class TestPartialVectors:
    def test_with_a_count_given_at_run_time(self, dtype, stride, target):
        copy = copier(target, dtype, stride)
        for count in range(1, Target.named(target).lanes + 1):
            assert_copies(copy, dtype, stride, count)

    def test_with_a_count_compiled_in(self, dtype, stride, target):
        lanes = Target.named(target).lanes
        for count in range(1, lanes + 1) if stride == 1 else (1, lanes - 1):
            assert_copies(copier(target, dtype, stride, count), dtype, stride, count)


@posix_only
@pytest.mark.parametrize(("side", "offset"), [("end", 4), ("start", -1)])
def test_the_fence_stops_a_stray_read(side, offset, request):
    code = f"""
import ctypes, resource, numpy
from tests.codegen.harness import fenced
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
x = fenced(numpy.zeros(4, "u1"), {side!r})
ctypes.string_at(x.ctypes.data + {offset}, 1)
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=request.config.rootpath).returncode < 0

"""Compiling small DSL functions."""

import ctypes

import numpy as np
import pytest

from ferrule.codegen import Function, Pointer, Target, llvm
from ferrule.testing.guards import fenced as fenced
from ferrule.testing.runner import TARGETS

every_target = pytest.mark.parametrize("target", TARGETS)


def load(f):
    """A finished function, as a Python one that takes arrays and integers."""
    name, text = f.finish()
    library = llvm.Library([llvm.compile_object(text, f.target)], [name])
    signature = ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + len(f.parameters)))

    def call(*arguments):
        numbers = (a.ctypes.data if isinstance(a, np.ndarray) else a for a in arguments)
        return signature(library.address(name))(*numbers)

    return call


def mapped(function, target, *dtypes, lanes=0):
    """`function` of vectors, compiled into a function of one-dimensional arrays."""
    f = Function(Target.named(target), 2 + len(dtypes))
    count, out, *addresses = f.parameters
    for i, span in f.vectors(count, lanes or f.target.lanes):
        pointers = (Pointer.at(a, dtype) for a, dtype in zip(addresses, dtypes, strict=True))
        y = function(*((p + i).load(span) for p in pointers))
        (Pointer.at(out, y.dtype) + i).store(y, span)
    native = load(f)

    def call(*arrays):
        arrays = [np.ascontiguousarray(a, dtype) for a, dtype in zip(arrays, dtypes, strict=True)]
        result = np.empty(len(arrays[0]), y.dtype)
        native(len(result), result, *arrays)
        return result

    return call


def assert_identical(actual, expected):
    """The same type, shape and numbers, signs of zeros included. Any NaN matches any other."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    if expected.dtype.kind == "f":
        zero = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zero]), np.signbit(expected[zero]))

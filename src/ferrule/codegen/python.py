"""Machine code that talks to the Python interpreter, through its C interface.

An exception raised in Python stays set on the calling thread. The machine code only has to return,
and the call that entered it then raises that exception.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ferrule.codegen.function import Function
from ferrule.codegen.memory import Pointer
from ferrule.codegen.vec import Index, Vec
from ferrule.graph import Array, DType

RAISED = 1  # any nonzero status would do: the pending exception takes precedence


class Strided(NamedTuple):
    """A tensor in memory, with strides in elements."""

    address: Vec
    dtype: DType
    shape: Sequence[Index]
    strides: Sequence[Index]


@contextmanager
def holding_gil(f: Function) -> Iterator[None]:
    state = f.call_c("PyGILState_Ensure")
    yield
    f.call_c("PyGILState_Release", state)


def handle_signals(f: Function) -> None:
    """Run Python's signal handlers, and return if one raises, as that of Ctrl-C does."""
    with holding_gil(f):
        failed = f.call_c("PyErr_CheckSignals").to(np.int32).to(bool)
    f.return_if(failed, RAISED)


@dataclass(frozen=True, eq=False)
class Callback:
    """Calls a function with NumPy views, given where their addresses, shapes and strides lie."""

    function: Callable[..., None]
    kinds: list[tuple[DType, int]]  # each tensor's type and rank

    def __call__(self, address: int) -> None:
        count = sum(1 + 2 * rank for _, rank in self.kinds)
        words, views = iter(_view(address, np.dtype(np.int64), [count], [1]).tolist()), []
        for dtype, rank in self.kinds:
            start, *rest = (next(words) for _ in range(1 + 2 * rank))
            views.append(_view(start, dtype, rest[:rank], rest[rank:]))
        self.function(*views)


def call_python(
    f: Function,
    address_of: Callable[[Callback], Vec],
    function: Callable[..., None],
    tensors: Sequence[Strided],
) -> None:
    """Call `function` with a NumPy view of each tensor, and return if it raises."""
    numbers = [n for x in tensors for n in (x.address, *x.shape, *x.strides)]
    callback = address_of(Callback(function, [(x.dtype, len(x.shape)) for x in tensors]))
    words = f.stack(np.int64, len(numbers))
    for i, number in enumerate(numbers):
        words[i] = f.index(number)
    with holding_gil(f):
        argument = f.call_c("PyLong_FromLongLong", words.address)
        result = f.call_c("PyObject_CallOneArg", callback, argument)
        f.call_c("Py_DecRef", argument)
        f.call_c("Py_DecRef", result)
    f.return_if(result.equals(0), RAISED)


def field(address: Vec, offset: int = 0) -> Pointer:
    """A pointer to a Python object's 64-bit fields, which follow its PyObject header."""
    return Pointer.at(address + object.__basicsize__, np.int64) + offset


class _Memory:
    __array_interface__: dict[str, object]


def _view(address: int, dtype: DType, shape: Sequence[int], strides: Sequence[int]) -> Array:
    if 0 in shape:
        return np.empty(shape, dtype)
    memory = _Memory()
    memory.__array_interface__ = {
        "version": 3,
        "data": (address, False),
        "typestr": dtype.str,
        "shape": tuple(shape),
        "strides": tuple(stride * dtype.itemsize for stride in strides),
    }
    return np.asarray(memory)

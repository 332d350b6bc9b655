"""The way from Python into a program: a built-in function, written in the same DSL as kernels."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ferrule.codegen import Function, Index, Pointer, Target, Vec
from ferrule.codegen.llvm import Library
from ferrule.codegen.python import field
from ferrule.runtime.memory import immortalize
from ferrule.runtime.pool import write_dispatch, write_work
from ferrule.runtime.program import Slot

METH_FASTCALL = 0x80  # the function gets its arguments as a C array


def _enter(target: Target) -> Function:
    """Call a program with the GIL released, given arrays: a template, the workspace, the tensors.

    The template is the entry point's address and then a frame that lacks the others' addresses.
    Asking Python for those would take longer than a small model does, so they are read from the
    objects, whose layout is part of NumPy's C interface.
    """
    f = Function(target, 3)
    items, count = Pointer.at(f.parameters[1], np.int64), f.parameters[2]

    def data(i: Index) -> Vec:
        return field(items[i])[0]

    def length(i: Index) -> Vec:
        return Pointer.at(field(items[i])[2], np.int64)[0]

    template, frame = Pointer.at(data(0), np.int64), f.stack_here(np.int64, length(0))
    for i in f.loop(length(0) - 1):
        frame[i] = template[i + 1]
    frame[Slot.WORKSPACE], frame[Slot.CAPACITY] = data(1), length(1)
    for i in f.loop(count - 2):
        frame[i + Slot.TENSORS] = data(i + 2)
    thread = f.call_c("PyEval_SaveThread")
    status = f.call(template[0], frame.address)
    f.call_c("PyEval_RestoreThread", thread)
    f.return_if(f.call_c("PyErr_Occurred").to(bool), 0)
    f.return_if(True, f.call_c("PyLong_FromLongLong", status))
    return f


@cache
def runtime_functions(target: Target) -> dict[str, str]:
    """The LLVM text of what every program needs, by name."""
    writers = {"enter": _enter, "dispatch": write_dispatch, "work": write_work}
    return dict(write(target).finish(name) for name, write in writers.items())


class Runtime(NamedTuple):
    enter: Callable[..., int]
    dispatch: int  # the address of `dispatch(pool, kernel, arguments, scratch, stride, tasks)`


_loaded: list[Runtime] = []


def load_runtime(objects: Sequence[bytes]) -> Runtime:
    """Load the runtime once per process, from the first program's copy of it."""
    if not _loaded:
        library, name = (
            Library(objects, ["enter", "dispatch"]),
            ctypes.create_string_buffer(b"enter"),
        )
        words = ctypes.addressof(name), library.address("enter"), METH_FASTCALL
        immortalize((library, name, method := (ctypes.c_int64 * 4)(*words)))
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
        enter = signature(("PyCFunction_NewEx", ctypes.pythonapi))(method, 0, 0)
        _loaded.append(Runtime(enter, library.address("dispatch")))
    return _loaded[0]

"""The way from Python into a program: built-in functions, written in the same DSL as kernels."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ferrule.codegen import Function, Index, Pointer, Target, Vec, select
from ferrule.codegen.llvm import Library
from ferrule.codegen.python import field
from ferrule.graph import Array
from ferrule.runtime.memory import immortalize
from ferrule.runtime.pool import write_dispatch, write_work
from ferrule.runtime.program import Slot

METH_FASTCALL = 0x80  # the function gets its arguments as a C array
EQUAL = 2  # Py_EQ
# The fields of a NumPy array, counted from the end of its PyObject header, and one of its flags.
TYPE, DATA, RANK, SHAPE, DTYPE, FLAGS = -1, 0, 1, 2, 5, 6
C_CONTIGUOUS = 1


def _enter(target: Target) -> Function:
    """Call a program with the GIL released, given arrays: a template, the workspace, the tensors.

    The template is the entry point's address and then a frame that lacks the others' addresses.
    Asking Python for those would take longer than a small model does, so they are read from the
    objects, whose layout is part of NumPy's C interface.
    """
    f = Function(target, 3)
    items, count = Pointer.at(f.parameters[1], np.int64), f.parameters[2]

    def data(i: Index) -> Vec:
        return field(items[i])[DATA]

    def length(i: Index) -> Vec:
        return Pointer.at(field(items[i])[SHAPE], np.int64)[0]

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


def _repeat(target: Target) -> Function:
    """`enter` from a dict of inputs, to a dict of outputs; or to an empty one, if it declines.

    It gets the feeds, a workspace, and lists that `Shortcut` makes: `enter`'s arguments, each
    input's [name, example, bytes to compare, place], and each output's [name, maker, kind, place].
    """
    f = Function(target, 3)
    given = Pointer.at(f.parameters[1], np.int64)
    feeds, workspace, usual, inputs, outputs = (given[i] for i in range(5))
    results = f.call_c("PyDict_New")
    f.return_if(results.equals(0) | ~f.call_c("PyDict_Size", feeds).equals(_size(inputs)), results)
    # A list of its own keeps each array alive while the GIL is released.
    arguments = f.call_c("PyList_GetSlice", usual, 0, _size(usual))

    def leave_if(condition: Vec | bool) -> None:
        with f.when(condition):
            f.call_c("Py_DecRef", arguments)
            has_raised = f.call_c("PyErr_Occurred").to(bool)
            f.call_c("Py_DecRef", select(has_raised, results, 0))
            f.return_if(True, select(has_raised, 0, results))

    def put(place: Index, x: Vec) -> None:
        f.call_c("Py_IncRef", x)
        f.call_c("PyList_SetItem", arguments, place, x)

    leave_if(arguments.equals(0))
    put(1, workspace)
    for name, example, compared, place in _rows(f, inputs):
        x = f.call_c("PyDict_GetItem", feeds, name)
        _expect_alike(f, x, example, f.call_c("PyLong_AsLongLong", compared), leave_if)
        with f.when((at := f.call_c("PyLong_AsLongLong", place)).to(bool)):
            put(at, x)
    for name, maker, kind, place in _rows(f, outputs):
        leave_if((y := f.call_c("PyObject_CallObject", maker, kind)).equals(0))
        f.call_c("PyList_SetItem", arguments, f.call_c("PyLong_AsLongLong", place), y)
        leave_if(f.call_c("PyDict_SetItem", results, name, y).to(np.int32).to(bool))
    status = f.call(f.address_of("enter", 3), 0, field(arguments)[1], _size(arguments))
    leave_if(status.equals(0))
    with f.when(f.call_c("PyLong_AsLongLong", status).to(bool)):
        f.call_c("PyDict_Clear", results)
    f.call_c("Py_DecRef", status)
    leave_if(True)
    return f


def _size(items: Vec) -> Vec:
    return field(items)[0]


def _rows(f: Function, table: Vec) -> Iterator[list[Vec]]:
    """Loop over a list of lists of four."""
    for i in f.loop(_size(table)):
        row = Pointer.at(field(Pointer.at(field(table)[1], np.int64)[i])[1], np.int64)
        yield [row[j] for j in range(4)]


def _expect_alike(
    f: Function, x: Vec, example: Vec, compared: Vec, leave_if: Callable[[Vec], None]
) -> None:
    """`x` must be a C-contiguous array, with the example's type, shape and first bytes."""

    def differ(a: Vec, b: Vec, size: Vec) -> Vec:
        return size.to(bool) & f.call_c("memcmp", a, b, size).to(np.int32).to(bool)

    leave_if(x.equals(0))
    ours, theirs = field(x), field(example)
    leave_if(~ours[TYPE].equals(theirs[TYPE]))
    rank = theirs[RANK].to(np.int32)
    leave_if(~ours[RANK].to(np.int32).equals(rank) | (ours[FLAGS] & C_CONTIGUOUS).equals(0))
    is_same = f.call_c("PyObject_RichCompareBool", ours[DTYPE], theirs[DTYPE], EQUAL)
    leave_if(is_same.to(np.int32) < 1)
    leave_if(differ(ours[SHAPE], theirs[SHAPE], rank.to(np.int64) * 8))
    leave_if(differ(ours[DATA], theirs[DATA], compared))


@cache
def runtime_functions(target: Target) -> dict[str, str]:
    """The LLVM text of what every program needs, by name."""
    writers = {"enter": _enter, "repeat": _repeat, "dispatch": write_dispatch, "work": write_work}
    return dict(write(target).finish(name) for name, write in writers.items())


class Runtime(NamedTuple):
    enter: Callable[..., int]
    repeat: Callable[..., dict[str, Array]]
    dispatch: int  # the address of `dispatch(pool, kernel, arguments, scratch, stride, tasks)`


_loaded: list[Runtime] = []


def load_runtime(objects: Sequence[bytes]) -> Runtime:
    """Load the runtime once per process, from the first program's copy of it."""
    if not _loaded:
        immortalize(library := Library(objects, ["enter", "repeat", "dispatch"]))
        functions = _built_in(library, "enter"), _built_in(library, "repeat")
        _loaded.append(Runtime(*functions, library.address("dispatch")))
    return _loaded[0]


def _built_in(library: Library, name: str) -> Any:
    text = ctypes.create_string_buffer(name.encode())
    method = (ctypes.c_int64 * 4)(ctypes.addressof(text), library.address(name), METH_FASTCALL)
    immortalize((text, method))
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    return signature(("PyCFunction_NewEx", ctypes.pythonapi))(method, 0, 0)

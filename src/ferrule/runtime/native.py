"""The little machine code that the runtime itself needs, written in the same DSL as kernels.

A job is one kernel's tasks. The unclaimed ones are a range in one word, from which each thread
takes a share with compare-and-swap, so a thread that is asleep or descheduled holds up nobody.
Even threads take from the front and odd ones from the back: from one layer to the next, each then
tends to get the rows that its own cache already holds.
"""

import ctypes
from enum import IntEnum
from functools import cache

import numpy as np

from ferrule.codegen import Function, Index, Pointer, Target, Variable, Vec, maximum, select
from ferrule.codegen.llvm import Library, compile_object
from ferrule.runtime.program import Slot

IDLE_SPINS = 20_000  # a worker goes to sleep after this many with no call running: under 1 ms
PATIENT_SPINS = 1024  # a waiting thread offers its core to others this often
LOW = 2**32 - 1


class Field(IntEnum):
    """A pool's shared words. Those that threads fight over have a cache line each."""

    UNCLAIMED = 0  # first | end << 32
    FINISHED = 8
    STATUS = 9
    KERNEL = 16
    ARGUMENTS = 17
    SCRATCH = 18
    SCRATCH_STRIDE = 19
    THREADS = 24
    YIELD = 25  # the address of sched_yield
    BUSY = 26  # whether a call is running
    COUNT = 32


def _take_share(f: Function, pool: Pointer, thread: Index) -> Variable:
    """Claim and run some tasks. The result says whether there were any left to try for."""
    word = (pool + Field.UNCLAIMED).atomic_load()
    first, end = word & LOW, word >> 32
    found = Variable(first < end)
    with f.when(first < end):
        count = maximum((end - first) // (2 * pool[Field.THREADS]), 1)
        from_back = (f.index(thread) & 1).to(bool)
        rest = select(from_back, word - (count << 32), word + count)
        with f.when((pool + Field.UNCLAIMED).compare_and_swap(word, rest)):
            # The job cannot end before these tasks do, so its fields are safe to read now.
            start = select(from_back, end - count, first)
            scratch = pool[Field.SCRATCH] + pool[Field.SCRATCH_STRIDE] * thread
            status = f.call(
                pool[Field.KERNEL], pool[Field.ARGUMENTS], scratch, start, start + count
            )
            with f.when(status.to(bool)):
                (pool + Field.STATUS).atomic_store(status)
            (pool + Field.FINISHED).atomic_add(count)
    return found


def _spin(f: Function, pool: Pointer, spins: Variable) -> None:
    f.pause()
    spins.value += 1
    with f.when((spins.value % PATIENT_SPINS).equals(0)):
        f.call(pool[Field.YIELD])


def _dispatch(target: Target) -> Function:
    """Run a job with the pool's help, and return its status."""
    f = Function(target, 6)
    address, kernel, arguments, scratch, stride, tasks = f.parameters
    pool = Pointer.at(address, np.int64)
    pool[Field.KERNEL], pool[Field.ARGUMENTS] = kernel, arguments
    pool[Field.SCRATCH], pool[Field.SCRATCH_STRIDE] = scratch, stride
    pool[Field.FINISHED] = pool[Field.STATUS] = 0
    for thread in f.loop(pool[Field.THREADS]):
        Pointer.at(scratch + stride * thread, np.int64)[0] = -1  # see `Kernel.once`
    (pool + Field.UNCLAIMED).atomic_store(tasks << 32)

    spins = Variable(f.index(0))
    with f.repeat() as again:
        with f.when(~_take_share(f, pool, 0).value):
            _spin(f, pool, spins)
        again.value = (pool + Field.FINISHED).atomic_load() < tasks
    status = (pool + Field.STATUS).atomic_load()
    f.return_if(status.to(bool), status)
    return f


def _serve(target: Target) -> Function:
    """A worker's loop. It returns once the pool has been idle for a while."""
    f = Function(target, 2)
    pool, thread = Pointer.at(f.parameters[0], np.int64), f.parameters[1]
    spins, idle = Variable(f.index(0)), Variable(f.index(0))
    with f.repeat() as again:
        with f.when(~_take_share(f, pool, thread).value):
            _spin(f, pool, spins)
        idle.value = select((pool + Field.BUSY).atomic_load().to(bool), 0, idle.value + 1)
        again.value = idle.value < IDLE_SPINS
    return f


def _enter(target: Target) -> Function:
    """Call a program, given a tuple of NumPy arrays: a template, the workspace, the tensors.

    The template is the entry point's address and then a frame that lacks the others' addresses.
    Asking Python for those would take longer than a small model does, so they are read from the
    objects, whose layouts are part of Python's and NumPy's C interfaces.
    """
    f = Function(target, 1)
    items = Pointer.at(f.parameters[0] + tuple.__basicsize__, np.int64)
    count = Pointer.at(f.parameters[0] + object.__basicsize__, np.int64)[0]

    def data(i: Index) -> Vec:
        return Pointer.at(items[i] + object.__basicsize__, np.int64)[0]

    def length(i: Index) -> Vec:
        return Pointer.at(Pointer.at(items[i] + object.__basicsize__, np.int64)[2], np.int64)[0]

    template, frame = Pointer.at(data(0), np.int64), f.stack_here(np.int64, length(0))
    for i in f.loop(length(0) - 1):
        frame[i] = template[i + 1]
    frame[Slot.WORKSPACE], frame[Slot.CAPACITY] = data(1), length(1)
    for i in f.loop(count - 2):
        frame[i + Slot.TENSORS] = data(i + 2)
    status = f.call(template[0], frame.address)
    f.return_if(status.to(bool), status)
    return f


class Native:
    def __init__(self) -> None:
        target, writers = Target.host(), {"dispatch": _dispatch, "serve": _serve, "enter": _enter}
        texts = (write(target).finish(name)[1] for name, write in writers.items())
        self.library = library = Library([compile_object(text, target) for text in texts], writers)
        self.dispatch = library.address("dispatch")
        self.serve = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(library.address("serve"))
        self.enter = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object)(library.address("enter"))
        immortalize(self)


def immortalize(item: object) -> None:
    """Keep something alive even through shutdown, when a worker may still be spinning in it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))


native = cache(Native)

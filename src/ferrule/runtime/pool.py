"""Worker threads, written in the same DSL as kernels. They never run Python.

A job is one kernel's tasks. The unclaimed ones are a range in one word, from which each thread
takes a share with compare-and-swap, so a thread that is asleep or descheduled holds up nobody.
Even threads take from the front and odd ones from the back: from one layer to the next, each then
tends to get the rows that its own cache already holds.
"""

from enum import IntEnum
from functools import cache

import numpy as np

from ferrule import system
from ferrule.codegen import Function, Index, Pointer, Target, Variable, maximum, select
from ferrule.graph import Array
from ferrule.runtime.memory import aligned_empty, immortalize

IDLE_SPINS = 20_000  # a worker goes to sleep after this many with no job: under 1 ms
PATIENT_SPINS = 64  # a spinning thread gives way to others this often
LOW = 2**32 - 1


class Field(IntEnum):
    """Offsets of a pool's shared 64-bit words. Contended ones have a cache line each."""

    UNCLAIMED = 0  # first | end << 32
    FINISHED = 8
    STATUS = 9
    KERNEL = 16
    ARGUMENTS = 17
    SCRATCH = 18
    SCRATCH_STRIDE = 19
    FLOAT_MODE = 20  # the caller's, so that results do not depend on who computes them
    OWNED = 24  # whether a caller has a job here
    THREADS = 32
    STARTED = 33
    NUMBERED = 34  # how many workers have taken a number
    SLEEPING = 35
    MUTEX = 40
    WAKE = 56  # a condition variable
    COUNT = 72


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
            if not isinstance(thread, int):  # a worker
                f.set_float_mode(pool[Field.FLOAT_MODE])
            start = select(from_back, end - count, first)
            scratch = pool[Field.SCRATCH] + pool[Field.SCRATCH_STRIDE] * thread
            status = f.call(
                pool[Field.KERNEL], pool[Field.ARGUMENTS], scratch, start, start + count
            )
            with f.when(status.to(bool)):
                (pool + Field.STATUS).atomic_store(status)
            (pool + Field.FINISHED).atomic_add(count)
    return found


def _threads(f: Function, pool: Pointer) -> system.Threads:
    return system.Threads(f.call_c, (pool + Field.MUTEX).address, (pool + Field.WAKE).address)


def _spin(f: Function, pool: Pointer, spins: Variable) -> None:
    f.pause()
    spins.value += 1
    with f.when((spins.value % PATIENT_SPINS).equals(0)):
        _threads(f, pool).give_way()


def write_dispatch(target: Target) -> Function:
    """Run a job and return its status. While the pool helps another caller, run it alone."""
    f = Function(target, 6)
    address, kernel, arguments, scratch, stride, tasks = f.parameters
    pool = Pointer.at(address, np.int64)
    for thread in f.loop(pool[Field.THREADS]):
        Pointer.at(scratch + stride * thread, np.int64)[0] = -1  # see `Kernel.once`
    with f.when(~(pool + Field.OWNED).compare_and_swap(f.index(0), f.index(1))):
        f.return_if(True, f.call(kernel, arguments, scratch, 0, tasks))

    pool[Field.KERNEL], pool[Field.ARGUMENTS] = kernel, arguments
    pool[Field.SCRATCH], pool[Field.SCRATCH_STRIDE] = scratch, stride
    pool[Field.FLOAT_MODE] = f.float_mode()
    pool[Field.FINISHED] = pool[Field.STATUS] = 0
    (pool + Field.UNCLAIMED).atomic_store(tasks << 32)
    _wake_workers(f, pool)

    spins = Variable(f.index(0))
    with f.repeat() as again:
        with f.when(~_take_share(f, pool, 0).value):
            _spin(f, pool, spins)
        again.value = (pool + Field.FINISHED).atomic_load() < tasks
    status = (pool + Field.STATUS).atomic_load()
    (pool + Field.OWNED).atomic_store(0)
    f.return_if(True, status)
    return f


def _wake_workers(f: Function, pool: Pointer) -> None:
    """Start or wake the workers. One that fails to only leaves more tasks to the others."""
    with f.when(pool[Field.STARTED].equals(0)):
        pool[Field.STARTED] = 1
        _threads(f, pool).prepare()
        handle, work = f.stack(np.int64, 1).address, f.address_of("work", 1)
        for _ in f.loop(pool[Field.THREADS] - 1):
            _threads(f, pool).start(work, pool.address, handle)
    with f.when((pool + Field.SLEEPING).atomic_load().to(bool)):
        _threads(f, pool).wake_all()


def write_work(target: Target) -> Function:
    f = Function(target, 1)
    pool = Pointer.at(f.parameters[0], np.int64)
    thread, spins = (pool + Field.NUMBERED).atomic_add(1) + 1, Variable(f.index(0))
    with f.repeat():
        for found in f.branches(_take_share(f, pool, thread).value):
            if found:
                spins.value = 0
            else:
                _spin(f, pool, spins)
        with f.when(spins.value >= IDLE_SPINS):
            # A wake-up that comes just before the sleep is lost, and the next job sends another.
            (pool + Field.SLEEPING).atomic_add(1)
            _threads(f, pool).sleep()
            (pool + Field.SLEEPING).atomic_add(-1)
            spins.value = 0
    return f


@cache
def shared_pool(threads: int) -> int:
    """A pool's address. Models share workers, so that they do not spin against each other."""
    words: Array = aligned_empty(8 * Field.COUNT).view(np.int64)

    def empty() -> None:
        words[:] = 0
        words[Field.THREADS] = threads

    empty()
    immortalize(words)
    system.at_fork(after_in_child=empty)  # a child has none of the threads
    return words.ctypes.data

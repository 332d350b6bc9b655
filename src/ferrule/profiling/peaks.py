"""The most that this machine can do, measured with kernels that do nothing else."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import numpy as np

from ferrule.codegen import Function, Pointer, Span, Target, Variable
from ferrule.codegen.dot import Dot, byte_dot, choose_dot, pair_dot
from ferrule.profiling.native import Routine
from ferrule.runtime import aligned_empty

TRIES = 8  # the best one counts: other work can only slow a try down
STEPS = 8_000_000  # multiply-add instructions in a try: some milliseconds
MEMORY_BYTES = 1 << 28  # more than the caches hold
STREAMS = 4  # places that one thread reads at once


@dataclass(frozen=True)
class Peaks:
    """For all threads together, in a second."""

    float_operations: float
    integer_operations: float  # of the dot product that 8-bit models use
    memory_bytes: float  # read from main memory


@cache
def measure_peaks(target: Target, threads: int) -> Peaks:
    threads, single = min(threads, os.cpu_count() or 1), np.dtype(np.float32)
    return Peaks(
        _arithmetic(target, choose_dot(target, single, single), threads),
        _arithmetic(target, byte_dot(target) or pair_dot(target), threads),
        _bandwidth(target, threads),
    )


def _arithmetic(target: Target, dot: Dot, threads: int) -> float:
    chains = target.registers - 2 - dot.temporaries
    turns, routine = STEPS // chains, Routine(multiply_adds(target, dot, chains))
    words = np.zeros((threads, 1 + chains, target.lanes), dot.word)
    seconds = _best(lambda thread: routine(words[thread].ctypes.data, turns), threads)
    return threads * turns * chains * target.lanes * dot.group * 2 / seconds


def multiply_adds(target: Target, dot: Dot, chains: int) -> Function:
    """Given a factor and then `chains` vectors, repeats `x += x * factor` on each of them.

    The chains hide the instruction's latency. Each product needs the last, so none is hoisted.
    """
    f, span = Function(target, 2), Span(target.lanes)
    first = Pointer.at(f.parameters[0], dot.word)
    places = [first + (1 + i) * target.lanes for i in range(chains)]
    factor, totals = first.load(span), [Variable(place.load(span)) for place in places]
    for _ in f.loop(f.parameters[1]):
        for total in totals:
            x = total.value
            total.value = dot.add(x, x, factor)
    for place, total in zip(places, totals, strict=True):
        place.store(total.value, span)
    return f


def _bandwidth(target: Target, threads: int) -> float:
    vectors = MEMORY_BYTES // (threads * STREAMS * target.vector_bytes)
    share = vectors * STREAMS * target.vector_bytes
    memory, routine = aligned_empty(threads * share), Routine(read_through(target))
    memory.fill(1)  # pages that were never written are all one page
    seconds = _best(lambda thread: routine(memory.ctypes.data + thread * share, vectors), threads)
    return threads * share / seconds


def read_through(target: Target) -> Function:
    """Sums the int32 in `STREAMS` adjoining runs of so many vectors each."""
    f, span = Function(target, 2), Span(target.lanes)
    first, vectors = Pointer.at(f.parameters[0], np.int32), f.parameters[1]
    total = Variable(f.constant(0, np.int32, target.lanes))
    for i in f.loop(vectors):
        for stream in range(STREAMS):
            total.value += (first + (vectors * stream + i) * target.lanes).load(span)
    result = total.value.fold(lambda a, b: a + b).to(np.int64)
    f.return_if(result.to(bool), result)
    return f


def _best(work: Callable[[int], object], threads: int) -> float:
    """The least time in which all threads did their work."""
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(TRIES):
            start = time.perf_counter()
            others = pool.map(work, range(1, threads))
            work(0)
            list(others)
            times.append(time.perf_counter() - start)
    return min(times)

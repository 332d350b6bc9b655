"""Random numbers, from a counter-based generator that is written in pointwise primitives.

Element `i` of a draw is output `i` of SplitMix64 (Steele, Lea and Flood, 2014), started from a
hash of the seed, the number of the call, the node and the turns of the loops around it. So no draw
depends on another, on the threads, or on the engine.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

import numpy as np

from ferrule.errors import FerruleError
from ferrule.graph import Dim, DType, Value, constant
from ferrule.ops.checks import expect
from ferrule.ops.elementwise import as_type, cast, cos, equal, exp, log, minimum, sqrt, where
from ferrule.ops.movement import iota
from ferrule.ops.ordering import accumulate
from ferrule.ops.reductions import reduce
from ferrule.ops.views import narrow, reshape, unsqueeze

WORD = np.dtype(np.uint64)
GAMMA = np.uint64(0x9E3779B97F4A7C15)
MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)

Seed = float | Sequence[int] | None  # a node's own, which then stands for the model's and the node


@dataclass(frozen=True)
class _Stream:
    seed: Value
    counts: tuple[Value, ...]  # the call's number, and each loop's turn
    path: tuple[object, ...] = ()  # the node, and the calls and loops around it


_stream: ContextVar[_Stream | None] = ContextVar("stream", default=None)


@contextmanager
def _using(stream: _Stream | None) -> Iterator[None]:
    token = _stream.set(stream)
    try:
        yield
    finally:
        _stream.reset(token)


@contextmanager
def drawing(seed: Value, call: Value) -> Iterator[None]:
    """Around the import of a model that has random operators."""
    with _using(_Stream(seed, (call,))):
        yield


def is_drawing() -> bool:
    return _stream.get() is not None


@contextmanager
def at_node(label: object) -> Iterator[None]:
    """Around a node's importer. The label's `repr` tells it from the other nodes of its graph."""
    stream = _stream.get()
    with _using(stream and replace(stream, path=(*stream.path, label))):
        yield


@contextmanager
def at_turn(turn: Value) -> Iterator[None]:
    """Around a loop's body, so that each turn draws anew."""
    stream = _stream.get()
    with _using(stream and replace(stream, counts=(*stream.counts, cast(turn, WORD)))):
        yield


def bits(shape: Sequence[Dim], seed: Seed = None, part: int = 0) -> Value:
    """uint64 words. A node that needs several independent tensors asks for each `part`."""
    if (stream := _stream.get()) is None:
        raise FerruleError("a random operator cannot run here")
    expect(all(size >= 0 for size in shape), f"cannot draw a tensor of shape {list(shape)}")
    name = repr((stream.path if seed is None else seed, part)).encode()
    key = constant(int.from_bytes(hashlib.sha256(name).digest()[:8], "little"), WORD)
    for word in (*[stream.seed][: seed is None], *stream.counts):
        key = _mixed(key + word * constant(GAMMA))
    places = cast(iota(math.prod(shape)), WORD)
    return reshape(_mixed(key + places * constant(GAMMA)), shape)


def _mixed(x: Value) -> Value:
    x = (x ^ (x >> 30)) * constant(MIXERS[0])
    x = (x ^ (x >> 27)) * constant(MIXERS[1])
    return x ^ (x >> 31)


def _fraction(words: Value, dtype: DType) -> Value:
    """The top bits, as many as the type holds exactly, so that nothing rounds up to 1."""
    expect(dtype.kind == "f", f"expected a type of floats, not {dtype}")
    count = np.finfo(dtype).nmant + 1
    whole = cast(words >> (64 - count), np.int32 if count < 32 else np.int64)
    return cast(whole, np.promote_types(dtype, np.float32)) * 2.0**-count


def uniform(shape: Sequence[Dim], dtype: DType, seed: Seed = None, part: int = 0) -> Value:
    """From 0 up to 1, which is left out."""
    return as_type(_fraction(bits(shape, seed, part), dtype), dtype)


def normal(shape: Sequence[Dim], dtype: DType, seed: Seed = None) -> Value:
    """With mean 0 and deviation 1, by Box and Muller's transform."""
    expect(dtype.kind == "f", f"expected a type of floats, not {dtype}")
    wide, first = np.promote_types(dtype, np.float32), bits(shape, seed)
    second = bits(shape, seed, 1) if wide == np.float64 else first << 32
    radius = sqrt(log(1 - _fraction(first, wide)) * -2)
    return as_type(radius * cos(_fraction(second, wide) * math.tau), dtype)


def categorical(logits: Value, count: Dim, seed: Seed = None) -> Value:
    """For each row of unnormalized log-probabilities, `count` int64 classes."""
    fits = logits.rank == 2 and logits.shape[1] > 0
    expect(fits, f"expected [rows, classes], not {list(logits.shape)}")
    (rows, classes), x = logits.shape, cast(logits, np.float64)
    top = reduce("max", x, [1], keepdims=True)
    totals = accumulate("add", where(equal(x, top), 1, exp(x - top)), 1)  # the top may be infinite
    marks = uniform([rows, count], x.dtype, seed) * narrow(totals, 1, classes - 1, 1)
    passed = cast(unsqueeze(totals, 1) <= unsqueeze(marks, 2), np.int64)
    return minimum(reduce("add", passed, [2]), classes - 1)

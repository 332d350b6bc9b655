"""The contents of constants. Large ones are lazy: read from their file or computed, when needed.

A constant's *origin* names its contents without reading them. So weights that were packed once are
found again by later variants and later processes, and no graph keeps any in memory.
"""

from __future__ import annotations

import dataclasses
import hashlib
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ferrule.graph.primitive import Op, compute
from ferrule.graph.types import Array, DType

if TYPE_CHECKING:
    from ferrule.graph.values import Value

SMALL = 1 << 14  # elements. Constants up to this size stay in memory.
MOST_RECENT = 32 << 20  # bytes

T = TypeVar("T")

_recent: ContextVar[dict[Constant, Array] | None] = ContextVar("recent", default=None)


class Constant(ABC):
    steps = 0  # how many reference kernels reading it runs

    @abstractmethod
    def read(self) -> Array:
        """The contents, which are shared and so cannot be written."""

    @abstractmethod
    def _name(self) -> object:
        """Plain data that uniquely identifies the contents."""

    @cached_property
    def origin(self) -> str:
        return hashlib.sha256(repr(self._name()).encode()).hexdigest()[:32]

    @cached_property
    def _facts(self) -> dict[Hashable, Any]:
        return {}

    def first(self, count: int) -> Array:
        """Its first elements, which a file gives without reading the rest."""
        return self.read().flat[:count]

    def fact(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """`function(contents, *arguments)`, a small result that is worked out only once."""
        if (key := (self.origin, function, arguments)) not in self._facts:
            self._facts[key] = function(self.read(), *arguments)
        return self._facts[key]  # type: ignore[no-any-return]


class InMemory(Constant):
    def __init__(self, array: Array) -> None:
        self._array = _frozen(array)

    def read(self) -> Array:
        return self._array

    def _name(self) -> object:
        array = self._array
        return (
            array.dtype.str,
            array.shape,
            hashlib.sha256(array.ravel().view(np.uint8).data).digest(),
        )


class Lazy(Constant):
    """A constant that is loaded or computed on each read, unless it is small or still alive."""

    _held: Callable[[], Array | None] = staticmethod(lambda: None)

    @abstractmethod
    def _make(self) -> Array: ...

    def read(self) -> Array:
        if (array := self._held()) is None:
            array = _frozen(self._make())
            self._held = weakref.ref(array)
            if array.size <= SMALL:  # as a copy, since a view could keep far more alive
                self._held = InMemory(array.copy()).read
        if array.size > SMALL and (recent := _recent.get()) is not None:
            recent[self] = recent.pop(self, array)
            while len(recent) > 1 and sum(x.nbytes for x in recent.values()) > MOST_RECENT:
                del recent[next(iter(recent))]
        return array


class Folded(Lazy):
    """A node on constants that has not been run. That node is the constant's *recipe*."""

    def __init__(self, op: Op, inputs: tuple[Value, ...], dtype: DType) -> None:
        self.op, self.inputs, self.dtype = op, inputs, dtype
        self._sources = [x.constant for x in inputs if x.constant]
        self.steps = 1 + sum(source.steps for source in self._sources)
        if self._sources:  # share the cache of the file's own constant, which outlives each trace
            self._facts = self._sources[0]._facts

    def _make(self) -> Array:
        with _keeping(None):
            (result,) = compute(self.op, *(source.read() for source in self._sources))
        return np.asarray(result, self.dtype)

    def _name(self) -> object:
        fields = dataclasses.fields(self.op)  # type: ignore[arg-type]
        attributes = [getattr(self.op, field.name) for field in fields]
        return type(self.op), self.op.name, attributes, [source.origin for source in self._sources]


@contextmanager
def _keeping(recent: dict[Constant, Array] | None) -> Iterator[None]:
    token = _recent.set(recent)
    try:
        yield
    finally:
        _recent.reset(token)


@contextmanager
def keeping_recent() -> Iterator[None]:
    """Cache recent reads inside: an unrolled loop may slice one constant on every iteration."""
    with _keeping({}):
        yield


def _frozen(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view

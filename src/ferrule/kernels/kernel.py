"""A kernel being written: its arguments, its tasks and its scratch memory.

Every kernel is `status = kernel(arguments, scratch, first_task, end_task)`. Tasks write different
outputs, or equal values, whichever thread runs them. So results do not depend on threads.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrule.codegen import SCALAR, Function, Index, Pointer, Span, Target, Variable, Vec, minimum
from ferrule.codegen.memory import CACHE_LINE
from ferrule.codegen.python import Callback
from ferrule.graph import Array, Constant, Dim, DType, Shape, Sym, Value, ceil_div, same, size_of
from ferrule.graph.constants import InMemory
from ferrule.graph.graph import describe
from ferrule.kernels.layout import Layout

PARAMETERS = 4
FEWEST_TASKS = 32  # so that many threads can share them evenly
# A `Sym` is passed as a size, the others as addresses. A string is a key of `Algorithm.packed`.
Argument = Sym | Value | str | Constant | Callback


class Kernel(Function):
    def __init__(self, target: Target, layouts: Mapping[Value, Layout]) -> None:
        super().__init__(target, PARAMETERS)
        self.layouts = layouts
        self.arguments: list[Argument] = []
        self.errors: list[str] = []  # status n stands for errors[n - 1]
        self.task_count: Dim = 0
        self.work: Dim = 0  # roughly the vector instructions of all tasks
        self.scratch_bytes: Dim = CACHE_LINE  # the first cache line holds the key of `once`
        self.parts: dict[Value, Tensor] = {}  # overrides `tensor`, for kernels nested in this one
        self.in_task = False
        self._loaded: dict[Hashable, Vec] = {}
        self._blocks: dict[Index, tuple[Index, int, Index]] = {}

    def lanes(self, dtype: DType) -> int:
        return self.target.lanes_of(dtype)

    def dim(self, dim: Dim) -> Index:
        return self._argument(dim, id(dim)) if isinstance(dim, Sym) else int(dim)

    def packed(self, name: str, dtype: DTypeLike) -> Pointer:
        """Weights that the kernel's algorithm has had packed."""
        with self.at_entry():
            return Pointer.at(self._argument(name, name), dtype, frozen=True)

    def weights(self, array: Array) -> Pointer:
        """Constants of the kernel's own, which are stored outside the code."""
        with self.at_entry():
            contents = InMemory(array)
            return Pointer.at(self._argument(contents, contents), array.dtype, frozen=True)

    def object(self, callback: Callback) -> Vec:
        return self._argument(callback, callback)

    def tensor(self, x: Value, *, written: bool = False) -> Tensor:
        if x in self.parts:
            return self.parts[x]
        with self.at_entry():
            pointer = Pointer.at(self._argument(x, x), x.dtype, frozen=not written)
        return Tensor(self, pointer, Layout.dense(x.shape) if x.constant else self.layouts[x])

    def scratch(self, dtype: DTypeLike, count: Dim) -> Pointer:
        """Uninitialised memory that is private to the running thread."""
        start = self.scratch_bytes
        self.scratch_bytes += ceil_div(count * np.dtype(dtype).itemsize, CACHE_LINE) * CACHE_LINE
        with self.at_entry():
            return (Pointer.at(self.parameters[1], np.uint8) + self.dim(start)).view(dtype)

    def tasks(self, *counts: Dim, work: Dim) -> Iterator[list[Index]]:
        """The loop over a grid of tasks, which threads share out. Within a task, a plain loop."""
        if self.in_task:
            self.work += self.task_count * work
            yield from (self.unravel(i, counts) for i in self.loop(self.dim(size_of(counts))))
            return
        self.task_count, self.work, self.in_task = size_of(counts), work, True
        for task in self.range(self.parameters[2], self.parameters[3]):
            yield self.unravel(task, counts)
        self.in_task = False

    def merged_tasks(self, *counts: Dim, work: Dim) -> Iterator[tuple[list[Index], Index]]:
        """As `tasks`, but one pass takes all the neighbours along the last axis that a thread has.

        It gives the first of them and their count. So tasks can be small at no cost to few threads.
        """
        if same(counts[-1], 1):
            yield from ((place, 1) for place in self.tasks(*counts, work=work))
            return
        assert not self.in_task
        self.task_count, self.work, self.in_task = size_of(counts), work, True
        task, end = Variable(self.parameters[2]), self.parameters[3]
        with self.when(task.value < end), self.repeat() as again:
            place = self.unravel(first := task.value, counts)
            yield place, (count := minimum(end - first, self.dim(counts[-1]) - place[-1]))
            task.value = first + count
            again.value = first + count < end
        self.in_task = False

    def vector_tasks(
        self, outer: Sequence[Dim], count: Dim, lanes: int, *, cost: Dim, chunk: int = 256
    ) -> Iterator[tuple[list[Index], Index, Span]]:
        """Tasks that cover `count` elements, `chunk` vectors each, at every place in `outer`."""
        chunks = ceil_div(count, chunk * lanes)
        work = size_of(outer) * ceil_div(count, lanes) * cost
        for *place, piece in self.tasks(*outer, chunks, work=work):
            for start, span in self.vectors_of_piece(count, lanes, piece, chunk * lanes):
                yield place, start, span

    def vectors_of_piece(
        self, count: Dim, lanes: int, piece: Index, size: int
    ) -> Iterator[tuple[Index, Span]]:
        """Those of `vectors(count, lanes)` that lie in this piece of `size` elements."""
        first, whole = piece * size, self.dim(count) // lanes * lanes
        for start in self.range(first, minimum(first + size, whole), lanes):
            yield start, Span(lanes)
        if not same(count % lanes, 0):
            with self.when((whole < self.dim(count)) & (first + size >= self.dim(count))):
                yield whole, Span(lanes, self.dim(count) - whole)

    @contextmanager
    def once(self, key: Index) -> Iterator[None]:
        """Skip the body if this thread's previous task ran it with the same key.

        This lets tasks share what they put in scratch memory. Callers reset the key to -1.
        """
        last = Pointer.at(self.parameters[1], np.int64)
        with self.when(~last[0].equals(key)):
            last[0] = self.index(key)
            yield

    def fail_if(self, condition: Vec, span: Span, sources: Sequence[str], cause: str) -> None:
        message = f"{describe(sources)}: {cause}"
        if message not in self.errors:
            self.errors.append(message)
        self.return_if(span.blend(condition, False).any(), self.errors.index(message) + 1)

    def within(self, start: Index, size: int, i: Index) -> Index:
        """`start + i`, for a multiple `start` of `size` and i < size. `unravel` exploits that."""
        if isinstance(flat := start + i, Vec) and flat is not start:
            self._blocks[flat] = start, size, i
        return flat

    def unravel(self, flat: Index, shape: Iterable[Dim]) -> list[Index]:
        """The coordinates of element number `flat`."""
        dims, coordinates = list(shape), list[Index]()
        if len(dims) == 1:
            return [0 if same(dims[0], 1) else flat]
        if flat in self._blocks and dims:
            start, block, i = self._blocks[flat]
            if same(dims[-1] % block, 0):  # no block straddles rows: divide once for all of it
                *outer, last = self.unravel(start, dims)
                return [*outer, last + i]
        while dims:
            if same(size := dims.pop(), 1):
                coordinates.append(0)
            elif same(size_of(dims), 1):
                coordinates.append(flat)
            else:
                flat, rest = self._divided(flat, size)
                coordinates.append(rest)
        return coordinates[::-1]

    def _divided(self, flat: Index, size: Dim) -> tuple[Index, Index]:
        """`divmod`. A division is slow, but a product by the reciprocal is exact below 2^51."""
        if not isinstance(size, Sym):
            return flat // size, flat % size
        if isinstance(flat, int) and flat == 0:
            return 0, 0
        with self.at_entry():
            reciprocal = 1 / self.index(self.dim(size)).to(np.float64)
        quotient = ((self.index(flat).to(np.float64) + 0.5) * reciprocal).to(np.int64)
        return quotient, flat - quotient * self.dim(size)

    def _argument(self, argument: Argument, key: Hashable) -> Vec:
        if key not in self._loaded:
            with self.at_entry():
                self._loaded[key] = Pointer.at(self.parameters[0], np.int64)[len(self.arguments)]
            self.arguments.append(argument)
        return self._loaded[key]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor in memory. It takes a coordinate for each axis, or for each of `groups` of axes."""

    k: Kernel
    pointer: Pointer
    layout: Layout
    groups: tuple[Sequence[int], ...] | None = None

    @property
    def dtype(self) -> DType:
        return self.pointer.dtype

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    def broadcast(self, shape: Shape) -> Tensor:
        return replace(self, layout=self.layout.broadcast(shape))

    def grouped(self, *groups: Sequence[int]) -> Tensor:
        return replace(self, groups=groups)

    def stride(self, axis: int) -> Index:
        return self.k.dim(self.layout.strides[axis])

    def at(self, *coordinates: Index) -> Pointer:
        """Where an element lies. Coordinates left out are zero."""
        pointer = self.pointer
        for axes, coordinate in zip(self._groups, coordinates, strict=False):
            pointer += self.offset(axes, coordinate)
        return pointer

    def load(self, coordinates: Sequence[Index], span: Span = SCALAR) -> Vec:
        """A vector along the last coordinate, whose axes must merge into one stride."""
        return self.at(*coordinates).load(span, self._step(span))

    def store(self, coordinates: Sequence[Index], span: Span, x: Vec) -> None:
        self.at(*coordinates).store(x, span, self._step(span))

    @property
    def _groups(self) -> Sequence[Sequence[int]]:
        return self.groups or [[axis] for axis in range(len(self.layout.shape))]

    def _step(self, span: Span) -> Index:
        runs = self.layout.runs(self._groups[-1]) if span.reach > 1 else []
        assert len(runs) <= 1
        return self.k.dim(runs[0][1]) if runs else 0

    def offset(self, axes: Sequence[int], flat: Index) -> Index:
        if isinstance(flat, int) and flat == 0:
            return 0
        runs = self.layout.runs(axes)
        parts = zip(self.k.unravel(flat, (size for size, _ in runs)), runs, strict=True)
        offset: Any = sum(i * self.k.dim(stride) for i, (_, stride) in parts if not same(stride, 0))
        return offset  # type: ignore[no-any-return]

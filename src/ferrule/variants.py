"""Which graph, and which compiled program, serves a call.

The first call compiles for its exact shapes. When another shape arrives, the axes that have been
seen to differ become symbols, and one more variant serves all the sizes that pass its guards.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import TypeVar

import numpy as np

from ferrule.codegen import Target
from ferrule.compiler.cache import Cache
from ferrule.compiler.link import Probe, link
from ferrule.compiler.weights import WeightStore
from ferrule.errors import NO_MEMORY, FerruleError
from ferrule.formats import Source
from ferrule.graph import Array, Graph, Scope, Value, constant, placeholder
from ferrule.locks import new_lock
from ferrule.ops.known import NeedsValues, Trace, tracing
from ferrule.runtime import Call, Executable, Mismatch, Plan, Program, StagedCall, Workspaces

MOST_VARIANTS = 16
MOST_DECIDING_ELEMENTS = 1024  # in an input whose contents are compiled in

T = TypeVar("T")
Shapes = list[list[int | str]]
Runner = Callable[[list[Array]], list[Array]]


class Tracer:
    """Builds a model's graph for given inputs."""

    def __init__(self, source: Callable[[], Source], names: Sequence[str]) -> None:
        self._source, self._names = source, names
        self.deciding: frozenset[int] = frozenset()  # inputs whose contents shape some variant
        self._ready: tuple[Shapes, Graph] | None = None

    def check(self, arrays: Sequence[Array]) -> None:
        """Find a model's faults early. Only the arrays' types and shapes matter."""
        shapes: Shapes = [list(array.shape) for array in arrays]
        inputs = self._placeholders(arrays, shapes, Scope())
        with suppress(NeedsValues, MemoryError):  # the first call will say
            self._ready = shapes, Graph(inputs, self._source().build({x.name: x for x in inputs}))

    def trace(
        self, arrays: Sequence[Array], shapes: Shapes | None = None, seen: Sequence[list[int]] = ()
    ) -> tuple[Graph, Trace]:
        """With no `shapes`, nothing is symbolic, not even what is measured."""
        wanted: Shapes = shapes or [list(array.shape) for array in arrays]
        ready, self._ready = self._ready, None
        if ready and ready[0] == wanted:
            return ready[1], Trace(None, {})
        deciding = frozenset[int]()  # afresh: an input compiled in when short is data when long
        while True:
            scope = Scope()
            inputs = self._placeholders(arrays, wanted, scope)
            examples = dict(zip(inputs, arrays, strict=True))
            trace = Trace(scope if shapes else None, examples, seen, deciding=deciding)
            feeds = {x.name: x for x in inputs}
            for i in deciding:
                shape = [int(dim) for dim in inputs[i].shape]  # the contents fix the shape too
                feeds[self._names[i]] = constant(arrays[i].reshape(shape).copy())
            try:
                with tracing(trace):
                    return Graph(inputs, self._source().build(feeds)), trace
            except NeedsValues as needs:
                deciding |= self._asked_for(needs, arrays)
                self.deciding |= deciding
            except MemoryError as error:  # measuring a size runs the reference kernels
                raise FerruleError(f"{NO_MEMORY}: {error}") from error

    def _asked_for(self, needs: NeedsValues, arrays: Sequence[Array]) -> set[int]:
        asked = {self._names.index(name) for name in needs.names}
        if any(arrays[i].size > MOST_DECIDING_ELEMENTS for i in asked):
            limit = f"which may have at most {MOST_DECIDING_ELEMENTS} elements each"
            raise FerruleError(f"{needs}, {limit}") from None
        return asked

    def _placeholders(self, arrays: Sequence[Array], shapes: Shapes, scope: Scope) -> list[Value]:
        inputs = []
        for name, array, shape in zip(self._names, arrays, shapes, strict=True):
            pairs = zip(shape, array.shape, strict=True)
            dims = [scope.symbol(dim, size) if isinstance(dim, str) else dim for dim, size in pairs]
            inputs.append(placeholder(array.dtype, dims, name))
        return inputs


def reference_runner(tracer: Tracer, arrays: Sequence[Array]) -> Runner:
    graph, trace = tracer.trace(arrays)
    is_reusable = not trace.measured

    def run(arrays: list[Array]) -> list[Array]:
        try:
            results = (graph if is_reusable else tracer.trace(arrays)[0]).evaluate(arrays)
            return [np.array(result, order="C") for result in results]
        except MemoryError as error:
            raise FerruleError(f"{NO_MEMORY}: {error}") from error

    return run


class Variants:
    def __init__(
        self,
        tracer: Tracer,
        labels: Sequence[Sequence[str]],
        target: Target,
        threads: int,
        cache: Cache,
    ) -> None:
        """`labels` has the model's own names for its inputs' axes, to name symbols after."""
        self._tracer, self._labels, self._cache = tracer, labels, cache
        self._target, self._threads = target, threads
        self._executables: list[Executable] = []  # latest use first
        self._lock = new_lock()
        self._store = WeightStore()
        self._workspaces: Workspaces = []
        self._history: dict[tuple[int, int], list[int]] = {}  # each axis's size in each variant

    def runner(self, arrays: list[Array]) -> Runner:
        """What runs any inputs of these types and shapes."""
        call = self._serve(arrays, lambda call: call)
        if isinstance(call, Call):
            return call
        return lambda arrays: self._serve(arrays, lambda call: call(arrays))

    def plan(self, arrays: list[Array]) -> Plan:
        return self._serve(arrays, lambda call: call.plan(arrays))

    def probed(self, arrays: list[Array], probe: Probe) -> Runner:
        """A program of its own for exactly these inputs, which reports to `probe`."""
        with self._lock:
            graph, trace = self._tracer.trace(arrays, [list(array.shape) for array in arrays])
        store, scope = WeightStore(), trace.scope or Scope()
        program = link(graph, self._target, scope, store, trace.measured, probe)
        call = Executable(program, store.arrays).bind(arrays, self._threads, [])
        assert call
        return call

    def _serve(self, arrays: list[Array], use: Callable[[Call | StagedCall], T]) -> T:
        """Use the first variant that serves these inputs: a loaded one, a stored one, a new one."""
        for executable in chain(list(self._executables), self._stored(arrays)):
            if call := executable.bind(arrays, self._threads, self._workspaces):
                with suppress(Mismatch):
                    result = use(call)
                    self._touch(executable)
                    return result
        seen: list[list[int]] = []
        while True:
            call = self._compile(arrays, seen).bind(arrays, self._threads, self._workspaces)
            assert call, "a variant serves the call that it was made for"
            try:
                return use(call)
            except Mismatch as mismatch:  # a last bit can make the engines count differently
                assert len(mismatch.seen) > len(seen)
                seen = mismatch.seen

    def _stored(self, arrays: Sequence[Array]) -> Iterator[Executable]:
        tried = {executable.program.identity for executable in self._executables}
        for program in self._cache.programs(self._generalize(arrays)):
            with self._lock:
                fits = program.identity not in tried and program.pattern.match(arrays) is not None
                if not fits or not self._cache.read_weights(program, self._store):
                    continue
                executable = self._adopt(program, arrays)
            yield executable

    def _compile(self, arrays: Sequence[Array], seen: list[list[int]]) -> Executable:
        with self._lock:
            try:
                graph, trace = self._tracer.trace(arrays, self._generalize(arrays), seen)
            except FerruleError:
                self._tracer.trace(arrays, None, seen)  # fails too, but names sizes, not symbols
                raise
            before = set(self._store.segments)
            scope, compiler = trace.scope or Scope(), self._cache.compile
            program = link(graph, self._target, scope, self._store, trace.measured, None, compiler)
            deciding = trace.deciding
            contents = [a.tobytes().hex() if i in deciding else None for i, a in enumerate(arrays)]
            program = replace(program, pattern=replace(program.pattern, contents=contents))
            self._cache.write_program(program, self._store, set(self._store.segments) - before)
            return self._adopt(program, arrays)

    def _adopt(self, program: Program, arrays: Sequence[Array]) -> Executable:
        self._history = self._history_with(arrays)  # only now: a call that fails leaves no trace
        self._tracer.deciding |= {i for i, held in enumerate(program.pattern.contents) if held}
        self._touch(executable := Executable(program, self._store.arrays))
        return executable

    def _touch(self, executable: Executable) -> None:
        with self._lock:
            others = [other for other in self._executables if other is not executable]
            self._executables = [executable, *others][:MOST_VARIANTS]
            self._store.keep_only({s for kept in self._executables for s in kept.segments})

    def _history_with(self, arrays: Sequence[Array]) -> dict[tuple[int, int], list[int]]:
        return {
            (i, axis): [*self._history.get((i, axis), []), size]
            for i, array in enumerate(arrays)
            for axis, size in enumerate(array.shape)
        }

    def _generalize(self, arrays: Sequence[Array]) -> Shapes:
        """Axes whose sizes have always been equal share a symbol."""
        history, symbols = self._history_with(arrays), dict[tuple[int, ...], str]()

        def dim(i: int, axis: int) -> int | str:
            sizes = tuple(history[i, axis])
            if len(set(sizes)) == 1 or sizes[-1] == 0:
                return sizes[-1]
            label = self._labels[i][axis] if axis < len(self._labels[i]) else ""
            usable = label.isidentifier() and label.isascii() and label not in symbols.values()
            return symbols.setdefault(sizes, label if usable else f"?{len(symbols)}")

        return [[dim(i, axis) for axis in range(array.ndim)] for i, array in enumerate(arrays)]

"""Which graph, and which compiled program, serves a call.

The first call compiles for its exact shapes. When another shape arrives, the axes that have been
seen to differ become symbols, and one more variant serves all the sizes that pass its guards.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ferrule.codegen import Target
from ferrule.compiler.cache import Cache
from ferrule.compiler.link import link
from ferrule.compiler.weights import WeightStore
from ferrule.errors import FerruleError
from ferrule.formats import Source
from ferrule.graph import Array, Graph, Scope, constant, placeholder
from ferrule.ops.known import NeedsValues
from ferrule.runtime import Call, Executable, Program, Workspaces

MOST_VARIANTS = 16
MOST_DECIDING_ELEMENTS = 1024  # in an input whose contents are compiled in

Shapes = list[list[int | str]]
Runner = Callable[[list[Array]], list[Array]]


class Tracer:
    """Builds a model's graph for given inputs."""

    def __init__(self, source: Callable[[], Source], names: Sequence[str]) -> None:
        self._source, self._names = source, names
        self.deciding: frozenset[int] = frozenset()  # inputs whose contents shape the graph
        self._ready: tuple[Shapes, Graph] | None = None

    def check(self, arrays: Sequence[Array]) -> None:
        """Find a model's faults early. Only the arrays' types and shapes matter."""
        shapes: Shapes = [list(array.shape) for array in arrays]
        try:
            self._ready = shapes, self._build(arrays, shapes, Scope())
        except NeedsValues:
            return

    def trace(self, arrays: Sequence[Array], shapes: Shapes) -> tuple[Graph, Scope]:
        ready, self._ready = self._ready, None
        if ready and ready[0] == shapes:
            return ready[1], Scope()
        while True:
            scope = Scope()
            try:
                return self._build(arrays, shapes, scope), scope
            except NeedsValues as needs:
                asked = {self._names.index(name) for name in needs.names}
                if any(arrays[i].size > MOST_DECIDING_ELEMENTS for i in asked):
                    limit = f"which may have at most {MOST_DECIDING_ELEMENTS} elements each"
                    raise FerruleError(f"{needs}, {limit}") from None
                self.deciding |= asked

    def _build(self, arrays: Sequence[Array], shapes: Shapes, scope: Scope) -> Graph:
        inputs = []
        for name, array, shape in zip(self._names, arrays, shapes, strict=True):
            pairs = zip(shape, array.shape, strict=True)
            dims = [scope.symbol(dim, size) if isinstance(dim, str) else dim for dim, size in pairs]
            inputs.append(placeholder(array.dtype, dims, name))
        feeds = {x.name: x for x in inputs}
        for i in self.deciding:
            feeds[self._names[i]] = constant(arrays[i].copy())
            for dim in inputs[i].shape:
                int(dim)  # the contents fix the shape too
        return Graph(inputs, self._source().build(feeds))


def reference_runner(tracer: Tracer, arrays: Sequence[Array]) -> Runner:
    graph, _ = tracer.trace(arrays, [list(array.shape) for array in arrays])

    def run(arrays: list[Array]) -> list[Array]:
        try:
            return [np.array(result, order="C") for result in graph.evaluate(arrays)]
        except MemoryError as error:
            raise FerruleError(f"there is not enough memory for these inputs: {error}") from error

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
        self._executables: deque[Executable] = deque(maxlen=MOST_VARIANTS)  # latest use first
        self._store = WeightStore()
        self._workspaces: Workspaces = []
        self._history: dict[tuple[int, int], list[int]] = {}  # each axis's size in each variant

    def bind(self, arrays: Sequence[Array]) -> Call:
        for executable in self._executables:
            if call := executable.bind(arrays, self._threads, self._workspaces):
                self._executables.remove(executable)
                self._executables.appendleft(executable)
                return call
        executable = self._add(arrays)
        call = executable.bind(arrays, self._threads, self._workspaces)
        assert call, "a variant serves the call that it was made for"
        return call

    def _add(self, arrays: Sequence[Array]) -> Executable:
        history = {
            (i, axis): [*self._history.get((i, axis), []), size]
            for i, array in enumerate(arrays)
            for axis, size in enumerate(array.shape)
        }
        shapes = self._generalize(arrays, history)
        program = self._stored(arrays, shapes) or self._compile(arrays, shapes)
        self._history = history  # only now: a call that fails leaves no trace
        self._tracer.deciding |= {i for i, held in enumerate(program.pattern.contents) if held}

        executable = Executable(program, [self._store.segments[s].data for s in program.segments])
        self._executables.appendleft(executable)
        self._store.keep_only({s for kept in self._executables for s in kept.program.segments})
        return executable

    def _generalize(
        self, arrays: Sequence[Array], history: dict[tuple[int, int], list[int]]
    ) -> Shapes:
        """Axes whose sizes have always been equal share a symbol."""
        symbols: dict[tuple[int, ...], str] = {}

        def dim(i: int, axis: int) -> int | str:
            sizes = tuple(history[i, axis])
            if len(set(sizes)) == 1 or sizes[-1] == 0:
                return sizes[-1]
            label = self._labels[i][axis] if axis < len(self._labels[i]) else ""
            usable = label.isidentifier() and label.isascii() and label not in symbols.values()
            return symbols.setdefault(sizes, label if usable else f"?{len(symbols)}")

        return [[dim(i, axis) for axis in range(array.ndim)] for i, array in enumerate(arrays)]

    def _stored(self, arrays: Sequence[Array], shapes: Shapes) -> Program | None:
        for program in self._cache.programs(shapes):
            fits = program.pattern.match(arrays) is not None
            if fits and self._cache.read_weights(program, self._store):
                return program
        return None

    def _compile(self, arrays: Sequence[Array], shapes: Shapes) -> Program:
        graph, scope = self._tracer.trace(arrays, shapes)
        before = set(self._store.segments)
        program = link(graph, self._target, scope, self._store)
        deciding = self._tracer.deciding
        contents = [a.tobytes().hex() if i in deciding else None for i, a in enumerate(arrays)]
        program = replace(program, pattern=replace(program.pattern, contents=contents))
        self._cache.write_program(program, self._store, set(self._store.segments) - before)
        return program

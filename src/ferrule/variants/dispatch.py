"""Finding the variant that serves a call: one that is loaded, a stored one, or a new one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from ferrule.compiler.weights import WeightStore
from ferrule.errors import FerruleError
from ferrule.graph import Array
from ferrule.graph.formulas import Irregular
from ferrule.locks import new_lock
from ferrule.runtime import (
    Call,
    Executable,
    Mismatch,
    Plan,
    Program,
    Runner,
    StagedCall,
    Workspaces,
)
from ferrule.variants.shelf import Shelf
from ferrule.variants.symbols import Shapes

if TYPE_CHECKING:
    from ferrule.variants.building import Builder

MOST_VARIANTS = 16

T = TypeVar("T")


@dataclass
class Search:
    """What trying variants has shown of one call."""

    arrays: list[Array]
    shapes: Shapes
    tried: set[str] = field(default_factory=set)
    seen: list[list[int]] = field(default_factory=list)  # the sizes that stages have measured
    is_irregular: bool = False  # whether its loops must be unrolled

    def suits(self, program: Program) -> bool:
        pattern = program.pattern
        is_alike = pattern.shapes == self.shapes and pattern.is_unrolled == self.is_irregular
        is_new = is_alike and program.identity not in self.tried
        return is_new and pattern.match(self.arrays) is not None


class Variants:
    def __init__(self, shelf: Shelf, builder: Callable[[], Builder], threads: int) -> None:
        self._shelf, self._builder, self._threads = shelf, builder, threads
        self._executables: list[Executable] = []  # latest use first; replaced, never changed
        self._lock = new_lock()  # never held for long
        self._compiling = new_lock()
        self._workspaces = Workspaces()
        self.deciding: frozenset[int] = frozenset()  # the inputs whose contents choose a runner

    def runner(self, arrays: list[Array]) -> Runner:
        """What runs any inputs of these types and shapes, and these `deciding` contents."""
        call = self._serve(arrays, lambda call: call.settled(arrays))
        if call.is_certain:
            return call

        def run(arrays: list[Array]) -> list[Array]:
            with suppress(Mismatch, Irregular):
                return call(arrays)
            return self._serve(arrays, lambda call: call(arrays))

        return run

    def plan(self, arrays: list[Array]) -> Plan:
        return self._serve(arrays, lambda call: call.plan(arrays))

    def _serve(self, arrays: list[Array], use: Callable[[Call | StagedCall], T]) -> T:
        search = Search(arrays, self._shelf.axes.abstract(arrays))
        while True:
            executable = self._loaded(search) or self._stored(search) or self._compiled(search)
            search.tried.add(executable.program.identity)
            call = executable.bind(arrays, self._threads, self._workspaces)
            assert call, "a variant serves the calls that suit it"
            try:
                result = use(call)
            except Mismatch as mismatch:
                search.seen = max(mismatch.seen, search.seen, key=len)
            except Irregular:
                search.is_irregular = True
            else:
                self._touch(executable)
                return result

    def _loaded(self, search: Search) -> Executable | None:
        return next((each for each in self._executables if search.suits(each.program)), None)

    def _stored(self, search: Search) -> Executable | None:
        store = self._store()
        program = self._shelf.take(search.shapes, search.suits, store)
        return self._touch(Executable(program, store.segments)) if program else None

    def _compiled(self, search: Search) -> Executable:
        with self._compiling:
            if executable := self._loaded(search):  # another thread has made it meanwhile
                return executable
            store, reason = self._store(), self._reason(search)
            program = self._builder().build(
                search.arrays, search.shapes, store, reason, search.seen, search.is_irregular
            )
            if program.identity in search.tried:
                raise FerruleError("a size computed from these inputs depends on rounding")
            return self._touch(Executable(program, store.segments))

    def _reason(self, search: Search) -> str:
        if search.is_irregular:
            return "sizes inside a loop vary irregularly, so it is unrolled"
        if search.seen:
            return "a size or a branch that depends on data takes a new path"
        if self._executables:
            return "these inputs take a path through the model that no code so far covers"
        return self._shelf.why_empty

    def _store(self) -> WeightStore:
        """The weights that are loaded already, for another variant to share."""
        return WeightStore({n: s for each in self._executables for n, s in each.segments.items()})

    def _touch(self, executable: Executable) -> Executable:
        with self._lock:
            others = [other for other in self._executables if other is not executable]
            self._executables = [executable, *others][:MOST_VARIANTS]
            self.deciding |= executable.program.deciding
        return executable

"""The third stage of compiling: LLVM text to object code. Each function is cached by its text."""

from collections.abc import Sequence
from typing import Self

from ferrule import system
from ferrule.codegen import Target, llvm
from ferrule.codegen.workers import Workers
from ferrule.compiler.cache import Cache, digest
from ferrule.errors import compiling
from ferrule.graph.graph import describe

MANY_NODES = 100


class Compiler:
    """Compiles what it is given in the background, on every usable core."""

    def __init__(self, target: Target, cache: Cache) -> None:
        self._target, self._cache = target, cache
        self._workers = Workers(target, system.cpu_count() - 1)
        self._cached: dict[str, bytes] = {}
        self._sources: dict[str, Sequence[str]] = {}

    def expect(self, nodes: int) -> None:
        """For a large graph, start a worker now, so that it is ready once the passes have run."""
        if nodes >= MANY_NODES:
            self._workers.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._workers.close()

    def submit(self, text: str, sources: Sequence[str] = ()) -> None:
        if entry := self._cache.read(self._entry_name(text)):
            self._cached[text] = entry.data.tobytes()
        else:
            self._sources[text] = sources
            self._workers.submit(text)

    def finish(self) -> tuple[dict[str, bytes], dict[str, bytes]]:
        """The objects by their text; and the new ones, by the names to cache them under."""
        done = self._workers.done
        while text := self._workers.take_back():
            with compiling(lambda: describe(self._sources[text])):
                done[text] = llvm.compile_object(text, self._target)
        return self._cached | done, {self._entry_name(text): code for text, code in done.items()}

    def _entry_name(self, text: str) -> str:
        return f"kernel-{digest(llvm.VERSION, self._target.settings, text)}"

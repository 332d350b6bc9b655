"""Making a variant, and keeping it in the cache."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ferrule.compiler import build
from ferrule.compiler.weights import WeightStore
from ferrule.errors import FerruleError
from ferrule.graph import Array
from ferrule.runtime import Executable, Pattern, Program, Runner, Workspaces
from ferrule.variants.custom import fingerprints
from ferrule.variants.measuring import NATIVE, REFERENCE, UNROLLED, CallTrace
from ferrule.variants.reference import evaluated
from ferrule.variants.shelf import Shelf
from ferrule.variants.symbols import Shapes
from ferrule.variants.tracing import Traced, Tracer

if TYPE_CHECKING:
    from ferrule.compiler.emit import Probe

log = logging.getLogger("ferrule")


@dataclass
class Builder:
    shelf: Shelf
    tracer: Tracer
    may_compile: bool = True

    def why_unstorable(self, traced: Traced) -> str | None:
        if traced.is_private:
            return "the code holds the contents of an input, and those are never stored"
        if fingerprints(traced.uses, traced.shapes) is None:
            return "a custom operator gets a size from data, or attributes that are not plain data"
        return None

    def trace(
        self,
        arrays: Sequence[Array],
        shapes: Shapes,
        seen: Sequence[list[int]] = (),
        is_unrolled: bool = False,
        *,
        may_guess: bool,
        attempts: list[CallTrace] | None = None,
    ) -> Traced:
        policy = UNROLLED if is_unrolled else NATIVE
        return self.tracer.general(
            arrays, policy, shapes, seen, may_guess=may_guess, attempts=attempts
        )

    def build(
        self,
        arrays: Sequence[Array],
        shapes: Shapes,
        store: WeightStore,
        reason: str,
        seen: Sequence[list[int]] = (),
        is_unrolled: bool = False,
    ) -> Program:
        start = time.perf_counter()
        try:
            traced = self.trace(arrays, shapes, seen, is_unrolled, may_guess=not seen)
        except FerruleError:
            # Raises the same error, with numbers in place of symbols.
            self.tracer.trace(arrays, REFERENCE, None, seen)
            raise
        if not self.may_compile:
            reason = self.why_unstorable(traced) or reason
            raise FerruleError(f"inputs of {shapes} need compiling, and compile=False: {reason}")
        return self.compile(traced, store, reason, is_unrolled, start)

    def compile(
        self,
        traced: Traced,
        store: WeightStore,
        reason: str,
        is_unrolled: bool = False,
        start: float | None = None,
    ) -> Program:
        start = start or time.perf_counter()
        log.info("%s: compiling for inputs of %s, since %s", self.shelf.name, traced.shapes, reason)
        stored, graph = self.shelf.stored, traced.graph
        if not traced.is_private:
            store.drop_private()
        stored.read_all_weights(store)  # so that the cache holds each of them once
        uses = fingerprints(traced.uses, traced.shapes)

        def write_weights() -> None:
            # Emitting kernels can make a trace private.
            if not traced.is_private and uses is not None:
                stored.write_weights(store, store.fresh)

        built = build(
            graph,
            self.shelf.target,
            traced.scope,
            store,
            traced.measured,
            cache=stored.cache,
            meanwhile=write_weights,
        )
        program = _serving(built.program, traced, is_unrolled)
        if traced.is_private:
            store.mark_private()
        else:
            stored.write(program, uses, store, built.new)
        kernels = f"{len(built.new)} of {len(program.objects + program.runtime)} functions"
        seconds = time.perf_counter() - start
        log.info(
            "%s: compiled %s for %s in %.2f s", self.shelf.name, kernels, self.shelf.target, seconds
        )
        return program

    def probed(self, arrays: list[Array], probe: Probe, threads: int) -> Runner:
        """The variant for these inputs, built again to report to `probe`. It is never stored."""
        shapes, store = self.shelf.axes.abstract(arrays), WeightStore()
        traced = self.trace(arrays, shapes, may_guess=False)
        if traced.scope.inner and not evaluated(self.tracer, arrays)[0].scope.inner:
            traced = self.trace(arrays, shapes, is_unrolled=True, may_guess=False)
        built = build(
            traced.graph, self.shelf.target, traced.scope, store, traced.measured, probe=probe
        )
        executable = Executable(_serving(built.program, traced, False), store.segments)
        call = executable.bind(arrays, threads, Workspaces())
        assert call
        return call


def _serving(program: Program, traced: Traced, is_unrolled: bool) -> Program:
    contents = {i: array.tobytes() for i, array in traced.contents.items()}
    pattern = Pattern(traced.shapes, contents, program.pattern.guards, is_unrolled)
    return replace(program, pattern=pattern)

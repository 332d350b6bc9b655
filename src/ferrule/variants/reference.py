"""The reference engine: the imported graph, unoptimised, on the NumPy kernels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferrule.errors import NO_MEMORY, FerruleError
from ferrule.graph import Array
from ferrule.graph.formulas import Irregular
from ferrule.runtime import Runner
from ferrule.variants.measuring import REFERENCE
from ferrule.variants.tracing import Traced, Tracer


def evaluated(tracer: Tracer, arrays: Sequence[Array]) -> tuple[Traced, list[Array]]:
    """A graph for exactly this call, and its results."""
    traced = tracer.trace(arrays, REFERENCE)
    try:
        return traced, traced.evaluate(arrays)
    except Irregular:
        traced = tracer.trace(arrays, replace(REFERENCE, has_inner=False))
        return traced, traced.evaluate(arrays)


class Reference:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.deciding: frozenset[int] = frozenset()  # the inputs whose contents choose a runner

    def runner(self, arrays: list[Array]) -> Runner:
        """A runner for all inputs with these types and shapes, and these `deciding` contents."""
        traced = self._tracer.trace(arrays, REFERENCE)
        self.deciding |= traced.contents.keys()
        is_reusable = not traced.measured and not traced.scope.inner

        def run(arrays: list[Array]) -> list[Array]:
            try:
                results = (
                    traced.evaluate(arrays) if is_reusable else evaluated(self._tracer, arrays)[1]
                )
                return [np.array(result, order="C") for result in results]
            except MemoryError as error:
                raise FerruleError(f"{NO_MEMORY}: {error}") from error

        return run

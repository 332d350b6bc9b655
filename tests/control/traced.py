"""Models written as Python functions on graph values, run through the real variant machinery."""

import numpy as np

from ferrule.codegen import Target
from ferrule.compiler.cache import Cache
from ferrule.compiler.stored import Stored
from ferrule.formats import TensorInfo
from ferrule.variants.building import Builder
from ferrule.variants.dispatch import Variants
from ferrule.variants.reference import Reference
from ferrule.variants.shelf import Shelf
from ferrule.variants.symbols import Axes
from ferrule.variants.tracing import Tracer


class Traced:
    def __init__(self, function, engine, threads=1):
        self.function, self.builds = function, 0
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        tracer, infos = Tracer(lambda: self, names), [TensorInfo(n, None, None) for n in names]
        stored = Stored(Cache(None), "", {})
        shelf = Shelf("model", Axes(infos, infos), Target.host(), stored)
        native = Variants(shelf, lambda: Builder(shelf, tracer), threads)
        self.engine = native if engine == "native" else Reference(tracer)

    def build(self, feeds):
        self.builds += 1
        results = self.function(*feeds.values())
        return results if isinstance(results, list) else [results]

    def __call__(self, *inputs):
        arrays = [np.asarray(x, order="C") for x in inputs]
        results = self.engine.runner(arrays)(arrays)
        return results[0] if len(results) == 1 else results

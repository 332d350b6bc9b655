"""Models written as Python functions on graph values, run through the real variant machinery."""

import numpy as np

from ferrule.codegen import Target
from ferrule.compiler.cache import Cache
from ferrule.variants import Tracer, Variants, reference_runner


class Traced:
    def __init__(self, function, engine, threads=1):
        self.function, self.engine, self.builds = function, engine, 0
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        self.tracer = Tracer(lambda: self, names)
        cache = Cache(np.random.default_rng().random())
        self.variants = Variants(self.tracer, [[]] * len(names), Target.host(), threads, cache)

    def build(self, feeds):
        self.builds += 1
        results = self.function(*feeds.values())
        return results if isinstance(results, list) else [results]

    def __call__(self, *inputs):
        arrays = [np.asarray(x, order="C") for x in inputs]
        if self.engine == "native":
            results = self.variants.runner(arrays)(arrays)
        else:
            results = reference_runner(self.tracer, arrays)(arrays)
        return results[0] if len(results) == 1 else results

"""Sources that wrap another, to add what any format may need."""

from collections.abc import Mapping

import numpy as np

from ferrule import ops
from ferrule.formats.common.small_floats import from_codes, to_codes
from ferrule.formats.source import DRAWS, Source
from ferrule.graph import Value, constant
from ferrule.ops.draws import drawing


class _Wrapper(Source):
    def __init__(self, source: Source) -> None:
        self._source, self.format, self.operators = source, source.format, source.operators
        self.inputs, self.outputs, self.state = source.inputs, source.outputs, source.state
        self.metadata, self.other_signatures = source.metadata, source.other_signatures


class Drawing(_Wrapper):
    """Random operators need one more state: the seed, and the number of the next call."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.state = source.state | {DRAWS: np.zeros(2, np.uint64)}

    def build(self, feeds: Mapping[str, Value]) -> list[Value]:
        seed, call = (ops.reshape(x, ()) for x in ops.split(feeds[DRAWS], 0, [1, 1]))
        with drawing(seed, call):
            results = self._source.build({name: x for name, x in feeds.items() if name != DRAWS})
        return [*results, feeds[DRAWS] + constant([0, 1], np.uint64)]


class SmallFloats(_Wrapper):
    """Inputs and outputs of such types are their bits to a program, and float32 to importers."""

    def build(self, feeds: Mapping[str, Value]) -> list[Value]:
        small = (x for x in self.inputs if x.is_small_float)
        results = self._source.build(
            {**feeds, **{x.name: from_codes(feeds[x.name], x.dtype) for x in small}}
        )
        for i, y in enumerate(self.outputs):
            results[i] = to_codes(results[i], y.dtype) if y.is_small_float else results[i]
        return results


def adapted(source: Source) -> Source:
    has_small = any(x.is_small_float for x in (*source.inputs, *source.outputs))
    source = Drawing(source) if source.is_random else source
    return SmallFloats(source) if has_small else source

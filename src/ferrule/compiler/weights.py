"""Packed weights, held once however many kernels and variants read them."""

import hashlib
from collections.abc import Iterable

import numpy as np

from ferrule.codegen.memory import CACHE_LINE
from ferrule.graph import Array, ceil_div
from ferrule.runtime import Segment, aligned_empty


class WeightStore:
    def __init__(self, segments: dict[str, Segment] | None = None) -> None:
        self.segments = segments or {}
        self.fresh: set[str] = set()  # the segments that were packed here

    def add(self, arrays: Iterable[Array]) -> list[tuple[str, int]]:
        """Each array's segment and offset. Those not seen before make up a new segment."""
        flats = [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays]
        digests = [hashlib.sha256(flat.data).hexdigest()[:32] for flat in flats]
        places = self._places()
        new = {d: flat for d, flat in zip(digests, flats, strict=True) if d not in places}
        if new:
            name = hashlib.sha256("".join(new).encode()).hexdigest()[:32]
            self.segments[name] = _segment(new)
            self.fresh.add(name)
            places = self._places()
        return [places[digest] for digest in digests]

    def _places(self) -> dict[str, tuple[str, int]]:
        segments = self.segments.items()
        return {d: (name, offset) for name, s in segments for d, offset in s.offsets.items()}


def _segment(flats: dict[str, Array]) -> Segment:
    # A kernel may read a little past a constant, to finish a word.
    lengths = [ceil_div(flat.size + 4, CACHE_LINE) * CACHE_LINE for flat in flats.values()]
    data, offsets, start = aligned_empty(sum(lengths)), {}, 0
    for (digest, flat), length in zip(flats.items(), lengths, strict=True):
        data[start : start + flat.size], data[start + flat.size : start + length] = flat, 0
        offsets[digest], start = start, start + length
    return Segment(offsets, data)

"""Packed weights, held once however many kernels and variants read them."""

from collections.abc import Iterable
from itertools import count

import google_crc32c
import numpy as np

from ferrule.codegen.memory import CACHE_LINE
from ferrule.compiler.cache import digest
from ferrule.graph import Array, ceil_div
from ferrule.runtime import Segment, aligned_empty


class WeightStore:
    def __init__(self, segments: dict[str, Segment] | None = None) -> None:
        self.segments = segments or {}
        self.fresh: set[str] = set()  # the segments that were packed here

    def add(self, arrays: Iterable[Array]) -> list[tuple[str, int]]:
        """Each array's segment and offset. Those not seen before make up a new segment."""
        flats = [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays]
        places, new, keys = self._places(), dict[str, Array](), list[str]()

        def is_free_or_equal(key: str, flat: Array) -> bool:
            if key in places:
                name, offset = places[key]
                return _are_equal(self.segments[name].data[offset : offset + flat.size], flat)
            return new.setdefault(key, flat) is flat or _are_equal(new[key], flat)

        for flat in flats:  # a checksum is far quicker than a hash, but equal ones prove nothing
            checksum = f"{flat.size:x}.{google_crc32c.value(flat):x}"
            candidates = (f"{checksum}.{i}" for i in count())
            keys.append(next(key for key in candidates if is_free_or_equal(key, flat)))
        if new:
            self.segments[name := digest(*new)] = _segment(new)
            self.fresh.add(name)
            places = self._places()
        return [places[key] for key in keys]

    def _places(self) -> dict[str, tuple[str, int]]:
        segments = self.segments.items()
        return {d: (name, offset) for name, s in segments for d, offset in s.offsets.items()}


def _are_equal(a: Array, b: Array) -> bool:
    whole = a.size // 8 * 8
    pairs = (a[:whole].view(np.uint64), b[:whole].view(np.uint64)), (a[whole:], b[whole:])
    return all(np.array_equal(*pair) for pair in pairs)


def _segment(flats: dict[str, Array]) -> Segment:
    # A kernel may read a little past a constant, to finish a word.
    lengths = [ceil_div(flat.size + 4, CACHE_LINE) * CACHE_LINE for flat in flats.values()]
    data, offsets, start = aligned_empty(sum(lengths)), {}, 0
    for (key, flat), length in zip(flats.items(), lengths, strict=True):
        data[start : start + flat.size], data[start + flat.size : start + length] = flat, 0
        offsets[key], start = start, start + length
    return Segment(offsets, data)

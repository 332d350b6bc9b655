"""Packed weights, held once however many kernels and variants read them."""

from dataclasses import dataclass, field
from itertools import count

import google_crc32c
import numpy as np

from ferrule.codegen.memory import CACHE_LINE
from ferrule.compiler.cache import digest
from ferrule.graph import Array, ceil_div
from ferrule.runtime import Segment, aligned_empty

FEWEST_BYTES = 1 << 16  # in a block that is being filled


@dataclass(eq=False)
class Block:
    """A segment, which gets its name once it is full."""

    data: Array
    offsets: dict[str, int] = field(default_factory=dict)
    used: int = 0
    name: str = ""


Place = tuple[Block, int]


class WeightStore:
    def __init__(self, segments: dict[str, Segment] | None = None) -> None:
        self.segments = segments or {}
        self.fresh: set[str] = set()  # the segments that the latest program packed
        self._places: dict[str, Place] = {}
        self._filling: list[Block] = []
        self._expected = 0

    def open(self, expected: int) -> None:
        """Start on the weights of one program, which may have about this many bytes."""
        blocks = [Block(s.data, s.offsets, name=name) for name, s in self.segments.items()]
        self._places = {key: (block, at) for block in blocks for key, at in block.offsets.items()}
        self._expected, self.fresh = expected, set()

    def add(self, array: Array) -> Place:
        """Each is copied at once, so that the memory that it was packed in serves the next."""
        flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        checksum = f"{flat.size:x}.{google_crc32c.value(flat):x}"
        keys = (f"{checksum}.{i}" for i in count())  # it is quicker than a hash, but proves nothing
        key = next(key for key in keys if key not in self._places or self._holds(key, flat))
        if key not in self._places:
            self._places[key] = self._append(key, flat)
        return self._places[key]

    def close(self) -> None:
        for block in self._filling:
            data = block.data[: block.used]
            if block.used < len(block.data) // 2:
                (data := aligned_empty(block.used))[:] = block.data[: block.used]
            block.name = digest(*block.offsets)
            self.segments[block.name] = Segment(block.offsets, data)
            self.fresh.add(block.name)
        self._filling, self._places = [], {}

    def _holds(self, key: str, flat: Array) -> bool:
        block, at = self._places[key]
        held, whole = block.data[at : at + flat.size], flat.size // 8 * 8
        are_words_equal = np.array_equal(held[:whole].view("u8"), flat[:whole].view("u8"))
        return are_words_equal and np.array_equal(held[whole:], flat[whole:])

    def _append(self, key: str, flat: Array) -> Place:
        length = ceil_div(flat.size + 4, CACHE_LINE) * CACHE_LINE  # a kernel may finish a word
        if not (block := next((b for b in self._filling if b.used + length <= len(b.data)), None)):
            share = 4 if self._filling else 1  # packing can make weights larger
            size = max(length, self._expected // share + FEWEST_BYTES)
            self._filling.append(block := Block(aligned_empty(size)))
        start, block.used = block.used, block.used + length
        block.data[start : start + flat.size], block.data[start + flat.size : block.used] = flat, 0
        block.offsets[key] = start
        return block, start

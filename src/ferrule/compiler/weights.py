"""Packed weights, held once however many kernels and variants read them."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ferrule.codegen.memory import CACHE_LINE
from ferrule.compiler.cache import digest
from ferrule.graph import Array, Constant, ceil_div
from ferrule.runtime import Segment, aligned_empty

FEWEST_BYTES = 1 << 16  # in a segment that is being filled


@dataclass(eq=False)
class Draft:
    """A segment of packed weights while it is being filled. It is named once it is full."""

    data: Array
    extents: dict[str, tuple[int, int]] = field(default_factory=dict)
    used: int = 0
    name: str = ""


class Place(NamedTuple):
    segment: Draft
    offset: int
    size: int


class WeightStore:
    def __init__(self, segments: dict[str, Segment] | None = None) -> None:
        self.segments = segments or {}
        self.fresh: set[str] = set()  # the segments that the latest program packed
        self._places: dict[str, Place] = {}  # by origin
        self._filling: list[Draft] = []
        self._expected = 0

    def open(self, expected: int) -> None:
        """Start on the weights of one program, which may have about this many bytes."""
        drafts = [Draft(s.data, s.extents, name=name) for name, s in self.segments.items()]
        self._places = {key: Place(d, *at) for d in drafts for key, at in d.extents.items()}
        self._expected, self.fresh = expected, set()

    def add(self, constant: Constant) -> Place:
        """Where a constant is stored. It is read, and so packed, only if the store lacks it."""
        if constant.origin not in self._places:
            self._places[constant.origin] = self._append(constant.origin, constant.read())
        return self._places[constant.origin]

    def close(self) -> None:
        for draft in self._filling:
            data = draft.data[: draft.used]
            if draft.used < len(draft.data) // 2:
                (data := aligned_empty(draft.used))[:] = draft.data[: draft.used]
            draft.name = digest(*draft.extents)
            self.segments[draft.name] = Segment(draft.extents, data)
            self.fresh.add(draft.name)
        self._filling, self._places = [], {}

    def mark_private(self) -> None:
        """Keep the latest program's segments out of the cache: they may hold a request's data."""
        self.segments |= {
            name: replace(self.segments[name], is_private=True) for name in self.fresh
        }

    def drop_private(self) -> None:
        """Forget private segments. A cached program that used one would store all of it."""
        self.segments = {name: s for name, s in self.segments.items() if not s.is_private}

    def _append(self, origin: str, array: Array) -> Place:
        # Kernels may overread by up to 4 bytes.
        length = ceil_div(array.nbytes + 4, CACHE_LINE) * CACHE_LINE
        if not (draft := next((d for d in self._filling if d.used + length <= len(d.data)), None)):
            share = 4 if self._filling else 1  # packing can make weights larger
            size = max(length, self._expected // share + FEWEST_BYTES)
            self._filling.append(draft := Draft(aligned_empty(size)))
        start, draft.used = draft.used, draft.used + length
        draft.data[start : start + array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
        draft.data[start + array.nbytes : draft.used] = 0
        draft.extents[origin] = start, array.nbytes
        return Place(draft, start, array.nbytes)

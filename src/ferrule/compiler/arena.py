"""Placing intermediate tensors in one block of memory, by their lifetimes.

The plan is made with typical sizes, but what it records is only which buffers lie below
which. Offsets follow from that for any sizes, so the program works them out when it is called.
"""

from collections.abc import Callable, Sequence

from ferrule.codegen import Index, maximum
from ferrule.codegen.memory import CACHE_LINE
from ferrule.compiler.steps import Step, flatten, views_of
from ferrule.compiler.views import Buffer
from ferrule.graph import Dim, ceil_div, typical


def lay_out(
    steps: Sequence[Step], size: Callable[[Dim], Index], is_wanted: Callable[[Buffer], bool]
) -> tuple[dict[Buffer, Index], Index]:
    """Each wanted buffer's offset, and the bytes that they take together."""
    lives = {buffer: life for buffer, life in _lifetimes(steps).items() if is_wanted(buffer)}
    offsets: dict[Buffer, Index] = {}
    ends: dict[Buffer, Index] = {}
    total: Index = 0
    for buffer, below in _stack(_conflicts(lives)).items():
        offsets[buffer] = 0
        for other in below:
            offsets[buffer] = maximum(offsets[buffer], ends[other])
        ends[buffer] = offsets[buffer] + size(_padded(buffer))
        total = maximum(total, ends[buffer])
    return offsets, total


def _padded(buffer: Buffer) -> Dim:
    padded: Dim = ceil_div(buffer.bytes, CACHE_LINE) * CACHE_LINE
    return padded


def _buffers(step: Step) -> list[Buffer]:
    buffers = (view.buffer for inner in flatten([step]) for view in views_of(inner))
    return [buffer for buffer in buffers if buffer.in_arena]


def _lifetimes(steps: Sequence[Step]) -> dict[Buffer, tuple[int, int]]:
    """Each buffer's first and last step, in order of the first. A loop or branch is one step."""
    lives: dict[Buffer, tuple[int, int]] = {}
    for time, step in enumerate(steps):
        for buffer in _buffers(step):
            lives[buffer] = lives.get(buffer, (time, time))[0], time
    return lives


def _conflicts(lives: dict[Buffer, tuple[int, int]]) -> dict[Buffer, list[Buffer]]:
    conflicts: dict[Buffer, list[Buffer]] = {}
    alive: list[Buffer] = []
    for buffer, (first, _) in lives.items():
        alive = [other for other in alive if lives[other][1] >= first]
        conflicts[buffer] = list(alive)
        for other in alive:
            conflicts[other].append(buffer)
        alive.append(buffer)
    return conflicts


def _stack(conflicts: dict[Buffer, list[Buffer]]) -> dict[Buffer, list[Buffer]]:
    """Place buffers greedily by size. Returns those below each one, in order of offset."""
    sizes = {buffer: max(typical(_padded(buffer)), 1) for buffer in conflicts}
    starts: dict[Buffer, int] = {}
    for buffer in sorted(conflicts, key=lambda buffer: -sizes[buffer]):
        start = 0
        for other in sorted((b for b in conflicts[buffer] if b in starts), key=starts.__getitem__):
            if start + sizes[buffer] > starts[other]:
                start = max(start, starts[other] + sizes[other])
        starts[buffer] = start
    ordered = sorted(starts, key=starts.__getitem__)
    return {b: [other for other in conflicts[b] if starts[other] < starts[b]] for b in ordered}

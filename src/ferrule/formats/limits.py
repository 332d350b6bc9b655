"""Limits on what a few bytes of a model may ask for. Each is checked before the work is done."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from ferrule.errors import expect
from ferrule.graph import Dim, DType
from ferrule.graph.values import MOST_AXES, MOST_ELEMENTS

MAX_NODES = 1_000_000  # once functions are expanded
MAX_EXPANDED_BYTES = 1 << 31  # of a tensor that its file does not hold in full
MAX_PARTS = 1 << 14  # that one node takes a tensor or a list apart into: each is a graph value
MAX_BODIES = 10_000  # copies of loop bodies, for one loop and all those inside it

_bodies: ContextVar[Iterator[int] | None] = ContextVar("bodies", default=None)


def expect_nodes(count: int) -> None:
    expect(count <= MAX_NODES, f"the model has more than {MAX_NODES} nodes")


def expect_shape(shape: Sequence[int]) -> None:
    """NumPy cannot make even an empty array whose other sizes overflow."""
    expect(len(shape) <= MOST_AXES, f"it has {len(shape)} axes, and the limit is {MOST_AXES}")
    expect(min(shape, default=0) >= 0, f"its shape is {list(shape)}")
    fits = math.prod(max(size, 1) for size in shape) <= MOST_ELEMENTS
    expect(fits, f"its shape, {list(shape)}, is past the limit of {MOST_ELEMENTS} elements")


def expect_expandable(shape: Sequence[int], dtype: DType) -> None:
    fits = math.prod(shape) * dtype.itemsize <= MAX_EXPANDED_BYTES
    expect(fits, f"{dtype}{list(shape)} expands past the limit of {MAX_EXPANDED_BYTES} bytes")


def part_count(count: Dim) -> int:
    expect(count <= MAX_PARTS, f"it makes {count} separate tensors, and the limit is {MAX_PARTS}")
    return int(count)


@contextmanager
def loop_nest() -> Iterator[None]:
    """Wraps the import of a loop. Each level imports its body several times, and these multiply."""
    token = _bodies.set(_bodies.get() or itertools.count())
    try:
        yield
    finally:
        _bodies.reset(token)


def count_body() -> None:
    bodies = _bodies.get()
    assert bodies is not None
    expect(next(bodies) < MAX_BODIES, f"nested loops need over {MAX_BODIES} copies of their bodies")

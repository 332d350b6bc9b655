"""Blocked summation: in one float32 accumulator, a long sum would round its late terms away."""

from collections.abc import Iterator, Sequence

import numpy as np

from ferrule.codegen import Index, Span, Variable, select
from ferrule.kernels.kernel import Kernel

MOST_TERMS = 2048  # in one block


def needs_blocks(accumulator: Variable, terms: Index) -> bool:
    is_short = isinstance(terms, int) and terms <= MOST_TERMS
    return accumulator.dtype == np.float32 and not is_short


def blocks(k: Kernel, accumulators: Sequence[Variable], count: Index) -> Iterator[Index]:
    """A loop over `count` blocks of terms, each of which the caller adds to the accumulators.

    Every block starts from zero, and the blocks' sums are added up in float64, in memory.
    """
    lanes, wide = k.target.lanes, np.float32 if k.target.is_microcontroller else np.float64
    recent, earlier = (k.stack(dtype, len(accumulators) * lanes) for dtype in (np.float32, wide))
    for block in k.loop(count):
        yield block
        with k.when(count > 1):
            for i, accumulator in enumerate(accumulators):
                recent[i * lanes] = accumulator.value
            for at in k.range(0, len(accumulators) * lanes, lanes):
                before = select(k.index(block) > 0, (earlier + at).load(Span(lanes)), 0)
                earlier[at] = total = before + (recent + at).load(Span(lanes)).to(wide)
                recent[at] = select(k.index(block) + 1 < count, 0, total.to(np.float32))
            for i, accumulator in enumerate(accumulators):
                accumulator.value = (recent + i * lanes).load(Span(accumulator.lanes))

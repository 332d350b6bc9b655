"""Adding tokens to a KV cache, which is [batch, heads, tokens, width]."""

from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from ferrule.graph import Array, Dim, Fusion, Halves, Op, Type, Value, same
from ferrule.ops.checks import common_dtype, expect, replace_dim
from ferrule.ops.elementwise import check, minimum, where
from ferrule.ops.movement import concat, full, gather_at, positions
from ferrule.ops.views import unsqueeze

TOO_LONG = "a row is longer than its cache"

# Set by a caller that keeps all of a text, even where a file asks to keep only a window of it.
caches_are_whole = ContextVar("caches_are_whole", default=False)


@dataclass(frozen=True)
class Splice(Op):
    """For each row of the batch: the cache up to its start, the new tokens, and then zeros."""

    length: Dim
    halves, can_fail = Halves.MOVES, True

    def infer(self, past: Value, new: Value, starts: Value) -> Type:
        fits = past.rank == 4 and replace_dim(past.shape, 2, 0) == replace_dim(new.shape, 2, 0)
        expect(fits, f"a cache of {list(past.shape)} for tokens of {list(new.shape)}")
        expect(starts.shape == new.shape[:1], f"{starts.size} lengths for {new.shape[0]} rows")
        return Type(common_dtype("a cache", [past, new]), replace_dim(new.shape, 2, self.length))

    def evaluate(self, past: Array, new: Array, starts: Array) -> Array:
        result = np.zeros((*new.shape[:2], int(self.length), new.shape[3]), new.dtype)
        expect(not result.size or ((starts >= 0) & (starts <= past.shape[2])).all(), TOO_LONG)
        for row, start in enumerate(starts if result.size else ()):
            joined = np.concatenate([past[row, :, :start], new[row]], 1)[:, : int(self.length)]
            result[row, :, : joined.shape[1]] = joined
        return result

    def simplify(self, past: Value, new: Value, starts: Value) -> Value | None:
        known = starts.data if starts.sizes is None else starts.sizes
        if known is None or not all(same(start, past.shape[2]) for start in known.tolist()):
            return None
        return concat([past, new], 2) if same(self.length, past.shape[2] + new.shape[2]) else None

    def expand(self, past: Value, new: Value, starts: Value) -> Value:
        (batch, heads, tokens, width), held = new.shape, past.shape[2]
        starts = unsqueeze(check(starts, (starts >= 0) & (starts <= held), TOO_LONG), [1, 2])
        rows, head, place = positions((batch, heads, self.length))
        source = where(place < starts, place, held + minimum(place - starts, tokens))
        stock = concat([past, new, full([batch, heads, 1, width], 0, new.dtype)], 2)
        return gather_at(stock, [rows, head, source], negative=False)


@dataclass(frozen=True)
class Extend(Op):
    """The first `start` tokens of cache number `index` in a graph's input, and then the new ones.

    Compiled code writes the new tokens into that input, and so copies none of the others.
    """

    index: int
    start: Dim
    fusion, halves, folds = Fusion.NONE, Halves.KEEPS, False

    def infer(self, new: Value, caches: Value) -> Type:
        assert caches.is_input and same(
            replace_dim(caches.shape[1:], 2, 0), replace_dim(new.shape, 2, 0)
        )
        expect(self.start + new.shape[2] <= caches.shape[3], TOO_LONG)
        return Type(new.dtype, replace_dim(new.shape, 2, self.start + new.shape[2]))

    def evaluate(self, new: Array, caches: Array) -> Array:
        return np.concatenate([caches[self.index, :, :, : int(self.start)], new], 2)

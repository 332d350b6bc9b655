"""Sorting, and selecting the first few of a sorted row without sorting the rest.

Elements become signed integer keys that ascend in the wanted order. One sweep collects those that
pass a threshold, and only these candidates are sorted.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ferrule.codegen import SCALAR, Index, Pointer, Span, Variable, Vec, minimum, select
from ferrule.graph import Dim, Value, ceil_div, size_of
from ferrule.kernels.algorithms import kernel
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.pointwise import Epilogue
from ferrule.ops.ordering import Order, Shortlist

RUN = 32  # this many are sorted by counting, which has no branch to mispredict


class Entries(NamedTuple):
    keys: Pointer
    places: Pointer  # where each lies in its row

    def put(self, i: Index, key: Vec, place: Vec) -> None:
        self.keys[i], self.places[i] = key, place

    def unless(self, condition: Vec, other: "Entries") -> "Entries":
        return Entries(*(a.unless(condition, b) for a, b in zip(self, other, strict=True)))


class Sorter:
    def __init__(self, k: Kernel, out: Epilogue, x: Value, descending: bool) -> None:
        groups = range(x.rank - 1), [x.rank - 1]
        out.group(*groups)
        self.k, self.out, self.x, self.descending = k, out, k.tensor(x).grouped(*groups), descending
        self.size, self.count = k.dim(x.shape[-1]), k.dim(out.shape[-1])
        self.dtype = np.dtype(np.int64 if x.dtype.itemsize == 8 else np.int32)
        self.lanes, self.limits = k.lanes(self.dtype), np.iinfo(self.dtype.name)
        room = x.shape[-1] + self.lanes
        self.found, self.spare = (
            Entries(k.scratch(self.dtype, room), k.scratch(np.int64, room)) for _ in range(2)
        )

    def rows(self) -> Iterator[Index]:
        rows: Dim = size_of(self.x.shape[:-1])
        for (row,) in self.k.tasks(rows, work=rows * (self.x.shape[-1] + 32 * self.out.shape[-1])):
            yield row

    def key(self, x: Vec) -> Vec:
        if x.is_float:
            bits = (x + 0.0).view(self.dtype)  # the sum turns -0 into 0
            magnitude = bits >> x.bits - 1 & self.limits.max  # negative floats run backwards
            key: Vec = select(x.is_nan(), self.limits.max, bits ^ magnitude)
        elif x.dtype.kind == "u" and x.dtype.itemsize == self.dtype.itemsize:
            key = x.view(self.dtype) ^ self.limits.min
        else:
            key = x.to(self.dtype)
        return ~key if self.descending else key

    def threshold(self, row: Index) -> Vec:
        """A key that at least `count` of the row do not exceed, and usually few more.

        The row is dealt into twice that many groups. This is the median of the groups' least keys.
        """
        k, whole, least = self.k, Span(self.lanes), self.spare.keys
        groups = ceil_div(2 * self.count, RUN) * RUN
        found = Variable(k.constant(self.limits.max, self.dtype))
        with k.when(2 * groups <= self.size):
            for i in k.range(0, groups, self.lanes):
                (least + i).store(found.value, whole)
            for deal in k.loop(k.index(self.size) // groups):
                for i in k.range(0, groups, self.lanes):
                    key = self.key(self.x.load((row, deal * groups + i), whole))
                    least[i] = minimum((least + i).load(whole), key)
            found.value, top = self.limits.min, k.index(self.limits.bits - 1)
            for bit in k.loop(self.limits.bits):  # a binary search, from the highest bit down
                trial = found.value + (found.value.like(1) << (top - bit).to(self.dtype))
                below = self._tally(least, groups, lambda keys, _, trial=trial: keys < trial)
                found.value = select(below < self.count, trial, found.value)
        return found.value

    def _tally(self, keys: Pointer, count: Index, test: Callable[..., Vec]) -> Vec:
        """How many pass, of whole vectors that cover `count` keys. The test also gets places."""
        k = self.k
        total = Variable(k.constant(0, self.dtype, self.lanes))
        for i in k.range(0, count, self.lanes):
            places = k.iota(self.lanes, self.dtype) + k.index(i).to(self.dtype)
            total.value += test((keys + i).load(Span(self.lanes)), places).to(self.dtype)
        return total.value.fold(Vec.__add__).to(np.int64)

    def collect(self, row: Index, test: Callable[[Vec, Vec], Vec]) -> Vec:
        """Gather the candidates, and count them. The test gets elements and the count so far."""
        k, total = self.k, Variable(self.k.index(0))
        for start, span in k.vectors(self.size, self.lanes):
            x = self.x.load((row, start), span)
            passes = span.blend(test(x, total.value), False)
            with k.when(passes.any()):
                for lane in range(span.reach):
                    self.found.put(total.value, self.key(x)[lane], k.index(start + lane))
                    total.value += passes[lane].to(np.int64)
        return total.value

    def sort(self, total: Vec) -> Pointer:
        """A stable merge sort of the candidates. Each merge stops after `count` results."""
        k = self.k
        self._sort_runs(total)
        width, is_back = Variable(k.index(RUN)), Variable(k.constant(False, bool))
        with k.when(total > RUN), k.repeat() as again:
            runs = self.spare.unless(is_back.value, self.found)
            merged = self.found.unless(is_back.value, self.spare)
            for pair in k.loop(ceil_div(total, 2 * width.value)):
                first = 2 * width.value * pair
                middle, end = (minimum(first + n * width.value, total) for n in (1, 2))
                self._merge(runs, merged, first, middle, end)
            width.value, is_back.value = 2 * width.value, ~is_back.value
            again.value = width.value < total
        return self.spare.unless(is_back.value, self.found).places

    def _sort_runs(self, total: Vec) -> None:
        """An entry's place in its run is the number of entries that go before it."""
        k, (keys, places) = self.k, self.found
        (keys + total).store(k.constant(self.limits.max, self.dtype), Span(self.lanes))
        for i in map(k.index, k.loop(total)):
            first, own = i // RUN * RUN, (i % RUN).to(self.dtype)

            def goes_before(others: Vec, at: Vec, key: Vec = keys[i], own: Vec = own) -> Vec:
                return (others < key) | (others.equals(key) & (at < own))

            rank = self._tally(keys + first, minimum(total - first, RUN), goes_before)
            self.spare.put(first + rank, keys[i], places[i])

    def _merge(self, runs: Entries, merged: Entries, first: Vec, middle: Vec, end: Vec) -> None:
        left, right = Variable(first), Variable(middle)
        for place in self.k.range(first, minimum(first + self.count, end)):
            a, b = left.value, right.value
            is_right = (a >= middle) | ((b < end) & (runs.keys[b] < runs.keys[a]))
            taken = a ^ (a ^ b) & -is_right.to(np.int64)  # a select might become a branch
            merged.put(place, runs.keys[taken], runs.places[taken])
            left.value, right.value = a + (~is_right).to(np.int64), b + is_right.to(np.int64)


@kernel(Order)
def emit_order(k: Kernel, out: Epilogue, op: Order, x: Value) -> None:
    sorter = Sorter(k, out, x, op.descending)
    for row in sorter.rows():
        limit = sorter.threshold(row)

        def passes(x: Vec, found: Vec, limit: Vec = limit) -> Vec:
            """Once there are enough candidates, a tie with the threshold comes too late."""
            return (sorter.key(x) < limit) | (sorter.key(x).equals(limit) & (found < sorter.count))

        places = sorter.sort(sorter.collect(row, passes))
        for i in k.loop(sorter.count):
            out.store((row, i), SCALAR, places[i])


@kernel(Shortlist)
def emit_shortlist(k: Kernel, out: Epilogue, op: Shortlist, x: Value, least: Value) -> None:
    sorter, limit = Sorter(k, out, x, descending=True), k.tensor(least).pointer[0]
    for row in sorter.rows():
        total = sorter.collect(row, lambda x, _: x > limit)
        places = sorter.sort(total)
        for i, span in k.vectors(sorter.count, lanes := k.lanes(places.dtype)):
            is_found = k.iota(lanes) + i < total
            out.store((row, i), span, select(is_found, (places + i).load(span), 0))

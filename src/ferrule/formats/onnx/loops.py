"""Loop: a scan where its count is known, else a `while` whose states may grow, else unrolled."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.limits import count_body, loop_nest
from ferrule.formats.onnx.arguments import dim_of, scalar
from ferrule.formats.onnx.control import tensors
from ferrule.formats.onnx.items import Item, Items, Nothing, ReadsEarlier, flatten, unflatten
from ferrule.formats.onnx.registry import Subgraph, as_value, importer
from ferrule.graph import Dim, Value, constant, placeholder, same
from ferrule.ops.draws import at_turn
from ferrule.ops.flow import MOST_UNROLLED, TOO_MANY_ITERATIONS, Attempt, native_loop
from ferrule.ops.growing import Blank, are_alike, extended, is_inner
from ferrule.ops.halves import widened
from ferrule.ops.known import conditionally, counts, loop_continues


@importer("Loop")
@loop_nest()
def loop(
    trips: Value | None, condition: Value | None, *firsts: Item, body: Subgraph, outputs: int
) -> Sequence[Item]:
    ops.expect(trips is not None or condition is not None, "it has no trip count and no condition")
    whole = Loop(body, trips, condition, firsts, max(outputs - len(firsts), 0))
    scan = Scan(whole, [ReadsEarlier() for _ in firsts])
    has_sequences = any(isinstance(x, Items) for x in firsts)
    is_counted = None  # unless it can be a scan
    if whole.stacks or has_sequences:
        with Attempt():
            is_counted = scan.probe()
    if is_counted and trips is not None:
        with Attempt():
            return scan.run(counts(ops.maximum(scalar(trips), 0))[0])
    with Attempt():
        return whole.repeated(whole.stacks)[1:]
    if is_counted is False and not has_sequences:
        with Attempt():  # where no state may grow, as in `convert`, it runs once just to count
            return scan.run(dim_of(as_value(whole.repeated(0)[0])))
    return whole.unrolled()


@dataclass(frozen=True)
class Loop:
    body: Subgraph
    trips: Value | None
    condition: Value | None
    firsts: Sequence[Item]
    stacks: int  # its scan outputs

    @property
    def true(self) -> Value:
        return ops.full(() if self.condition is None else self.condition.shape, True, bool)

    @property
    def going(self) -> Value:
        return constant(True) if self.condition is None else scalar(self.condition)

    def test(self, turns: Value, going: Value) -> Value:
        return going if self.trips is None else going & (turns < ops.cast(scalar(self.trips), "i8"))

    def turn(self, turns: Value, states: Sequence[Item]) -> tuple[Value, list[Item], list[Value]]:
        """Whether to go on, the next states, and an entry for each stack."""
        count_body()
        with at_turn(turns):
            going, *results = self.body(turns, self.true, *states)
        count = len(states)
        ops.expect(len(results) >= count, "its body gives too few states")
        ops.expect(len(results) >= count + self.stacks, "its body gives too few scan outputs")
        going = constant(True) if self.condition is None else scalar(as_value(going))
        return going, results[:count], tensors(results[count : count + self.stacks])

    def repeated(self, stacks: int) -> list[Item]:
        """The count of turns, the last states and this many stacks, which are states that grow."""
        firsts, end, dtypes = self.firsts, 2 + len(self.firsts), list[np.dtype]()

        def turn(states: list[Value]) -> list[Value]:
            going, following, entries = self.turn(states[0], unflatten(states[2:end], firsts))
            dtypes[:] = (x.dtype for x in entries)
            rows = (ops.unsqueeze(widened(x), 0) for x in entries)
            grown = map(extended, states[end:], rows)
            return [states[0] + 1, going, *flatten(following, firsts), *grown]

        states = [constant(0, np.int64), self.going, *flatten(firsts, firsts)]
        states += [Blank() for _ in range(stacks)]
        lasts = native_loop(lambda states: self.test(*states[:2]), turn, states)
        return [lasts[0], *unflatten(lasts[2:end], firsts), *map(ops.as_type, lasts[end:], dtypes)]

    def unrolled(self) -> list[Item]:
        """A copy of the body for each turn that this call takes."""
        going, states, rows = self.going, _rounded(self.firsts), list[list[Value]]()
        while loop_continues(self.test(turns := constant(len(rows), np.int64), going)):
            ops.expect(len(rows) < MOST_UNROLLED, TOO_MANY_ITERATIONS)
            going, following, entries = self.turn(turns, states)
            states = _rounded(following)
            rows.append(entries)
        if rows or not self.stacks:
            return [*states, *(ops.stack(column, 0) for column in zip(*rows, strict=True))]
        empty: list[Value] = []
        with suppress(FerruleError):  # a body that never runs need not be valid
            empty = [ops.full((0, *x.shape), 0, x.dtype) for x in self.turn(turns, states)[2]]
        return [*states, *empty]


def _rounded(states: Sequence[Item]) -> list[Item]:
    return [ops.rounded(x) if isinstance(x, Value) else x for x in states]


@dataclass(frozen=True)
class Scan:
    """A loop whose tensors keep their shapes, and which only appends to its sequences."""

    loop: Loop
    earlier: list[ReadsEarlier]  # for each state

    @property
    def firsts(self) -> list[Value]:
        return [x for x in self.loop.firsts if isinstance(x, Value)]

    def probe(self) -> bool:
        """Whether the loop takes all of its trips. It fails if the loop is no scan."""
        states = [placeholder(*x.type) for x in self.firsts]
        with conditionally(dict(zip(states, self.firsts, strict=True))):
            going, *_ = self._turn(placeholder(np.int64, ()), states)
        return bool(ops.scalar_of(going) and ops.scalar_of(self.loop.going))

    def run(self, count: Dim) -> list[Item]:
        places: list[int] = []  # of the sequences that get something

        def step(states: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
            _, following, added, stacked = self._turn(entries[0], states)
            places[:] = added
            return following, [*added.values(), *stacked]

        lasts, stacks = ops.scan(step, self.firsts, [ops.iota(count)])
        supply = iter(lasts)
        results = [next(supply) if isinstance(x, Value) else x for x in self.loop.firsts]
        for i, x in zip(places, stacks, strict=False):
            first = results[i]
            assert isinstance(first, Items)
            results[i] = first.extended(ops.reshape(x, [count * x.shape[1], *x.shape[2:]]))
        return [*results, *stacks[len(places) :]]

    def _turn(
        self, turns: Value, states: list[Value]
    ) -> tuple[Value, list[Value], dict[int, Value], list[Value]]:
        """As `Loop.turn`. Between the states and the entries come the sequences' new rows."""
        firsts, supply = self.loop.firsts, iter(states)
        ops.expect(not any(isinstance(x, Nothing) for x in firsts), "a state is an empty optional")
        pairs = zip(firsts, self.earlier, strict=True)
        before = [next(supply) if isinstance(x, Value) else Items((), mark) for x, mark in pairs]
        try:
            going, after, entries = self.loop.turn(turns, before)
        except ReadsEarlier as reading:
            if reading not in self.earlier:
                raise  # to the loop around this one
            raise FerruleError("it reads a sequence that it carries") from None
        ops.expect(all(map(_is_steady, before, after)), "a state changes its shape")
        tails = {i: Items(x.contents).rows for i, x in enumerate(after) if isinstance(x, Items)}
        added = {i: rows for i, rows in tails.items() if not same(rows.shape[0], 0)}
        ops.expect(not any(is_inner(x.shape[0]) for x in added.values()), "its appends vary")
        return going, [x for x in after if isinstance(x, Value)], added, entries


def _is_steady(before: Item, after: Item) -> bool:
    if isinstance(before, Items):
        return isinstance(after, Items) and after.earlier is before.earlier
    if isinstance(after, Items):
        return False
    return after.dtype == before.dtype and are_alike(before.shape, after.shape)

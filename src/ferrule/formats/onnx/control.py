"""Branches and loops. They are native where shapes allow, and otherwise follow the path taken."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.limits import count_body, loop_nest
from ferrule.formats.onnx.arguments import dim_of, scalar
from ferrule.formats.onnx.registry import Ints, Item, Items, Subgraph, as_value, importer
from ferrule.graph import Dim, Value, constant, placeholder
from ferrule.ops.flow import MOST_UNROLLED, TOO_MANY_TURNS
from ferrule.ops.known import NeedsValues, conditionally


def tensors(items: Sequence[Item]) -> list[Value]:
    return list(map(as_value, items))


@importer("If")
def branch(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Item]:
    if (known := ops.scalar_of(condition)) is not None:
        return then_branch() if known else else_branch()
    return ops.cond(condition, lambda: tensors(then_branch()), lambda: tensors(else_branch()))


@importer("Scan")
def scan_of_batches(
    lengths: Value | None,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints = (),
) -> list[Value]:
    ops.expect(lengths is None, "sequence lengths are not supported")

    def step(_: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        return [], scan(
            *entries, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )

    return ops.scan(step, [], inputs)[1]


@importer("Scan", since=9)
def scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Value]:
    count = len(inputs) - num_scan_inputs
    ops.expect(0 <= count < len(inputs), f"it scans {num_scan_inputs} of {len(inputs)} inputs")

    def step(states: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        results = tensors(body(*states, *entries))
        ops.expect(len(results) >= count, "its body gives too few states")
        return results[:count], results[count:]

    sequences = [
        ops.slice_axis(ops.move_axis(x, axis, 0), 0, None, None, order)
        for x, axis, order in _arranged(inputs[count:], scan_input_axes, scan_input_directions)
    ]
    lasts, stacks = ops.scan(step, inputs[:count], sequences)
    return lasts + [
        ops.move_axis(ops.slice_axis(x, 0, None, None, order), 0, axis)
        for x, axis, order in _arranged(tuple(stacks), scan_output_axes, scan_output_directions)
    ]


def _arranged(xs: tuple[Value, ...], axes: Ints, directions: Ints) -> list[tuple[Value, int, int]]:
    fits = len(axes) in (0, len(xs)) and len(directions) in (0, len(xs))
    ops.expect(fits, f"axes {axes} and directions {directions} for {len(xs)} sequences")
    orders = [-1 if reverse else 1 for reverse in directions or [0] * len(xs)]
    return list(zip(xs, axes or [0] * len(xs), orders, strict=True))


@importer("Loop")
@loop_nest()
def loop(
    trips: Value | None, condition: Value | None, *firsts: Item, body: Subgraph, outputs: int
) -> Sequence[Item]:
    ops.expect(trips is not None or condition is not None, "it has no trip count and no condition")
    whole = Loop(body, trips, condition, firsts)
    if not any(isinstance(x, Items) for x in firsts):
        try:
            return whole.repeated()[2:] if outputs <= len(firsts) else whole.scanned()
        except NeedsValues:
            raise
        except FerruleError:
            pass  # if the fault lies on the path taken, it comes up again
    return whole.unrolled()


@dataclass(frozen=True)
class Loop:
    """Its states are the count of turns, whether to go on, and then the model's own."""

    body: Subgraph
    trips: Value | None
    condition: Value | None
    firsts: Sequence[Item]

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
        going, *results = self.body(turns, self.true, *states)
        ops.expect(len(results) >= len(states), "its body gives too few states")
        going = constant(True) if self.condition is None else scalar(as_value(going))
        return going, results[: len(states)], tensors(results[len(states) :])

    def repeated(self) -> list[Value]:
        """The last states, without the stacks."""

        def turn(states: list[Value]) -> list[Value]:
            going, following, _ = self.turn(states[0], states[2:])
            return [states[0] + 1, going, *tensors(following)]

        states = [constant(0, np.int64), self.going, *tensors(self.firsts)]
        return ops.while_loop(lambda states: self.test(*states[:2]), turn, states)

    def scanned(self) -> list[Value]:
        def step(states: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
            _, following, stacked = self.turn(entries[0], states)
            return tensors(following), stacked

        lasts, stacks = ops.scan(step, tensors(self.firsts), [ops.iota(self.length())])
        return lasts + stacks

    def length(self) -> Dim:
        """Stacks need their size first, so a loop that may stop early runs once just to count."""
        firsts = tensors(self.firsts)
        states = [placeholder(*x.type) for x in firsts]
        with conditionally(dict(zip(states, firsts, strict=True))):
            going, following, _ = self.turn(placeholder(np.int64, ()), states)
        steady = [x.type for x in tensors(following)] == [x.type for x in firsts]
        ops.expect(steady, "its states change shape")
        if self.trips is not None and ops.scalar_of(going) and ops.scalar_of(self.going):
            return max(dim_of(self.trips), 0)
        return ops.dims(self.repeated()[0])[0]

    def unrolled(self) -> list[Item]:
        """A copy of the body for each turn that this call takes."""
        going, states, rows = self.going, list(self.firsts), list[list[Value]]()
        while ops.contents(self.test(turns := constant(len(rows), np.int64), going)):
            ops.expect(len(rows) < MOST_UNROLLED, TOO_MANY_TURNS)
            going, states, entries = self.turn(turns, states)
            rows.append(entries)
        if rows:
            return [*states, *(ops.stack(column, 0) for column in zip(*rows, strict=True))]
        empty: list[Value] = []
        with suppress(FerruleError):  # a body that never runs need not be valid
            empty = [ops.full((0, *x.shape), 0, x.dtype) for x in self.turn(turns, states)[2]]
        return [*states, *empty]

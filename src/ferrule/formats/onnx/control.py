"""Branches that are decided while the graph is built, and loops whose length is known then."""

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.onnx.arguments import dim_of, scalar
from ferrule.formats.onnx.registry import Ints, Subgraph, importer
from ferrule.graph import Value, constant


@importer("If")
def branch(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    return then_branch() if ops.contents(scalar(condition)) else else_branch()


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
        results = body(*states, *entries)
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
    orders = [-1 if reverse else 1 for reverse in directions or [0] * len(xs)]
    return list(zip(xs, axes or [0] * len(xs), orders, strict=True))


@importer("Loop")
def loop(
    trips: Value | None, condition: Value | None, *firsts: Value, body: Subgraph
) -> list[Value]:
    if trips is None:
        raise FerruleError("a loop without a trip count is not supported")
    runs = condition is None or ops.contents(scalar(condition))
    going = constant(True) if condition is None else ops.full(condition.shape, True, np.bool_)

    def step(states: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        goes_on, *results = body(entries[0], going, *states)
        ops.expect(len(results) >= len(firsts), "its body gives too few states")
        to_the_end = condition is None or ops.scalar_of(goes_on)
        ops.expect(to_the_end, "a loop that may stop before its trip count is not supported")
        return results[: len(firsts)], results[len(firsts) :]

    count = max(dim_of(trips), 0) if runs else 0
    lasts, stacks = ops.scan(step, firsts, [ops.iota(count)])
    return lasts + stacks

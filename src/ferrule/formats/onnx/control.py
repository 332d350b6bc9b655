"""Branches and scans. They are native where shapes allow, and otherwise follow the path taken."""

from collections.abc import Sequence

from ferrule import ops
from ferrule.formats.onnx.items import flatten, unflatten
from ferrule.formats.onnx.registry import Ints, Item, Subgraph, as_value, importer
from ferrule.graph import Value
from ferrule.ops.branches import native_cond
from ferrule.ops.flow import Attempt, as_flag, drawing_scan


def tensors(items: Sequence[Item]) -> list[Value]:
    return list(map(as_value, items))


@importer("If")
def branch(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Item]:
    if (known := ops.scalar_of(condition)) is not None:
        return then_branch() if known else else_branch()
    kinds: list[Item] = []

    def side(branch: Subgraph) -> list[Value]:
        results = branch()
        kinds[:] = kinds or results
        return flatten(results, kinds)

    with Attempt():
        values = native_cond(condition, lambda: side(then_branch), lambda: side(else_branch))
        return unflatten(values, kinds)
    return then_branch() if ops.contents(as_flag(condition)) else else_branch()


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

    return drawing_scan(step, [], inputs)[1]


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
    lasts, stacks = drawing_scan(step, inputs[:count], sequences)
    return lasts + [
        ops.move_axis(ops.slice_axis(x, 0, None, None, order), 0, axis)
        for x, axis, order in _arranged(tuple(stacks), scan_output_axes, scan_output_directions)
    ]


def _arranged(xs: tuple[Value, ...], axes: Ints, directions: Ints) -> list[tuple[Value, int, int]]:
    fits = len(axes) in (0, len(xs)) and len(directions) in (0, len(xs))
    ops.expect(fits, f"axes {axes} and directions {directions} for {len(xs)} sequences")
    orders = [-1 if reverse else 1 for reverse in directions or [0] * len(xs)]
    return list(zip(xs, axes or [0] * len(xs), orders, strict=True))

"""Tied weights: an embedding table that a later product also multiplies by, transposed."""

import numpy as np

from ferrule import ops
from ferrule.codegen import Target
from ferrule.graph import Graph, Node, Value, constant
from ferrule.ops.movement import OUT_OF_RANGE, Gather
from ferrule.ops.products import MatMul

FEWEST_BYTES = 1 << 20


def gather_from_panels(graph: Graph, target: Target) -> Graph:
    """table[i] -> panels[i // width, :, i % width], so that only the packed copy is kept."""
    products = (node for node in graph.nodes if isinstance(node.op, MatMul))
    rights = [w for node in products if (w := node.inputs[1].data) is not None]

    def rule(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if node.op != Gather(0) or (table := inputs[0].data) is None:
            return None
        is_large = table.dtype == np.float32 and table.ndim == 2 and table.nbytes >= FEWEST_BYTES
        if not is_large or not any(
            w.T.__array_interface__ == table.__array_interface__ for w in rights
        ):
            return None
        (count, depth), width = table.shape, target.panel_width
        padded = np.pad(table, [(0, -count % width), (0, 0)])
        panels = constant(padded.reshape(-1, width, depth).swapaxes(1, 2).reshape(-1))
        row = ops.cast(inputs[1], np.int64)
        row = ops.check(row, (row >= 0) & (row < count), OUT_OF_RANGE)
        first = row / width * (depth * width) + ops.rem(row, width)
        return ops.gather(panels, ops.unsqueeze(first, 1) + ops.iota(depth) * width, negative=False)

    return graph.rewrite(rule)

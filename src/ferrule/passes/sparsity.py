"""Sparing products their zeros: those that a ReLU leaves in an input, or pruning in the weights."""

from dataclasses import replace

import numpy as np

from ferrule import ops
from ferrule.codegen import Target
from ferrule.graph import Array, Graph, Node, Value, apply, constant, same, size_of
from ferrule.ops.elementwise import Elementwise, scalar_of
from ferrule.ops.movement import Concat, Gather, Pad
from ferrule.ops.products import Conv, MatMul
from ferrule.ops.views import ViewOp

FEWEST_COLUMNS, FEWEST_VECTORS = 48, 6  # with fewer, one row waits on its own multiply-adds
FEWEST_CHANNELS = 32
LONGEST_DEPTH = 1 << 15  # the blocks' sums are added up in float32
MOST_KEPT = 0.75  # of a pruned layer's channels
GATHER_COST = 256  # the multiply-adds that must be spared for each element that is gathered


def skip_zeros(graph: Graph, target: Target) -> Graph:
    """For floats. `integers.py` marks 8-bit products, since it chooses their type as well.

    Weights are packed differently for it. So those that a dense product may share stay dense, as do
    those that a gather may, and are held once.
    """
    products = [n for n in graph.nodes if isinstance(n.op, MatMul | Conv) and n.inputs[1].constant]
    chosen = {node for node in products if _pays(node, target)}
    if not chosen:
        return graph
    shared = {_origin(node) for node in products if node not in chosen}
    tables = [node.inputs[0] for node in graph.nodes if isinstance(node.op, Gather)]

    def mark(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if node not in chosen or not isinstance(node.op, MatMul | Conv):
            return None
        is_tied = any(same(table.shape[::-1], inputs[1].shape) for table in tables)
        if is_tied or _origin(node) in shared:
            return None
        return apply(replace(node.op, skips_zeros=True), *inputs)

    return graph.rewrite(mark)


def _origin(node: Node) -> object:
    return (weights := node.inputs[1].constant) and weights.origin


def _pays(node: Node, target: Target) -> bool:
    op, (x, weights) = node.op, node.inputs
    assert isinstance(op, MatMul | Conv) and weights.constant
    if x.dtype != np.float32 or not _is_rectified(x) or not suits_skipping(op, weights, target):
        return False
    return weights.constant.fact(_are_finite)  # 0 * inf is NaN


def suits_skipping(op: MatMul | Conv, weights: Value, target: Target) -> bool:
    """It ignores the rows, so that all variants share their weights and round alike.

    Skipping takes a load for every multiply-add, which only x86 cores keep up with.
    """
    is_one_matrix = op.groups == 1 if isinstance(op, Conv) else weights.rank == 2
    if not weights.constant or not is_one_matrix or target.architecture != "x86_64":
        return False
    channels, columns = map(int, weights.shape[-2:])
    is_wide = columns >= max(FEWEST_COLUMNS, FEWEST_VECTORS * target.lanes)
    return is_wide and channels >= FEWEST_CHANNELS and size_of(weights.shape[:-1]) <= LONGEST_DEPTH


def _is_rectified(x: Value) -> bool:
    while isinstance(x.op, ViewOp | Pad):
        x = x.operands[0]
    if isinstance(x.op, Concat):
        return all(map(_is_relu, x.operands))
    return _is_relu(x)


def _is_relu(x: Value) -> bool:
    """With or without a ceiling, such as 6."""
    inner = x.operands if x.op == Elementwise("min") else (x,)
    return any(y.op == Elementwise("max") and 0 in map(scalar_of, y.operands) for y in inner)


def _are_finite(weights: Array) -> bool:
    return bool(np.isfinite(weights).all())


def without_pruned_channels(x: Value, filters: Value) -> tuple[Value, Value]:
    """Leave out the input channels that no filter reads. For integers only, as 0 * inf is NaN."""
    assert filters.constant
    kept, channels = filters.constant.fact(_channels_read), int(filters.shape[-2])
    spared = (channels - kept.size) * int(filters.size) // channels
    if not 0 < kept.size <= MOST_KEPT * channels or spared < GATHER_COST * kept.size:
        return x, filters
    return ops.gather(x, constant(kept), -1), ops.gather(filters, constant(kept), -2)


def _channels_read(filters: Array) -> Array:
    return np.flatnonzero(filters.any(-1).reshape(-1, filters.shape[-2]).any(0))

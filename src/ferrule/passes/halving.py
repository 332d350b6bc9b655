"""Storing float32 weights in 16 bits, where that loses nothing.

Many models are trained in float16 or bfloat16 and exported as float32. A product with few rows runs
at the speed of memory, so half the bytes take half the time.
"""

import numpy as np

from ferrule import ops
from ferrule.codegen import Target
from ferrule.graph import Array, Graph, Node, Value, apply, apply_many
from ferrule.ops.movement import Gather
from ferrule.ops.products import MatMul
from ferrule.ops.views import Transpose
from ferrule.ops.weight_formats.floats import BFloat16, Float16

FEWEST_WEIGHTS = 1 << 16  # a smaller matrix tends to stay in the cache
PART = 1 << 16  # elements that are tested at once


def halve_exact_weights(graph: Graph, target: Target) -> Graph:
    """A table that a product shares is halved for its gathers too, so that it is stored once."""
    matrices = (_stored(node.inputs[1]) for node in graph.nodes if isinstance(node.op, MatMul))
    halves = {x.constant: half for x in matrices if (half := _halved(x, target)) is not None}

    def swapped(x: Value) -> Value:
        if (half := halves.get(_stored(x).constant)) is None:
            return x
        return half if _stored(x) is x else ops.transpose(half, [1, 0])

    def rewrite(node: Node, inputs: tuple[Value, ...]) -> tuple[Value, ...] | None:
        if not isinstance(node.op, MatMul | Gather):
            return None
        place = isinstance(node.op, MatMul)
        return apply_many(node.op, *(swapped(x) if i == place else x for i, x in enumerate(inputs)))

    return graph.rewrite(rewrite) if halves else graph


def _stored(x: Value) -> Value:
    return x.recipe.inputs[0] if x.constant and x.recipe and x.recipe.op == Transpose((1, 0)) else x


def _halved(x: Value, target: Target) -> Value | None:
    is_plain = x.dtype == np.float32 and x.rank == 2 and not x.recipe
    if not (x.constant and is_plain and x.size >= FEWEST_WEIGHTS) or target.is_microcontroller:
        return None
    first = x.constant.first(1024)  # which spares reading most matrices
    if _is_bfloat16(first) and x.constant.fact(_is_bfloat16):
        return apply(BFloat16(), ops.cast(ops.bitcast(x, np.uint32) >> 16, np.uint16))
    widens_quickly = target.has("f16c") or target.architecture == "aarch64"
    if widens_quickly and _is_float16(first) and x.constant.fact(_is_float16):
        return apply(Float16(), ops.cast(x, np.float16))
    return None


def _bits_in_use(x: Array) -> int:
    return int(np.bitwise_or.reduce(x.view(np.uint32), None))


def _is_bfloat16(x: Array) -> bool:
    return not _bits_in_use(x) & 0xFFFF


def _is_float16(x: Array) -> bool:
    """Ten bits of fraction, within its range, and a whole number of its least steps."""
    if _bits_in_use(x) & 0x1FFF or not -65504 <= x.min() <= x.max() <= 65504:
        return False
    steps = (part * 2.0**24 for part in np.array_split(x.ravel(), -(-x.size // PART)))
    return all(np.array_equal(each, np.rint(each)) for each in steps)

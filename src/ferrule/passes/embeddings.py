"""Looking up rows of a constant table, with no wider or second copy of it."""

import numpy as np

from ferrule import ops
from ferrule.codegen import Target
from ferrule.graph import Graph, Value, apply, same
from ferrule.graph.constants import SMALL
from ferrule.ops.block_products import BlockMatMul
from ferrule.ops.movement import OUT_OF_RANGE, Gather
from ferrule.ops.packing import Panels, code_at, codes_in_word, in_words
from ferrule.ops.products import MatMul
from ferrule.ops.weight_formats import encoded
from ferrule.passes.patterns import AnyValue, call, rule


def gather_stored_rows(graph: Graph, target: Target) -> Graph:
    """Only the rows that are asked for are decoded.

    With tied embeddings, rows are read from the packed weights of the product that shares them.
    """
    rights = [node.inputs[1] for node in graph.nodes if isinstance(node.op, BlockMatMul | MatMul)]
    floats = [w for w in rights if w.constant and w.dtype == np.float32 and w.size > SMALL]
    packed = [x for w in floats for x in (w.recipe.inputs if encoded(w) and w.recipe else [w])]
    origins = {x.constant.origin for x in packed if x.constant and x.size > SMALL}

    def is_tied(table: Value) -> bool:
        matrix = ops.transpose(table, [1, 0]).constant if origins else None
        return matrix is not None and matrix.origin in origins

    def rows(table: Value, indices: Value, bits: int) -> Value:
        if not (tied := is_tied(table)) and bits >= 8:
            return apply(Gather(0), table, indices)
        words = in_words(ops.transpose(table, [1, 0]), bits)
        picked = _columns(words, indices, target.panel_width if tied else 1)
        return _codes(picked, table, bits) if bits <= 8 else picked

    @rule(call(Gather, AnyValue("table"), AnyValue("indices")))
    def gather(op: Gather, table: Value, indices: Value) -> Value | None:
        is_plain = op.axis == 0 and table.rank == 2 and bool(table.constant) and table.size > 0
        if not (parts := encoded(table)):
            return rows(table, indices, 32) if is_plain and is_tied(table) else None
        format, codes, parameters = parts

        def pick(x: Value, bits: int) -> Value:
            return rows(x, indices, bits) if is_plain else apply(op, x, indices)

        if format.block and format.axis == op.axis:
            entries = ops.cast(indices, np.int64) / format.block
            parameters = tuple(
                p if same(p.shape[op.axis], 1) else apply(op, p, entries) for p in parameters
            )
            return format.decode(pick(codes, format.bits), *parameters)
        picked = (p if same(p.shape[op.axis], 1) else pick(p, 32) for p in parameters)
        return format.expand(pick(codes, format.bits), *picked)

    return graph.rewrite(gather)


def _columns(matrix: Value, indices: Value, width: int) -> Value:
    """matrix[:, i] == panels[i // width, :, i % width], as a row for each index."""
    (depth, count), panels = matrix.shape, apply(Panels(width), matrix)
    if width == 1:
        return apply(Gather(0), ops.squeeze(panels, 2), indices)
    i = ops.cast(indices, np.int64)
    i = ops.check(i, (i >= 0) & (i < count), OUT_OF_RANGE)
    first = i / width * (depth * width) + ops.rem(i, width)
    places = ops.unsqueeze(first, 1) + ops.iota(depth) * width
    return ops.gather(ops.reshape(panels, [-1]), places, negative=False)


def _codes(words: Value, table: Value, bits: int) -> Value:
    places = ops.cast(ops.iota(count := codes_in_word(bits)), np.int32)
    codes = code_at(ops.unsqueeze(words, -1), places, bits, table.dtype.kind == "i")
    flat = ops.reshape(ops.cast(codes, table.dtype), [words.shape[0], words.shape[1] * count])
    return ops.narrow(flat, 1, 0, table.shape[1])

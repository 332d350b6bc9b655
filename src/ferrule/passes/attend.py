"""Finding attention where a file spells it out, and splitting it for a single token."""

from ferrule.codegen import Target
from ferrule.graph import Node, Value, apply, same
from ferrule.ops.attend import AttendBlocks, Attention, MergeBlocks


def split_by_keys(node: Node, inputs: tuple[Value, ...], target: Target) -> Value | None:
    """One token has too few queries to fill a vector or to share among threads."""
    if not isinstance(op := node.op, Attention):
        return None
    _, _, tokens, depth = inputs[0].shape
    if not same(tokens, 1) or depth % 4 or target.is_microcontroller:
        return None
    return apply(MergeBlocks(op.gives_zeros), apply(AttendBlocks(op.scale, op.softcap), *inputs))

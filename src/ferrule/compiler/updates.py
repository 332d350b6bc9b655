"""Which parts of a loop's states an iteration changes, so that it need not copy the rest."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from ferrule.compiler.views import View
from ferrule.graph import Graph, Node, Value
from ferrule.ops.movement import Concat, Reserve
from ferrule.ops.ordering import Scatter
from ferrule.ops.regions import Fused
from ferrule.ops.views import Reshape, Slice, ViewOp


class Update(NamedTuple):
    place: View  # in a state
    operands: Sequence[Value]  # its new contents, or else the other inputs of `scatter`
    scatter: Node | None = None
    is_append: bool = False  # an append overwrites nothing, so may run before the iteration ends


def updates(body: Graph, inputs: Sequence[View], states: Sequence[View]) -> list[Update]:
    views = dict(zip(body.inputs, inputs, strict=True))
    for each in body.nodes:
        source = views.get(each.inputs[0]) if isinstance(each.op, ViewOp) else None
        if source and (view := source.through(each.op)):
            views[each.output] = view

    def is_there(x: Value, place: View) -> bool:
        return x in views and views[x].coincides(place)

    def is_append(y: Value, place: View) -> bool:
        """Whether `y` is the state's current contents with more appended, as for a KV cache."""
        if not isinstance(y.op, Concat) or not isinstance((old := y.operands[0]).op, Slice):
            return False
        is_whole = old.operands[0] in body.inputs and body.readers[old.operands[0]] == [old.node]
        return is_whole and is_there(old, place.part(y.op.axis, 0, old.shape[y.op.axis]))

    waiting, changes = list(zip(body.outputs, states, strict=False)), list[Update]()
    while waiting:
        y, place = waiting.pop()
        node = y.node if len(body.readers[y]) == 1 else None  # nothing else needs it whole
        if is_there(y, place):
            continue
        if node and (parts := _parts(node, place)):
            waiting += zip(node.inputs, parts, strict=True)
        elif node and _is_scatter(node) and place.layout.has_dense_rows:
            changes.append(Update(place, node.inputs[1:], node))
            waiting.append((node.inputs[0], place))
        else:
            changes.append(Update(place, [y], is_append=is_append(y, place)))
    return changes[::-1]  # a scatter comes after what it writes over


def _parts(node: Node, place: View) -> list[View]:
    """Where the node's inputs lie in its result, if it only puts them together."""
    match node.op:
        case Reserve():
            return [place.corner(node.inputs[0].shape)]
        case Reshape() if inside := place.through(Reshape(node.inputs[0].shape)):
            return [inside]
        case Concat(axis):
            counts = [x.shape[axis] for x in node.inputs]
            starts = accumulate(counts, initial=0)
            return [place.part(axis, start, n) for n, start in zip(counts, starts, strict=False)]
    return []


def _is_scatter(node: Node) -> bool:
    """Whether it scatters into its first input, and reads that for nothing else."""
    if not isinstance(node.op, Fused) or not (anchor := node.op.anchor) or not node.inputs:
        return False
    first = node.op.body.inputs[0]
    return isinstance(anchor.op, Scatter) and [x is first for x in anchor.inputs] == [1, 0, 0]

"""Moving views towards the outputs, out of the way of the nodes that compute.

The ONNX importer wraps each convolution in transposes to and from channels-last. Pushed forward
through whatever lies between two convolutions, they meet and cancel.
"""

from ferrule import ops
from ferrule.graph import Graph, Node, Op, Shape, Value, apply, same, size_of, typical
from ferrule.ops.composite import Blockwise
from ferrule.ops.elementwise import Pointwise
from ferrule.ops.movement import Concat
from ferrule.ops.views import Reshape, Slice, Transpose


def sink_transpose(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """op(transpose(x)) -> transpose(op(x)), unless that leaves more data to transpose."""
    if isinstance(node.op, Reshape):
        return _reshape_first(inputs[0], node.op.shape)
    count = len(inputs) if isinstance(node.op, Blockwise | Concat | Pointwise) else 1
    moving = [x for x in inputs[:count] if not x.constant]
    transposed = [x for x in moving if isinstance(x.op, Transpose)]
    if not transposed:
        return None
    view = max(transposed, key=lambda x: typical(x.size)).op
    assert isinstance(view, Transpose)
    gain = sum(typical(x.size) * (1 if _is(x.op, view) else -1) for x in moving)
    if gain < 0 or (op := node.op.transposed(view.perm)) is None:
        return None
    plain = [ops.transpose(x, view.inverse) for x in inputs[:count]]
    return apply(view, apply(op, *plain, *inputs[count:]))


def _reshape_first(x: Value, shape: Shape) -> Value | None:
    """A reshape can go before a transpose if it merges only what was adjacent there too.

    That lets the transposes cancel between an image and the list of its pixels.
    """
    if not isinstance(x.op, Transpose):
        return None
    source = x.operands[0]
    runs: list[list[int]] = []  # the source's axes that stay together
    for axis in (axis for axis in x.op.perm if not same(source.shape[axis], 1)):
        between = source.shape[runs[-1][-1] + 1 : axis] if runs and runs[-1][-1] < axis else [0]
        if same(size_of(between), 1):
            runs[-1].append(axis)
        else:
            runs.append([axis])

    # Leading axes of size 1 stay in front. Any other axis goes where its run lies in the source.
    places, covered = list[int](), size_of(())
    for dim in shape:
        if runs and same(covered, size_of(source.shape[axis] for axis in runs[0])):
            runs, covered = (runs, covered) if same(dim, 1) else (runs[1:], 1)
        is_leading = same(dim, 1) and all(place < 0 for place in places)
        places.append(-1 if is_leading or not runs else runs[0][0])
        covered *= dim
    if len(runs) > 1:
        return None
    order = sorted(range(len(shape)), key=places.__getitem__)
    reshaped = ops.reshape(source, [shape[axis] for axis in order])
    return ops.transpose(reshaped, Transpose(tuple(order)).inverse)


def _is(op: Op | None, view: Transpose) -> bool:
    return isinstance(op, Transpose) and op.perm == view.perm


def sink_reshapes(graph: Graph) -> Graph:
    """pointwise(reshape(x), bias) -> reshape(pointwise(x, bias)), where it can fuse with x."""

    def rule(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        moving = {x for x in inputs if not x.constant}
        if not isinstance(node.op, Pointwise) or len(moving) != 1:
            return None
        (view,) = moving
        if not isinstance(view.op, Reshape) or not same(view.shape, node.output.shape):
            return None
        (x,), old = view.operands, node.inputs[inputs.index(view)]
        if len(graph.readers[old]) > 1 or x.node is None or isinstance(x.op, Transpose | Slice):
            return None
        shapes = {c: _unreshaped(c, view, x) for c in inputs if c is not view}
        if None in shapes.values():
            return None
        operands = (x if c is view else ops.reshape(c, shapes[c] or ()) for c in inputs)
        return apply(view.op, apply(node.op, *operands))

    return graph.rewrite(rule)


def _unreshaped(constant: Value, view: Value, x: Value) -> Shape | None:
    """The constant's shape beside `x`, if it varies only along axes that the reshape keeps."""
    ones = (1,) * x.rank
    if same(constant.size, 1):
        return ones
    if same(constant.size, constant.shape[-1]) and same(view.shape[-1:], x.shape[-1:]):
        return (*ones[1:], constant.size)
    if same(constant.size, size_of(constant.shape[1:2])) and same(view.shape[:2], x.shape[:2]):
        return (1, constant.size, *ones[2:])
    return None

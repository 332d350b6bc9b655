"""What one run of a step asks of the machine, whichever algorithm its kernel uses."""

import math
from collections.abc import Iterable

from ferrule.compiler.steps import Launch
from ferrule.compiler.views import View
from ferrule.graph import Dim, Node, same
from ferrule.graph.dims import hint
from ferrule.ops.elementwise import Pointwise
from ferrule.ops.movement import Gather, Pad
from ferrule.ops.products import NARROW, Conv, MatMul
from ferrule.ops.reductions import LRN, Reduce, Softmax
from ferrule.ops.windows import Pool


def operations(launch: Launch) -> int:
    """A product counts its multiplications and additions alone, as is usual."""
    if _product(launch) is None:
        return sum(map(_simple_operations, launch.op.body.nodes))
    return sum(map(_product_operations, launch.op.anchors))


def is_narrow(launch: Launch) -> bool:
    """Whether it is a product of 8-bit or 16-bit integers."""
    product = _product(launch)
    return product is not None and product.inputs[0].dtype in NARROW


def traffic(launch: Launch) -> int:
    """The bytes moved, if each element that the step needs is read or written once."""
    body, anchor, written = launch.op.body, launch.op.anchor, _bytes(launch.output)
    read = {x: _bytes(view) for x, view in zip(body.inputs, launch.inputs, strict=True)}
    read |= {x: x.data.nbytes for node in body.nodes for x in node.inputs if x.data is not None}
    if anchor and isinstance(anchor.op, Pad):  # its producer has written the inside already
        return written - _count(anchor.inputs[0].shape) * launch.output.dtype.itemsize
    if anchor and isinstance(anchor.op, Gather):
        table = anchor.inputs[0]
        read[table] = min(read[table], _count(anchor.output.shape) * table.dtype.itemsize)
    return written + sum(read.values())


def _product(launch: Launch) -> Node | None:
    anchor = launch.op.anchor
    return anchor if anchor and isinstance(anchor.op, Conv | MatMul) else None


def _product_operations(product: Node) -> int:
    x, weights = product.inputs
    depth = weights.shape[:-1] if isinstance(product.op, Conv) else x.shape[-1:]
    return 2 * _count(product.output.shape) * _count(depth)


def _simple_operations(node: Node) -> int:
    """One for each element that a function takes in. Moving data takes none."""
    match node.op:
        case Pointwise():
            return _count(node.output.shape)
        case Reduce() | Softmax():
            return _count(node.inputs[0].shape)
        case Pool(window=window):
            return _count(node.output.shape) * _count(window.size)
        case LRN(before=before, after=after):
            return _count(node.output.shape) * (before + 1 + after)
    return 0


def _bytes(view: View) -> int:
    axes = zip(view.layout.shape, view.layout.strides, strict=True)
    return _count(size for size, stride in axes if not same(stride, 0)) * view.dtype.itemsize


def _count(shape: Iterable[Dim]) -> int:
    return math.prod(map(hint, shape))

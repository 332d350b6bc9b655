"""What one run of a step asks of the machine, whichever algorithm its kernel uses."""

import math
from collections.abc import Iterable

from ferrule.compiler.steps import Launch
from ferrule.compiler.views import View
from ferrule.graph import Dim, Node, same
from ferrule.graph.dims import hint
from ferrule.ops.movement import Gather, Pad
from ferrule.ops.products import NARROW, Conv, MatMul
from ferrule.ops.weight_formats import stored_bytes


def operations(launch: Launch) -> int:
    """A product counts its multiplications and additions alone, as is usual."""
    nodes = launch.op.anchors if _product(launch) else launch.op.body.nodes
    return sum(hint(node.op.operations(node)) for node in nodes)


def is_narrow(launch: Launch) -> bool:
    """Whether it is a product of 8-bit or 16-bit integers."""
    product = _product(launch)
    return product is not None and product.inputs[0].dtype in NARROW


def traffic(launch: Launch) -> int:
    """The bytes moved, if each element that the step needs is read or written once."""
    body, anchor, written = launch.op.body, launch.op.anchor, _bytes(launch.output)
    read = {x: _bytes(view) for x, view in zip(body.inputs, launch.inputs, strict=True)}
    read |= {x: stored_bytes(x) for x in body.readers if x.constant}
    if anchor and isinstance(anchor.op, Pad):  # its producer has written the inside already
        return written - _count(anchor.inputs[0].shape) * launch.output.dtype.itemsize
    if anchor and isinstance(anchor.op, Gather):
        table = anchor.inputs[0]
        read[table] = min(read[table], _count(anchor.output.shape) * table.dtype.itemsize)
    return written + sum(read.values())


def _product(launch: Launch) -> Node | None:
    anchor = launch.op.anchor
    return anchor if anchor and isinstance(anchor.op, Conv | MatMul) else None


def _bytes(view: View) -> int:
    axes = zip(view.layout.shape, view.layout.strides, strict=True)
    return _count(size for size, stride in axes if not same(stride, 0)) * view.dtype.itemsize


def _count(shape: Iterable[Dim]) -> int:
    return math.prod(map(hint, shape))

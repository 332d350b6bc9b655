"""Machine code for fused nodes. A kernel reads and writes tensors of any strides."""

from collections.abc import Callable, Mapping

from ferrule.codegen import Target
from ferrule.graph import Node, Op, Value, same
from ferrule.kernels import axis, custom, loops, margins, ordering, products, sliding, winograd
from ferrule.kernels.attention import emit_attention
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.layout import Layout
from ferrule.kernels.pointwise import Epilogue
from ferrule.ops.custom import Custom
from ferrule.ops.movement import Gather, Iota, Pad, Resample
from ferrule.ops.ordering import Accumulate, Order, Scatter, Suppress
from ferrule.ops.products import NARROW, Conv, MatMul
from ferrule.ops.reductions import LRN
from ferrule.ops.regions import Fused
from ferrule.ops.windows import Pool

__all__ = ["Kernel", "Layout", "dense_operands", "emit", "overread_operands"]


def _emit_conv(k: Kernel, out: Epilogue, op: Conv, x: Value, weights: Value) -> None:
    if op.is_depthwise(weights):
        sliding.emit_depthwise(k, out, op, x, weights)
    elif scheme := winograd.choose_scheme(k, out, op, x, weights):
        winograd.Winograd(k, out, x, weights, scheme).emit()
    else:
        products.emit_patches(k, out, op, x, weights)


# Each is called with the kernel, its epilogue, the primitive and the primitive's inputs.
KERNELS: dict[type[Op], Callable[..., None]] = {
    Accumulate: ordering.emit_accumulate,
    Conv: _emit_conv,
    Custom: custom.emit_custom,
    Gather: axis.emit_gather,
    Iota: axis.emit_iota,
    LRN: axis.emit_lrn,
    MatMul: products.emit_matmul,
    Order: ordering.emit_order,
    Pad: margins.emit_margins,
    Pool: sliding.emit_pool,
    Resample: axis.emit_resample,
    Scatter: ordering.emit_scatter,
    Suppress: ordering.emit_suppress,
}


def dense_operands(op: Fused) -> tuple[Value, ...]:
    """The inputs of the body whose last axis must be contiguous."""
    if (anchor := op.anchor) is None:
        return ()
    if isinstance(anchor.op, MatMul):
        lefts = [node.inputs[0] for node in op.anchors[:1] if _reads_rows_often(node)]
        return *lefts, *(node.inputs[1] for node in op.anchors)
    return anchor.inputs if isinstance(anchor.op, Conv | Pool) else ()


def _reads_rows_often(product: Node) -> bool:
    """Strided rows are slow, and every panel of columns reads them again. Words need dense ones."""
    columns = product.output.shape[-1]
    return product.inputs[0].dtype in NARROW or (isinstance(columns, int) and columns >= 128)


def overread_operands(op: Fused) -> tuple[Value, ...]:
    """The inputs of the body that may be read a few bytes past their end, to finish a word."""
    if (anchor := op.anchor) is None or not isinstance(anchor.op, Conv | MatMul):
        return ()
    x, weights = anchor.inputs
    return (
        (x,) if x.dtype in NARROW and not same(weights.shape[-2] * x.dtype.itemsize % 4, 0) else ()
    )


def emit(op: Fused, result: Value, layouts: Mapping[Value, Layout], target: Target) -> Kernel:
    """Write the kernel, given the layouts of the body's inputs and of `result`."""
    k = Kernel(target, layouts)
    if len(op.anchors) > 1:
        emit_attention(k, op, result)
    elif anchor := op.anchor:
        out = Epilogue(k, op.body, result, anchor)
        KERNELS[type(anchor.op)](k, out, anchor.op, *anchor.inputs)
    else:
        loops.emit_loops(k, op.body, result)
    return k

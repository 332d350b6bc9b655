"""Choosing a convolution's algorithm, and the usual one: a matrix product whose rows are patches.

The passes have made padding explicit. So every patch is a few runs of memory at the same offsets
from its corner, and is read where it lies.
"""

from collections.abc import Sequence
from dataclasses import replace

from ferrule import ops
from ferrule.codegen import Index, Target
from ferrule.codegen.dot import Dot, choose_dot
from ferrule.graph import Dim, Node, Value, size_of
from ferrule.kernels import winograd
from ferrule.kernels.algorithms import Algorithm, selector
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.layout import Layout
from ferrule.kernels.panels import InPlace
from ferrule.kernels.pointwise import Epilogue
from ferrule.kernels.products import Product, Weights, choose_product, overread
from ferrule.kernels.sliding import select_depthwise
from ferrule.kernels.sparse import SparseProduct
from ferrule.kernels.tiles import Depth
from ferrule.ops.products import Conv


@selector(Conv)
def select_convolution(node: Node, target: Target) -> Algorithm:
    op, (x, weights) = node.op, node.inputs
    assert isinstance(op, Conv)
    if op.is_depthwise(weights):
        algorithm = select_depthwise(x, weights, target)
    elif scheme := winograd.choose_scheme(op, node, target):
        algorithm = winograd.select_winograd(node, scheme, target)
    elif winograd.suits_lines(op, node, target):
        algorithm = winograd.select_lines(node, target)
    else:
        algorithm = _select_patches(op, node, target)
    return replace(algorithm, contiguous=node.inputs, overread=overread(x, weights))


def _run_shape(op: Conv) -> tuple[int, ...]:
    """The window's shape, with its last axis merged into one run if those taps are contiguous."""
    are_joined = op.window.dilations[-1] == 1 and op.groups == 1
    return (*op.window.size[:-1], 1) if are_joined else op.window.size


def _select_patches(op: Conv, node: Node, target: Target) -> Algorithm:
    (x, filters), runs = node.inputs, int(size_of(_run_shape(op)))
    if filters.constant:
        width = filters.shape[-1] // op.groups
        if op.groups > 1:
            filters = ops.move_axis(ops.reshape(filters, [-1, op.groups, width]), 1, 0)
        matrices = ops.reshape(filters, [-1, width])
        dot, weights, packed = choose_product(target, node, matrices, op.groups, runs)
    else:
        dot, weights, packed = choose_dot(target, x.dtype, filters.dtype), None, {}
    joined = (x,) if _run_shape(op) != op.window.size else ()
    return Algorithm(emit_patches, (dot, weights), packed, dense_pixels=joined)


def emit_patches(
    k: Kernel, out: Epilogue, op: Conv, x: Value, filters: Value, dot: Dot, weights: Weights
) -> None:
    window, last, image, size = op.window, x.rank - 1, k.tensor(x), _run_shape(op)
    assert not window.is_padded
    channels, width = int(filters.shape[-2]), int(filters.shape[-1]) // op.groups
    batch_stride, *strides, _ = image.layout.strides

    def view(shape: Sequence[Dim], *steps: Dim) -> Layout:
        return Layout(tuple(shape), steps)

    apart = [stride * d for stride, d in zip(strides, window.dilations, strict=True)]
    taps = replace(image, layout=view(size, *apart))
    length, runs = channels * (window.size[-1] // size[-1]), int(size_of(size))
    depth = Depth(dot, length, 1, runs, lambda run: taps.offset(range(last - 1), run))

    apart = [stride * s for stride, s in zip(strides, window.strides, strict=True)]
    corners = view((op.groups, *out.shape[:-1]), channels, batch_stride, *apart)
    left = replace(image, layout=corners).grouped([0], range(1, x.rank))

    def locate(group: Index, row: Index, column: Index) -> Sequence[Index]:
        return row, group * width + column

    out.group(range(last), [last])
    rows = size_of(out.shape[:-1])
    product = (
        SparseProduct(k, out, rows, depth, width, locate)
        if op.skips_zeros
        else Product(k, out, op.groups, rows, depth, width, locate, are_interleaved=True)
    )
    if weights:
        product.emit(left, weights.open(k, depth, product.tile))
    else:
        product.emit(left, InPlace(depth, locate, k.tensor(filters).grouped(range(last), [last])))

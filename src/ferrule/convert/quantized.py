"""`Quantize` and `Dequantize` as ONNX's operators, and the rewrites that tidy them."""

import numpy as np

from ferrule import ops
from ferrule.convert.nodes import call, is_function
from ferrule.formats.onnx.tensors import SubByte
from ferrule.graph import Array, Graph, Node, Op, Value, apply, apply_many, constant
from ferrule.ops.composite import Blockwise
from ferrule.ops.quantization import Dequantize, Exact, Quantize
from ferrule.ops.views import Reshape, Slice, Transpose
from ferrule.ops.weight_formats import encoded
from ferrule.passes.patterns import first_of
from ferrule.passes.quantization import (
    dequantize_last,
    everywhere,
    expand,
    integer_product,
    lower_quantization,
)

STORED = tuple(map(np.dtype, (np.int8, np.uint8, np.int16, np.uint16)))


def keep_qdq(graph: Graph) -> Graph:
    """In place of lowering: take the form that other engines know, wherever ONNX can state it."""

    def choose(node: Node, inputs: tuple[Value, ...]) -> Value | tuple[Value, ...] | None:
        if isinstance(node.op, Exact):
            return inputs[1]
        quantized = (x for x in inputs if isinstance(x.op, Dequantize))
        if all(is_writable(x.op, x.operands) for x in quantized):
            return None
        return first_of(dequantize_last, integer_product)(node, inputs)  # scales of the run

    return everywhere(graph, choose)


def lower_as_meant(graph: Graph) -> Graph:
    """Lowering, without the short cuts that a file permits. ONNX cannot state those."""

    def choose(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        return inputs[1] if node.op == Exact(is_optional=True) else None

    return lower_quantization(everywhere(graph, choose))


def is_writable(op: Op | None, inputs: tuple[Value, ...]) -> bool:
    """Whether it is one of the two primitives, with parameters that ONNX's operator takes."""
    if not isinstance(op, Quantize | Dequantize):
        return False
    x, scale, zero = inputs
    if not scale.constant or not zero.constant or not scale.size:
        return False
    if isinstance(op, Quantize):
        is_plain = scale.dtype == np.float32 and op.bits == 8 * zero.dtype.itemsize and not op.block
        return is_plain and zero.dtype in STORED and _axis(scale, zero) is not None
    is_bias = zero.dtype == np.int32 and not zero.constant.read().any()
    is_shaped = bool(x.constant) if op.block else _axis(scale, zero) is not None
    return (zero.dtype in STORED or is_bias) and is_shaped


def _axis(scale: Value, zero: Value) -> int | None:
    """The one axis along which they vary: -1 if there is none, and None if there are several."""
    shape = np.broadcast_shapes(*(_least(ops.contents(p)).shape for p in (scale, zero)))
    axes = [axis for axis, size in enumerate(shape) if size > 1] or [-1]
    return axes[0] if len(axes) == 1 else None


def _least(array: Array) -> Array:
    """The smallest array that broadcasts to this one."""
    for axis in range(array.ndim):
        if (array == (first := array.take([0], axis))).all():
            array = first
    return array


def expand_others(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """The composites that ONNX's two operators cannot stand for."""
    return None if is_writable(node.op, inputs) else expand(node, inputs)


def drop_clamp(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """quantize(clip(x)) == quantize(x), where saturating does as much."""
    if not isinstance(node.op, Quantize) or not is_writable(node.op, inputs):
        return None
    x, scale, zero = inputs
    limits, shape = np.iinfo(zero.dtype), ops.broadcast_shapes(scale.shape, zero.shape)
    for function, limit in (("min", limits.max), ("max", limits.min)):
        if is_function(x, function) and ops.scalar_of(x.operands[1]) is not None:
            bound = apply(node.op, ops.broadcast_to(x.operands[1], shape), scale, zero)
            x = x.operands[0] if (ops.contents(bound) == limit).all() else x
    return apply(node.op, x, scale, zero)


def view_integers(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """view(dequantize(x)) == dequantize(view(x)). Engines look for it right before a layer."""
    y = dequantize_last(node, inputs) if isinstance(node.op, Reshape | Slice | Transpose) else None
    return y if y is not None and is_writable(y.op, y.operands) else None


def unfold_weights(graph: Graph) -> Graph:
    """Quantized constants stay integers, behind a DequantizeLinear."""
    written: dict[str, Value] = {}

    def unfolded(x: Value) -> Value:
        if not x.constant or not (parts := encoded(x)):
            return x
        if not is_writable(parts.format, inputs := (parts.codes, *parts.parameters)):
            return x
        return written.setdefault(x.constant.origin, as_operator(parts.format, *inputs))

    return graph.rewrite(lambda node, inputs: apply_many(node.op, *map(unfolded, inputs)))


def as_operator(op: Blockwise, x: Value, scale: Value, zero: Value) -> Value:
    kind = "QuantizeLinear" if isinstance(op, Quantize) else "DequantizeLinear"
    result, axis = op.infer(x, scale, zero), _axis(scale, zero)
    scales, zeros = ops.contents(scale).astype(np.float32), ops.contents(zero)
    if op.block:
        shape = [-(-int(n) // op.block) if i == op.axis else int(n) for i, n in enumerate(x.shape)]
        scale, zero = (constant(np.broadcast_to(p, shape)) for p in (scales, zeros))
        if op.bits <= 4:
            x, zero = (SubByte(*y.type, constant=y.constant, bits=4) for y in (x, zero))
        return call(kind, result, x, scale, zero, axis=op.axis, block_size=op.block)
    pair = np.broadcast_arrays(_least(scales), _least(zeros))
    if axis == -1:
        return call(kind, result, x, *(constant(p.reshape(())) for p in pair))
    return call(kind, result, x, *(constant(p.ravel()) for p in pair), axis=axis)

"""QuantizeLinear and DequantizeLinear as pointwise nodes, and the rewrites that tidy them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.convert.nodes import call, is_function
from ferrule.graph import Array, Node, Type, Value, apply, constant, same
from ferrule.ops.elementwise import Cast, Pointwise, pointwise
from ferrule.ops.views import Reshape, Slice, Transpose

STORED = tuple(map(np.dtype, (np.int8, np.uint8, np.int16, np.uint16)))


@dataclass(frozen=True)
class Quantize(Pointwise):
    """Its scale and zero point are constants that vary along one axis at most."""

    def infer(self, x: Value, scale: Value, zero: Value) -> Type:
        return Type(zero.dtype, ops.broadcast_shapes(x.shape, scale.shape, zero.shape))

    def evaluate(self, x: Array, scale: Array, zero: Array) -> Array:
        return Cast(zero.dtype).evaluate(np.asarray(np.rint(x / scale) + zero))


@dataclass(frozen=True)
class Dequantize(Pointwise):
    """Its parameters are as for `Quantize`."""

    folds = False  # weights stay integers

    def infer(self, x: Value, scale: Value, zero: Value) -> Type:
        return Type(scale.dtype, ops.broadcast_shapes(x.shape, scale.shape, zero.shape))

    def evaluate(self, x: Array, scale: Array, zero: Array) -> Array:
        return np.asarray((x.astype(np.int64) - zero).astype(scale.dtype) * scale)


def coding(op: Pointwise, x: Value, scale: Value, zero: Value) -> Value | None:
    """The node, if ONNX's operator can take these parameters."""
    if scale.data is None or zero.data is None or scale.dtype != np.float32 or not scale.size:
        return None
    is_bias = isinstance(op, Dequantize) and zero.dtype == np.int32 and not zero.data.any()
    scales, zeros = np.broadcast_arrays(_least(scale.data), _least(zero.data))
    if (zero.dtype not in STORED and not is_bias) or max(scales.shape, default=1) < scales.size:
        return None
    y = pointwise(op, x, constant(scales), constant(zeros))
    return y if same(y.shape, x.shape) else None


def _least(array: Array) -> Array:
    """The smallest array that broadcasts to this one."""
    for axis in range(array.ndim):
        if (array == (first := array.take([0], axis))).all():
            array = first
    return array


def is_weight(x: Value) -> bool:
    """Whether `x` is a constant, which may be stored as integers."""
    return (x.operands[0] if isinstance(x.op, Dequantize) else x).data is not None


def recognize(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """The arithmetic that the ONNX importer makes of either operator -> the operator."""
    if isinstance(node.op, Cast) and node.op.dtype in STORED:
        limits = np.iinfo(node.op.dtype)
        x, high = _peel(inputs[0], "min", limits.max)
        x, low = _peel(x, "max", limits.min)
        x, zero = _peel(x, "add", 0)
        saturates = (ops.scalar_of(low), ops.scalar_of(high)) == (limits.min, limits.max)
        if saturates and is_function(x, "round") and _fits(zero, limits):
            x, scale = _peel(x.operands[0], "div", 1)
            return coding(Quantize(), x, scale, ops.cast(zero, node.op.dtype))
    if node.op.name == "mul" and inputs[0].op == Cast(np.dtype(np.float32)):
        x, zero = _peel(inputs[0].operands[0], "sub", 0)
        if x.op == Cast(np.dtype(np.int32)) and (stored := x.operands[0]).dtype in STORED:
            zeros = ops.cast(zero, stored.dtype)
            fits = _fits(zero, np.iinfo(stored.dtype))
            return coding(Dequantize(), stored, inputs[1], zeros) if fits else None
    return None


def _peel(x: Value, function: str, neutral: int) -> tuple[Value, Value]:
    """`x` as the function of a tensor and a constant."""
    if is_function(x, function) and x.operands[1].data is not None:
        return x.operands[0], x.operands[1]
    return x, constant(np.array(neutral).astype(x.dtype))


def _fits(zero: Value, limits: np.iinfo[np.integer]) -> bool:
    data = zero.data
    return data is not None and bool((data == np.clip(data.round(), limits.min, limits.max)).all())


def drop_clamp(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """quantize(clip(x)) -> quantize(x), where saturating does as much."""
    if not isinstance(node.op, Quantize):
        return None
    x, scale, zero = inputs
    limits = np.iinfo(zero.dtype)
    for function, limit in (("min", limits.max), ("max", limits.min)):
        if is_function(x, function) and ops.scalar_of(x.operands[1]) is not None:
            bound = apply(node.op, x.operands[1], scale, zero).data
            x = x.operands[0] if bound is not None and (bound == limit).all() else x
    return apply(node.op, x, scale, zero)


def view_integers(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """view(dequantize(x)) -> dequantize(view(x)). Engines look for it right before a layer."""
    if not isinstance(node.op, Reshape | Slice | Transpose) or inputs[0].op != Dequantize():
        return None
    x, scale, zero = inputs[0].operands
    if same(scale.size, 1):
        scale, zero = ops.reshape(scale, ()), ops.reshape(zero, ())
    elif x.data is not None:
        full = (constant(np.broadcast_to(np.asarray(p.data), x.data.shape)) for p in (scale, zero))
        scale, zero = (apply(node.op, p) for p in full)
    else:
        return None
    return coding(Dequantize(), apply(node.op, x), scale, zero)


def as_operator(op: Quantize | Dequantize, y: Type, x: Value, scale: Value, zero: Value) -> Value:
    kind = "QuantizeLinear" if isinstance(op, Quantize) else "DequantizeLinear"
    if same(scale.size, 1):
        return call(kind, y, x, ops.reshape(scale, ()), ops.reshape(zero, ()))
    axis = scale.shape.index(scale.size)
    return call(kind, y, x, ops.reshape(scale, [-1]), ops.reshape(zero, [-1]), axis=axis)

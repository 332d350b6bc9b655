"""From each primitive that is left to its ONNX operator."""

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from ferrule import ops
from ferrule.convert.nodes import Operator, call, integers
from ferrule.convert.quantized import as_operator
from ferrule.errors import FerruleError
from ferrule.graph import Node, Shape, Sym, Type, Value, apply, constant, same
from ferrule.graph.graph import describe
from ferrule.ops.control import Control
from ferrule.ops.elementwise import Cast, Elementwise, Where
from ferrule.ops.movement import Concat, Gather, Iota, Pad
from ferrule.ops.ordering import Accumulate, Order, Scatter, Suppress
from ferrule.ops.products import MatMul
from ferrule.ops.quantization import Dequantize, Quantize
from ferrule.ops.reductions import Reduce, Softmax
from ferrule.ops.views import Broadcast, Reshape, Slice, Transpose

ALIKE = "add sub mul div pow neg abs max min equal less and or xor floor ceil round sqrt exp log"
FUNCTIONS = {name: name.title() for name in f"{ALIKE} tanh sigmoid erf sin cos".split()}
FUNCTIONS["less_equal"] = "LessOrEqual"
REDUCTIONS = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}
END = 2**63 - 1  # past the end of any axis


def operator_for(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    if isinstance(op := node.op, Control | Operator):
        return None
    y = node.output.type
    match op:
        case Elementwise("rem"):
            return call("Mod", y, *inputs, fmod=1)
        case Elementwise("and" | "or" | "xor" as function) if y.dtype != bool:
            return call(f"Bitwise{FUNCTIONS[function]}", y, *inputs)
        case Elementwise(function) if function in FUNCTIONS:
            return call(FUNCTIONS[function], y, *inputs)
        case Where():
            return call("Where", y, *inputs)
        case Cast():
            return _cast(inputs[0], y)
        case Quantize() | Dequantize():
            return as_operator(op, *inputs)
        case Reshape(shape):
            return _reshape(inputs[0], shape)
        case Transpose(perm):
            return call("Transpose", y, *inputs, perm=perm)
        case Slice():
            return _slice(op, inputs[0], y)
        case Broadcast(shape):
            return _expand(inputs[0], shape)
        case Iota(count):
            return call("Range", y, *(constant(n, np.int64) for n in (0, count, 1)))
        case Concat(axis):
            return call("Concat", y, *inputs, axis=axis)
        case Pad(pads):
            amounts = integers(*(n for side in zip(*pads, strict=True) for n in side))
            return call("Pad", y, inputs[0], amounts, inputs[1])
        case Gather(axis):
            return call("Gather", y, inputs[0], _indices(inputs[1]), axis=axis)
        case Reduce(function, axes):
            return call(REDUCTIONS[function], y, *inputs, integers(*axes))
        case Softmax(axis, beta, log):
            x = inputs[0] if beta == 1 else call("Mul", y, inputs[0], constant(beta, y.dtype))
            return call("LogSoftmax" if log else "Softmax", y, x, axis=axis)
        case MatMul():
            return call("MatMul", y, *map(_compact, inputs))
        case Accumulate("add", axis):
            return call("CumSum", y, *inputs, constant(axis, np.int64))
        case Order(count, descending):
            top = Operator("TopK", {"largest": int(descending)}, y, skipped=1)
            return apply(top, *inputs, integers(count))
        case Scatter(function):
            x, indices, updates = inputs
            rows = _expand(_reshape(_indices(indices), (*indices.shape, 1)), updates.shape)
            return call("ScatterElements", y, x, rows, updates, reduction=function or "none")
    raise FerruleError(f"{describe(node.sources)}: ONNX has no operator for {op.name}")


def _cast(x: Value, y: Type) -> Value:
    if x.dtype.kind == "f" and y.dtype.kind in "iu" and y.dtype.itemsize <= 2:
        # Importers count on these to saturate, which ONNX does not promise.
        wide, limits = np.promote_types(x.dtype, np.float32), np.iinfo(y.dtype)
        x = x if x.dtype == wide else _cast(x, Type(wide, x.shape))
        x = call("Clip", x.type, x, constant(limits.min, wide), constant(limits.max, wide))
    return call("Cast", y, x, to=np_dtype_to_tensor_dtype(y.dtype))


def _compact(x: Value) -> Value:
    """Integer weights that fit in bytes are stored as bytes."""
    if x.data is None or x.dtype.kind != "i" or not np.array_equal(x.data, x.data.astype(np.int8)):
        return x
    return _cast(constant(x.data.astype(np.int8)), x.type)


def _indices(x: Value) -> Value:
    return x if x.dtype in (np.int32, np.int64) else _cast(x, Type(np.dtype(np.int64), x.shape))


def _reshape(x: Value, shape: Shape) -> Value:
    y, fixed = Type(x.dtype, shape), [dim for dim in shape if not isinstance(dim, Sym)]
    if len(fixed) < len(shape) - 1 or 0 in fixed:
        return call("Reshape", y, x, integers(*shape), allowzero=1)
    return call("Reshape", y, x, integers(*(-1 if isinstance(n, Sym) else n for n in shape)))


def _expand(x: Value, shape: Shape) -> Value:
    return call("Expand", Type(x.dtype, shape), x, integers(*shape))


def _slice(op: Slice, x: Value, y: Type) -> Value:
    size, start, end = x.shape[op.axis], op.start, op.start + op.count * op.step
    if op.step > 0:
        end = END if same(end, size) else end
    elif op.count == 0:
        start = end = 0
    else:
        end -= size  # -1 would mean the last entry, so count from there anyway
    return call("Slice", y, x, *map(integers, (start, end, op.axis, op.step)))


def suppression(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """ONNX's operator lists the boxes that it keeps, where the primitive marks them."""
    if not isinstance(node.op, Suppress):
        return None
    boxes, allowed, overlap, most = inputs
    lists, count = allowed.shape
    low, high = ops.split(boxes, 2, [2, 2])
    corners = ops.concat([low, ops.maximum(low, high)], 2)  # or ONNX would turn a box around
    ranks = ops.cast(count - ops.iota(count), np.float32)
    scores = ops.unsqueeze(ops.where(allowed, ranks, 0), 1)
    limits = (most, ops.minimum(overlap, 1), constant(0.5, np.float32))

    # The number of rows is known only when it runs. No node below reads it from the type.
    int64 = np.dtype(np.int64)
    limited = (ops.reshape(limit, [1]) for limit in limits)
    kept = call("NonMaxSuppression", Type(int64, (1, 3)), corners, scores, *limited)
    classes = call("Gather", Type(int64, (1,)), kept, constant(1, int64), axis=1)
    ones = call("Add", classes.type, classes, constant(1, int64))
    zeros = ops.full(scores.shape, 0, int64)
    return ops.reshape(call("ScatterND", zeros.type, zeros, kept, ones), (lists, count)) > 0

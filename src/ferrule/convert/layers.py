"""The operators that engines have fast kernels for: convolutions, pools and 8-bit products."""

from dataclasses import replace
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.convert.nodes import call, is_function, is_operator
from ferrule.graph import Node, Sym, Type, Value, apply, ceil_div, constant, same, size_of
from ferrule.ops.elementwise import Cast
from ferrule.ops.products import Conv, MatMul
from ferrule.ops.reductions import LRN, identity
from ferrule.ops.views import Broadcast, Transpose
from ferrule.ops.windows import Pool

BYTES = (np.dtype(np.int8), np.dtype(np.uint8))


def average_pool(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """Each window's sum over its count -> AveragePool."""
    if node.op.name != "div" or node.output.dtype.kind != "f":
        return None
    total, count = inputs
    if not isinstance(op := total.op, Pool) or op.function != "add":
        return None
    (x,), window = total.operands, op.window
    if max(window.dilations) == 1 and _fits_pool(window, x) and _counts_pixels(count, x, window):
        return _channels_first("AveragePool", total.type, x, **_attributes(window))
    return None


def _counts_pixels(count: Value, x: Value, window: ops.Window) -> bool:
    """Whether this is how many of the image's own pixels each window covers."""
    if isinstance(pool := count.op, Pool):  # an image too large to fold, or whose size varies
        (ones,) = count.operands
        is_ones = isinstance(ones.op, Broadcast) and ops.scalar_of(ones.operands[0]) == 1
        fits = same(ones.shape, (1, *x.shape[1:-1], 1))
        is_alike = pool.function == "add" and repr(pool.window) == repr(window)  # `==` would guard
        return is_ones and fits and is_alike
    counts = ops.window_counts(x, window).data
    return count.data is not None and counts is not None and np.array_equal(count.data, counts)


def layer(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """What this leaves, `expansions` spells out."""
    if not isinstance(op := node.op, Conv | LRN | MatMul | Pool):
        return None
    x, y = inputs[0], node.output.type
    is_float = x.dtype.kind == "f"
    match op:
        case Conv() if is_float:
            x, window = _padded(x, op.window, op.fill, _fits_conv(op.window, x) and not op.fill)
            weights = _filters(inputs[1])
            return _channels_first("Conv", y, x, weights, group=op.groups, **_attributes(window))
        case Conv() | MatMul() if y.dtype == np.int32:
            return _byte_product(op, y, *inputs)
        case Pool("max", window) if is_float or x.dtype in BYTES:
            x, window = _padded(x, window, identity("max", x.dtype), _fits_pool(window, x))
            return _channels_first("MaxPool", y, x, **_attributes(window))
        case Pool("add", window) if is_float and max(window.dilations) == 1:
            x, window = _padded(x, window, 0, _fits_pool(window, x))
            mean = _channels_first("AveragePool", y, x, count_include_pad=1, **_attributes(window))
            return mean * size_of(window.size)
        case LRN() if x.rank == 4 and op.before == op.after and min(op.alpha, op.beta) > 0:
            x, size = ops.move_axis(x, op.axis, 1), 2 * op.before + 1
            numbers = {"alpha": float(op.alpha * size), "beta": float(op.beta)}
            result = call("LRN", x.type, x, size=size, bias=float(op.bias), **numbers)
            return ops.move_axis(result, 1, op.axis)
    return None


def _channels_first(kind: str, y: Type, x: Value, /, *others: Value, **attributes: Any) -> Value:
    result = Type(y.dtype, (y.shape[0], y.shape[-1], *y.shape[1:-1]))
    return ops.move_axis(call(kind, result, ops.move_axis(x, -1, 1), *others, **attributes), 1, -1)


def _filters(weights: Value) -> Value:
    return ops.transpose(weights, [-1, -2, *range(weights.rank - 2)])


def _is_fixed(window: ops.Window) -> bool:
    return not any(isinstance(n, Sym) for pair in window.pads for n in pair)


def _is_same(window: ops.Window, x: Value) -> bool:
    """Whether the pads are, at every size, those that ONNX calls SAME_UPPER."""
    axes = zip(x.shape[1:-1], window.size, window.strides, strict=True)
    totals = ((ceil_div(dim, stride) - 1) * stride + size - dim for dim, size, stride in axes)
    pads = tuple((total // 2, total - total // 2) for total in totals)
    return max(window.dilations) == 1 and same(window.pads, pads)  # type: ignore[arg-type]


def _fits_conv(window: ops.Window, x: Value) -> bool:
    """Whether the operator can take these pads as attributes."""
    return _is_fixed(window) or _is_same(window, x)


def _fits_pool(window: ops.Window, x: Value) -> bool:
    pairs = zip(window.pads, window.size, strict=True)
    fits = _is_fixed(window) and all(max(pair) < size for pair, size in pairs)
    return (fits and (max(window.dilations) == 1 or not window.is_padded)) or _is_same(window, x)


def _padded(x: Value, window: ops.Window, fill: Any, keep: bool) -> tuple[Value, ops.Window]:
    """Unless the window can keep its pads, they become a node."""
    if keep:
        return x, window
    return window.padded(x, fill), replace(window, pads=((0, 0),) * len(window.size))


def _attributes(window: ops.Window) -> dict[str, Any]:
    pads = [n for side in zip(*window.pads, strict=True) for n in side]
    padding = {"pads": pads} if _is_fixed(window) else {"auto_pad": "SAME_UPPER"}
    dilations = {"dilations": window.dilations} if max(window.dilations) > 1 else {}
    return {"kernel_shape": window.size, "strides": window.strides, **padding, **dilations}


def _byte_product(op: Conv | MatMul, y: Type, a: Value, b: Value) -> Value | None:
    """An int32 product of bytes less their zero points -> MatMulInteger or ConvInteger."""
    if not (left := _as_bytes(a)) or not (right := _as_bytes(b)):
        return None
    (x, x_zero), (weights, zero) = left, right
    if x.dtype == np.int8 and weights.dtype == np.uint8:  # ONNX Runtime always saturates on these
        x, x_zero = (ops.cast(ops.cast(v, np.int32) + 128, np.uint8) for v in left)
    if isinstance(op, MatMul):
        return call("MatMulInteger", y, x, weights, x_zero, zero)
    if op.fill:
        return None
    x, window = _padded(x, op.window, x_zero, _fits_conv(op.window, x))
    others = _filters(weights), x_zero, zero
    return _channels_first("ConvInteger", y, x, *others, group=op.groups, **_attributes(window))


def hide_scales(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """Keep ONNX Runtime from fusing float(MatMulInteger) * (a * b).

    Its fused operator gives wrong answers for a scale by rows, and for a bias of rank 2.
    """
    if node.op.name != "mul":
        return None
    for sums, scale in (inputs, inputs[::-1]):
        is_product = isinstance(sums.op, Cast) and is_operator(sums.operands[0], "MatMulInteger")
        if is_product and is_function(scale, "mul"):
            return sums * call("Max", scale.type, scale, scale)
    return None


def _as_bytes(x: Value) -> tuple[Value, Value] | None:
    """Bytes, and the one zero point that they exceed `x` by."""
    if x.data is not None:  # unsigned, as ONNX Runtime saturates on signed weights without VNNI
        low, high = int(x.data.min(initial=0)), int(x.data.max(initial=0))
        return (ops.cast(x - low, np.uint8), constant(-low, np.uint8)) if high - low < 256 else None
    if isinstance(x.op, Transpose):
        found = _as_bytes(x.operands[0])
        return found and (apply(x.op, found[0]), found[1])
    x, zero = x.operands if is_function(x, "sub") else (x, constant(0, np.int32))
    stored = x.operands[0] if isinstance(x.op, Cast) else x
    if stored.dtype not in BYTES or not same(zero.size, 1):
        return None
    zero, limits = ops.reshape(zero, ()), np.iinfo(stored.dtype)
    if zero.data is not None:
        fits = limits.min <= ops.scalar_of(zero) <= limits.max
        return (stored, ops.cast(zero, stored.dtype)) if fits else None
    is_byte = isinstance(zero.op, Cast) and zero.operands[0].dtype == stored.dtype
    return (stored, zero.operands[0]) if is_byte else None

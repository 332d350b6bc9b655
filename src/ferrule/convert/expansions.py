"""Primitives that ONNX lacks, or lacks for a type, in terms of those that it has."""

from collections.abc import Callable

import numpy as np

from ferrule import ops
from ferrule.convert.bits import viewed
from ferrule.convert.nodes import call
from ferrule.graph import Node, Value, apply, constant, origin, same
from ferrule.ops.composite import Composite
from ferrule.ops.control import Control
from ferrule.ops.elementwise import Bitcast, Check, Elementwise, Lookup, Where
from ferrule.ops.movement import Pad
from ferrule.ops.ordering import Accumulate, Order, Scatter
from ferrule.ops.products import Conv, MatMul
from ferrule.ops.reductions import Reduce
from ferrule.ops.views import Broadcast
from ferrule.ops.windows import Pool

COMPUTING = Accumulate | Conv | Elementwise | MatMul | Order | Pool | Reduce | Scatter
ORDERED = ("abs", "div", "less", "less_equal", "max", "min", "rem", "shift_right", "leading_zeros")


def _atan2(y: Value, x: Value) -> Value:
    def is_negative(x: Value) -> Value:
        return (x < 0) | (1 / x < 0)  # minus zero too

    slope = ops.where(ops.equal(abs(y), abs(x)), ops.cast(abs(y) > 0, y.dtype), abs(y / x))
    angle = call("Atan", slope.type, slope)
    angle = ops.where(is_negative(x), np.pi - angle, angle)
    return ops.where(is_negative(y), -angle, angle)


def _shifted(x: Value, count: Value, direction: str) -> Value:
    """ONNX shifts only unsigned integers, and says nothing of counts past their width."""
    bits = 8 * x.dtype.itemsize
    a, n = ops.cast(x, np.uint64), ops.cast(count, np.uint64)
    y = call("BitShift", (a + n).type, a, ops.minimum(n, bits - 1), direction=direction)
    return ops.cast(y * ops.cast(n < bits, np.uint64), x.dtype)


def _shift_right(x: Value, count: Value) -> Value:
    sign = -ops.cast(x < 0, x.dtype)
    return _shifted(x ^ sign, count, "RIGHT") ^ sign


def _high_mul(a: Value, b: Value) -> Value:
    product = ops.cast(a, np.int64) * ops.cast(b, np.int64)
    high = (product + 2**30) >> 31
    return ops.cast(high - ops.cast(ops.equal(high, 2**31), np.int64), np.int32)


def _round_shift(x: Value, count: Value) -> Value:
    count = count & (8 * x.dtype.itemsize - 1)
    mask = ~(ops.as_value(-1, x.dtype) << count)
    is_past_half = (x & mask) > (mask >> 1) + ops.cast(x < 0, x.dtype)
    return (x >> count) + ops.cast(is_past_half, x.dtype)


def _leading_zeros(x: Value) -> Value:
    powers = np.uint64(1) << np.arange(8 * x.dtype.itemsize, dtype=np.uint64)
    below = ops.unsqueeze(ops.cast(x, np.uint64), -1) < powers
    return ops.cast(ops.reduce("add", ops.cast(below, np.int32), -1), x.dtype)


FORMULAS: dict[str, Callable[..., Value]] = {
    "atan2": _atan2,
    "shift_left": lambda x, count: _shifted(x, count, "LEFT"),
    "shift_right": _shift_right,
    "leading_zeros": _leading_zeros,
    "high_mul": _high_mul,
    "round_shift": _round_shift,
}


def assertion(is_false: Value, message: str) -> Value:
    """True, or a failed run. ONNX has no such operator, so it reads past the end of a list."""
    with origin(message):
        return ops.gather(constant([True]), ops.cast(is_false, np.int64), negative=False)


def expand(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """One step. What it makes may need more of them."""
    op, y = node.op, node.outputs[0]
    if not isinstance(op, Broadcast | Control) and same(y.size, 0):  # few operators allow for it
        return ops.full(y.shape, 0, y.dtype)
    x = inputs[0] if inputs else y
    match op:
        case Elementwise(function) if function in FORMULAS:
            wide = (ops.cast(x, np.float32) if x.dtype == np.float16 else x for x in inputs)
            return ops.cast(FORMULAS[function](*wide), x.dtype)
        case Elementwise("rem") if x.dtype.kind != "f":
            return x - x / inputs[1] * inputs[1]
        case Elementwise("and" | "or" | "xor" | "equal"):
            return None
        case Composite():
            return None
        case Check(message):
            passed = assertion(ops.reduce("max", ~inputs[1]), message)
            return ops.broadcast_to(ops.where(passed, x, x), node.output.shape)
        case Lookup(table, dtype):
            return ops.gather(constant(np.frombuffer(table, dtype)), ops.cast(x, np.uint8))
        case Bitcast(dtype):
            return viewed(x, dtype)
        case Accumulate("mul", axis):
            return _running_product(x, axis)
    return _widened(node, inputs) if (simpler := op.expand(*inputs)) is None else simpler


def _widened(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """Engines compute on few integer types besides int32 and int64."""
    op, y = node.op, node.outputs[0]
    if isinstance(op, Where | Pad):
        dtype, places = y.dtype, range(isinstance(op, Where), len(inputs))
        if dtype in (np.int8, np.uint8):
            return None
    elif isinstance(op, COMPUTING):
        dtype, places = inputs[0].dtype, range(0, len(inputs), 1 + isinstance(op, Scatter))
    else:
        return None
    compares = isinstance(op, Order) or getattr(op, "function", None) in ORDERED
    if dtype.kind == "f" or dtype in (np.int32, np.int64) or (dtype == np.uint64 and compares):
        return None
    wide = np.int32 if dtype.itemsize < 4 else np.int64
    result = apply(op, *(ops.cast(x, wide) if i in places else x for i, x in enumerate(inputs)))
    return result > 0 if y.dtype == bool != result.dtype else ops.cast(result, y.dtype)


def _running_product(x: Value, axis: int) -> Value:
    def step(totals: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        product = [totals[0] * entries[0]]
        return product, product

    rows = ops.move_axis(x, axis, 0)
    _, (products,) = ops.scan(step, [ops.full(rows.shape[1:], 1, x.dtype)], [rows])
    return ops.move_axis(products, 0, axis)

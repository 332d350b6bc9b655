"""Primitives that ONNX lacks, or lacks for a type, in terms of those that it has."""

import itertools
from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from ferrule import ops
from ferrule.convert.nodes import call
from ferrule.graph import Node, Operand, Value, apply, constant, origin, same
from ferrule.ops.control import Control
from ferrule.ops.elementwise import Check, Elementwise, Lookup, Where, elementwise
from ferrule.ops.movement import Pad, Resample
from ferrule.ops.ordering import Accumulate, Order, Scatter
from ferrule.ops.products import Conv, MatMul
from ferrule.ops.reductions import LRN, Reduce, identity
from ferrule.ops.views import Broadcast
from ferrule.ops.windows import Pool

COMPUTING = Accumulate | Conv | Elementwise | MatMul | Order | Pool | Reduce | Scatter
ORDERED = ("abs", "div", "less", "less_equal", "max", "min", "rem", "shift_right", "leading_zeros")


def _log1p(x: Value) -> Value:
    """The quotient makes up for what the sum rounds away."""
    total = 1 + x
    is_plain = ops.equal(total, 1) | ops.equal(x, np.inf)
    return ops.where(is_plain, x, ops.log(total) * (x / (total - 1)))


def _atan2(y: Value, x: Value) -> Value:
    def is_negative(x: Value) -> Value:
        return (x < 0) | (1 / x < 0)  # minus zero too

    slope = ops.where(ops.equal(abs(y), abs(x)), ops.cast(abs(y) > 0, y.dtype), abs(y / x))
    angle = call("Atan", slope.type, slope)
    angle = ops.where(is_negative(x), np.pi - angle, angle)
    return ops.where(is_negative(y), -angle, angle)


def _round_away(x: Value) -> Value:
    is_tie = ops.equal(x - ops.floor(x), 0.5)
    return ops.where(is_tie, ops.where(x < 0, ops.floor(x), ops.ceil(x)), ops.round_even(x))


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
    "rsqrt": lambda x: 1 / ops.sqrt(x),
    "expm1": lambda x: ops.tanh(x / 2) * (ops.exp(x) + 1),
    "log1p": _log1p,
    "atan2": _atan2,
    "round_away": _round_away,
    "shift_left": lambda x, count: _shifted(x, count, "LEFT"),
    "shift_right": _shift_right,
    "leading_zeros": _leading_zeros,
    "high_mul": _high_mul,
    "round_shift": _round_shift,
    "rescale": lambda x, multiplier, count: ops.round_shift(ops.high_mul(x, multiplier), count),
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
        case Check(message):
            passed = assertion(ops.reduce("max", ~inputs[1]), message)
            return ops.broadcast_to(ops.where(passed, x, x), node.output.shape)
        case Lookup(table, dtype):
            return ops.gather(constant(np.frombuffer(table, dtype)), ops.cast(x, np.uint8))
        case Resample(axis):
            return _resample(axis, *inputs)
        case Accumulate("mul", axis):
            return _running_product(x, axis)
        case LRN():
            return _lrn(op, x)
        case Pool(function, window):
            taps = (seen for _, seen in _taps(x, window, identity(function, x.dtype)))
            return reduce(lambda a, b: elementwise(function, a, b), taps)
        case Conv():
            return _convolve(op, *inputs)
    return _widened(node, inputs)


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


def _resample(axis: int, x: Value, indices: Value, weights: Value) -> Value:
    def tap(t: int) -> Value:
        places = ops.clip(ops.squeeze(ops.narrow(indices, 1, t, 1), 1), 0, x.shape[axis] - 1)
        shape = [indices.shape[0], *[1] * (x.rank - 1 - axis)]
        factors = ops.reshape(ops.narrow(weights, 1, t, 1), shape)
        return ops.gather(x, places, axis, negative=False) * factors

    return reduce(Value.__add__, map(tap, range(indices.shape[1])))


def _running_product(x: Value, axis: int) -> Value:
    def step(totals: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        product = [totals[0] * entries[0]]
        return product, product

    rows = ops.move_axis(x, axis, 0)
    _, (products,) = ops.scan(step, [ops.full(rows.shape[1:], 1, x.dtype)], [rows])
    return ops.move_axis(products, 0, axis)


def _lrn(op: LRN, x: Value) -> Value:
    pads = [(op.before, op.after) if axis == op.axis else (0, 0) for axis in range(x.rank)]
    squares, size = ops.pad(x * x, pads), x.shape[op.axis]
    parts = (ops.narrow(squares, op.axis, i, size) for i in range(op.before + op.after + 1))
    return x / ops.power(op.bias + op.alpha * reduce(Value.__add__, parts), op.beta)


def padded(x: Value, window: ops.Window, fill: Operand) -> Value:
    """Unlike `ops.pad`, which can crop, this assumes nothing of pads that vary."""
    return apply(Pad(((0, 0), *window.pads, (0, 0))), x, ops.as_value(fill, x.dtype))


def _taps(x: Value, window: ops.Window, fill: float) -> Iterator[tuple[int, Value]]:
    """What every output pixel sees at each place of the window."""
    counts = window.output(x.shape[1:-1])
    image = padded(x, window, fill)
    for i, tap in enumerate(itertools.product(*map(range, window.size))):
        seen = image
        for axis, t in enumerate(tap):
            start, stride = t * window.dilations[axis], window.strides[axis]
            seen = ops.slice_axis(seen, axis + 1, start, start + counts[axis] * stride, stride)
        yield i, seen


def _convolve(op: Conv, x: Value, weights: Value) -> Value:
    """ONNX's convolutions take floats or bytes. Wider integers get a product for each tap."""
    depth, outputs = weights.shape[-2:]
    filters = ops.reshape(weights, [-1, depth, op.groups, outputs // op.groups])

    def product(i: int, seen: Value) -> Value:
        rows = ops.reshape(seen, [*seen.shape[:-1], op.groups, 1, depth])
        y = ops.matmul(rows, ops.transpose(ops.narrow(filters, 0, i, 1), [0, 2, 1, 3]))
        return ops.reshape(y, [*seen.shape[:-1], outputs])

    return reduce(Value.__add__, itertools.starmap(product, _taps(x, op.window, op.fill)))

"""How far each element of a fused step may lie from its reference.

A step's inputs are exact. Each node passes on the doubt in its operands and adds its own roundings.
So cancellation widens the bound just where it occurs, and an integer may differ only if a float
that it came from was within its doubt of a rounding boundary. docs/validation.md has the table.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ferrule.graph import Array, Graph, Op, Value
from ferrule.graph.values import compute
from ferrule.ops.custom import Custom
from ferrule.ops.elementwise import Cast, Check, Elementwise
from ferrule.ops.movement import Resample
from ferrule.ops.ordering import Accumulate
from ferrule.ops.products import Conv, MatMul
from ferrule.ops.reductions import LRN, Reduce, Softmax
from ferrule.ops.windows import Pool, Window
from ferrule.validate.distances import distance, peak

# These count roundings: multiples of the type's epsilon.
EXACT = ("neg", "abs", "max", "min", "rem", "floor", "ceil", "round", "round_away")
ARITHMETIC = ("add", "sub", "mul", "div", "sqrt")  # one each, so that kernels may fuse them
APPROXIMATION = 8  # any other function: see docs/accuracy.md
WINOGRAD = 64  # of the sizes near a window
WINOGRAD_IN_WINDOW = 1024  # of `window_norms`
CUSTOM = 64
LONGEST_SUM = 1024  # a longer reduction must widen its total, so it earns no more


class Ball(NamedTuple):
    """The reference's value, and how far off each element may be. None means not at all."""

    center: Array
    radius: Array | None = None


def bound(body: Graph, arrays: Sequence[Array]) -> Ball:
    balls = {x: Ball(array) for x, array in zip(body.inputs, arrays, strict=True)}
    unread = Counter({x: len(readers) for x, readers in body.readers.items()})

    def ball(x: Value) -> Ball:
        return balls[x] if x.data is None else Ball(x.data)

    with np.errstate(all="ignore"):
        for node in body.nodes:
            balls[node.output] = _through(node.op, [ball(x) for x in node.inputs])
            unread.subtract(set(node.inputs))
            balls = {x: known for x, known in balls.items() if unread[x]}
    return ball(body.outputs[0])


def rounds(op: Op) -> bool:
    """Whether a float result of this primitive may be inexact."""
    if isinstance(op, Elementwise | Reduce | Pool):
        return op.function not in EXACT
    return isinstance(op, Accumulate | Conv | Custom | LRN | MatMul | Resample | Softmax)


def _through(op: Op, xs: list[Ball]) -> Ball:
    (y,) = compute(op, *(x.center for x in xs))
    if isinstance(op, Softmax):
        return Ball(y, _softmax(op, xs[0]) + np.finfo(y.dtype).tiny)
    radius = _spread(op, xs, y) if any(x.radius is not None for x in xs) else None
    if y.dtype.kind == "f" and rounds(op):
        info, size = np.finfo(y.dtype), abs(y.astype(np.float64))
        size = size if radius is None else size + radius
        own = _roundings(op, [x.center for x in xs], size) * float(info.eps)
        own = own if op.name in ARITHMETIC else own + float(info.tiny)
        own = np.where(np.isfinite(y), np.where(np.isnan(own), np.inf, own), 0)
        radius = own if radius is None else own + radius
    return Ball(y, radius if radius is not None and radius.any() else None)


def _spread(op: Op, xs: list[Ball], y: Array) -> Array:
    """How far doubt in the operands can move the result: most of all at the ends of that doubt."""
    radii = [np.zeros(()) if x.radius is None else x.radius for x in xs]
    match op:
        case Check():
            return np.broadcast_to(radii[0], y.shape)
        case Elementwise("sin" | "cos"):
            return np.minimum(radii[0], 2)
        case Elementwise("equal"):
            doubt = radii[0] + radii[1]
            return np.asarray((doubt > 0) & (distance(xs[0].center, xs[1].center) <= doubt), float)
        case MatMul():  # its terms have mixed signs, so no one corner is the worst
            a, b = (abs(x.center.astype(np.float64)) for x in xs)
            da, db = np.broadcast_to(radii[0], a.shape), np.broadcast_to(radii[1], b.shape)
            doubt = da @ (b + db) + a @ db
            return np.where(np.isfinite(y), np.where(np.isnan(doubt), np.inf, doubt), 0)
        case Reduce("mul"):
            xs, y = [Ball(abs(xs[0].center), radii[0])], abs(y)
    spread = np.zeros(y.shape)
    for corner in itertools.product(*map(_ends, xs)):
        spread = np.maximum(spread, distance(compute(op, *corner)[0], y))
    if op.name == "div":  # it has a pole between the ends
        return np.where((radii[1] > 0) & (abs(xs[1].center) <= radii[1]), np.inf, spread)
    return spread


def _ends(x: Ball) -> list[Array]:
    center, radius = x
    if radius is None:
        return [center]
    ends = [np.asarray(center + sign * radius) for sign in (-1, 1)]
    if center.dtype.kind != "f":
        ends = [np.clip(end, 0, 1) if center.dtype == bool else end for end in ends]
        return [np.where(radius > 0, Cast(center.dtype).evaluate(end), center) for end in ends]
    most = np.where(np.isinf(center), np.inf, np.finfo(center.dtype).max)  # masks lie at the limit
    return [
        np.where(np.isinf(radius), far, np.clip(end, -most, most)).astype(center.dtype)
        for end, far in zip(ends, (-np.inf, np.inf), strict=True)
    ]


def _roundings(op: Op, xs: list[Array], size: Array) -> Array:
    """A node's own error, in epsilons, given the size of its result."""

    def summed(count: int, *terms: Array) -> Array:
        """Roundings of mixed signs grow as a square root. Those of like terms can all agree."""
        return (2 + math.sqrt(count) / 2) * compute(op, *terms)[0] + count / 4 * size

    def sizes(i: int) -> Array:
        return abs(xs[i].astype(np.float64))

    match op:
        case MatMul():
            return summed(xs[0].shape[-1], sizes(0), sizes(1))
        case Conv():
            direct = summed(math.prod(xs[1].shape[:-1]), sizes(0), sizes(1))
            return direct + _winograd(op, sizes(0), sizes(1))
        case Resample():
            return summed(xs[1].shape[1], sizes(0), xs[1], sizes(2))
        case Pool():
            return summed(math.prod(op.window.size), sizes(0))
        case Reduce() | Accumulate():
            axes = op.axes if isinstance(op, Reduce) else [op.axis]
            count = math.prod(xs[0].shape[axis] for axis in axes)
            return (
                count * size if op.function == "mul" else summed(min(count, LONGEST_SUM), sizes(0))
            )
        case LRN():
            count = min(op.before + op.after + 1, xs[0].shape[op.axis])
            return (APPROXIMATION + count * abs(op.beta)) * size
        case Custom():
            return np.asarray(CUSTOM * peak(size))
        case Elementwise("add" | "sub" | "mul"):
            return np.where(_is_certain(op, *xs), 0, size)
    return size if op.name in ARITHMETIC else APPROXIMATION * size


def _is_certain(op: Op, a: Array, b: Array) -> Array:
    """Where a result is exact, as for whole numbers, or absorbs one term, as a mask does."""
    y, wide = op.evaluate(a, b), np.longdouble if a.dtype == np.float64 else np.float64
    is_exact = op.evaluate(a.astype(wide), b.astype(wide)) == y
    is_absorbed = np.minimum(abs(a), abs(b)) < np.finfo(a.dtype).eps / 8 * np.abs(y)
    return np.asarray(is_exact | (is_absorbed & (op.name != "mul")))


def _winograd(op: Conv, x: Array, weights: Array) -> Array | float:
    """Its transforms mix in pixels up to two strides away, unless those are far larger."""
    if not op.suits_winograd:
        return 0
    own = WINOGRAD_IN_WINDOW * window_norms(op, x, weights)
    step = op.window.strides[0]
    rows, columns = ((before + 2 * step, after + 2 * step) for before, after in op.window.pads)
    down = Window.of([3 + 4 * step, 1], [step, 1], pads=[rows, (0, 0)])
    across = Window.of([1, 3 + 4 * step], [1, step], pads=[(0, 0), columns])
    for window in (down, across):
        x = np.maximum(Pool("max", window).evaluate(x), 0)
    return np.asarray(np.fmin(own, WINOGRAD * (x @ weights.max((0, 1)))))


def window_norms(op: Conv, x: Array, weights: Array) -> Array:
    """For each output, its window's L2 norm times its filter's, with channels scaled alike."""
    squares = np.square(weights, dtype=np.float64)
    scales = np.maximum(squares.sum((0, 1, 3)), np.finfo(np.float32).tiny)
    energies = Pool("add", op.window).evaluate(np.square(x, dtype=np.float64) @ scales[:, None])
    return np.asarray(np.sqrt(energies * (squares / scales[:, None]).sum((0, 1, 2))))


def _softmax(op: Softmax, x: Ball) -> Array:
    """The worst case for an element is that its logit moves one way, and all others the other."""
    epsilon = float(np.finfo(x.center.dtype).eps)
    logs = replace(op, log=True).evaluate(x.center.astype(np.float64))
    doubt = 2 * epsilon * abs(logs)  # shifting and scaling round the logit
    doubt = doubt if x.radius is None else doubt + abs(op.beta) * x.radius
    doubt = np.where(np.isfinite(logs), doubt, 0)
    less, more = (np.exp(logs + sign * doubt).sum(op.axis, keepdims=True) for sign in (-1, 1))
    count = min(logs.shape[op.axis], LONGEST_SUM)
    moved = doubt + np.maximum(np.log(more), -np.log(less)) + (APPROXIMATION + count / 4) * epsilon
    radius = moved if op.log else np.exp(logs + moved) - np.exp(logs)
    return np.where(np.isfinite(logs), np.where(np.isnan(radius), np.inf, radius), 0)

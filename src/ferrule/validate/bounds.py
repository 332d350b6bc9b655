"""How far each element of a fused step may lie from its reference.

A step's inputs are exact. Each node passes on the doubt in its operands and adds its own roundings.
So cancellation widens the bound just where it occurs, and an integer may differ only if a float
that it came from was within its doubt of a rounding boundary. docs/validation.md has the table.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ferrule.graph import Array, Graph, Op, Value
from ferrule.graph.primitive import APPROXIMATION, compute
from ferrule.ops.elementwise import Cast, Check, Elementwise
from ferrule.ops.products import MatMul
from ferrule.ops.reductions import Reduce, Softmax
from ferrule.ops.rounding import LONGEST_SUM
from ferrule.validate.distances import distance

ARITHMETIC = ("add", "sub", "mul", "div", "sqrt")  # these are right even among denormals


class Ball(NamedTuple):
    """The reference's value, and how far off each element may be. None means not at all."""

    center: Array
    radius: Array | None = None


def bound(body: Graph, arrays: Sequence[Array]) -> Ball:
    balls = {x: Ball(array) for x, array in zip(body.inputs, arrays, strict=True)}
    unread = Counter({x: len(readers) for x, readers in body.readers.items()})

    def ball(x: Value) -> Ball:
        return Ball(x.constant.read()) if x.constant else balls[x]

    with np.errstate(all="ignore"):
        for node in body.nodes:
            balls[node.output] = _through(node.op, [ball(x) for x in node.inputs])
            unread.subtract(set(node.inputs))
            balls = {x: known for x, known in balls.items() if unread[x]}
    return ball(body.outputs[0])


def _through(op: Op, xs: list[Ball]) -> Ball:
    (y,) = compute(op, *(x.center for x in xs))
    if isinstance(op, Softmax):
        return Ball(y, _softmax(op, xs[0]) + np.finfo(y.dtype).tiny)
    radius = _spread(op, xs, y) if any(x.radius is not None for x in xs) else None
    if y.dtype.kind == "f" and op.rounds:
        info, size = np.finfo(y.dtype), abs(y.astype(np.float64))
        size = size if radius is None else size + radius
        own = op.error([x.center for x in xs], size) * float(info.eps)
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

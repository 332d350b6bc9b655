"""Cheaper forms, with the same results, of the float arithmetic between 8-bit tensors."""

import math
from collections.abc import Iterable

import numpy as np

from ferrule import ops
from ferrule.graph import Graph, Node, Value, apply, same
from ferrule.ops.elementwise import (
    FUNCTIONS,
    Cast,
    Elementwise,
    Lookup,
    Pointwise,
    RoundTo,
    pointwise,
    scalar_of,
    tabulate,
)
from ferrule.passes.magnitudes import reach
from ferrule.passes.patterns import AnyValue, Number, OpPattern, call, rule
from ferrule.passes.quantization import BYTES

LOOKUP_COST = 12  # in instructions for each vector
LONGEST_CHAIN = 40

X = AnyValue("x")


def tabulate_chains(graph: Graph) -> Graph:
    """A costly function from one 8-bit tensor to another is a table of 256 entries."""

    def look_up(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if not isinstance(node.op, Pointwise) or node.output.dtype not in BYTES:
            return None
        y, chain = apply(node.op, *inputs), dict[Node, None]()
        root = _root(y, chain, LONGEST_CHAIN)
        if root is None or sum(map(_cost, chain)) < LOOKUP_COST:
            return None
        return tabulate(root, lambda every: _replayed(chain, {root: every})[y])

    return graph.rewrite(look_up)


def _root(x: Value, chain: dict[Node, None], depth: int) -> Value | None:
    """The earliest 8-bit tensor that alone decides `x`. The nodes in between join `chain`."""
    if x.node and isinstance(x.op, Pointwise) and not x.op.can_fail and depth:
        inner = dict[Node, None]()
        moving = {y for y in x.operands if scalar_of(y) is None}
        roots = {_root(y, inner, (depth - 1) // len(moving)) for y in moving}
        if len(roots) == 1 and (root := roots.pop()) is not None and same(root.shape, x.shape):
            chain |= inner | {x.node: None}
            return root
    return x if x.dtype in BYTES and not x.constant else None


def _cost(node: Node) -> int:
    if isinstance(node.op, Elementwise) and FUNCTIONS[node.op.function].error > 1:
        return LOOKUP_COST
    return {"div": 4, "rescale": 8}.get(node.op.name, 6 if isinstance(node.op, Lookup) else 1)


def _replayed(chain: Iterable[Node], new: dict[Value, Value]) -> dict[Value, Value]:
    for node in chain:
        operands = (new[x] if x in new else ops.reshape(x, ()) for x in node.inputs)
        new[node.output] = pointwise(node.op, *operands)
    return new


@rule(call(Cast, call("add", call("round", X), AnyValue("zero"))))
def round_to(op: Cast, x: Value, zero: Value) -> Value | None:
    """Rounding, adding a zero point and saturating take fewer steps together."""
    if x.dtype != np.float32 or op.dtype.kind not in "iu" or op.dtype.itemsize > 2:
        return None
    if not _is_small_integer(zero):
        return None
    return apply(RoundTo(op.dtype, reach(x)), x, ops.cast(zero, np.int32))


def _is_small_integer(x: Value) -> bool:
    if (known := x.data) is not None:
        return bool(((known == np.rint(known)) & (abs(known) < 2**16)).all())
    return isinstance(x.op, Cast) and x.operands[0].dtype in BYTES


def _widened(zero: Number | int) -> OpPattern:
    return call(Cast, call(RoundTo, X, zero, name="rounding"), name="widening")


CENTERED = call("sub", _widened(Number("zero")), Number("zero")), _widened(0)


def skip_round_trips(graph: Graph) -> Graph:
    """A tensor that is quantized only to be dequantized again can stay in floats."""

    def stay(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if node.op != Cast(np.dtype(np.float32)):
            return None
        found = next(filter(None, (form.match(inputs[0]) for form in CENTERED)), None)
        if not found or found["widening"].dtype != np.int32 or math.isinf(found["rounding"].reach):
            return None
        old = node.inputs[0]  # if another node reads the integers, they are made anyway
        while len(graph.readers[old]) == 1 and not isinstance(old.op, RoundTo):
            old = old.operands[0]
        if len(graph.readers[old]) > 1:
            return None
        limits, zero = np.iinfo(found["rounding"].dtype), found.get("zero", 0)
        steps = ops.round_even(ops.clip(found["x"], limits.min - zero, limits.max - zero))
        return steps + 0  # integers have no -0

    return graph.rewrite(stay)


@rule(call("add", call("sub", X, AnyValue("a")), AnyValue("b")))
def merge_offsets(x: Value, a: Value, b: Value) -> Value | None:
    """A product's correction for its zero point joins its bias."""
    return x + (b - a) if x.dtype.kind == "i" and a.constant and b.constant else None

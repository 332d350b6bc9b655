"""Lowering `Quantize`, `Dequantize` and the other composites to plain arithmetic.

It decides which sums are taken in integers, and so belongs to a model's meaning: it runs right
after importing, for both engines. Constant weights that feed floats keep their weight format.
"""

import numpy as np

from ferrule import ops
from ferrule.graph import Graph, Node, Value, apply, apply_many, same
from ferrule.graph.graph import Rule
from ferrule.ops.composite import Composite
from ferrule.ops.control import Control, all_nodes
from ferrule.ops.products import Conv, MatMul
from ferrule.ops.quantization import Dequantize, Exact, Quantize, centered
from ferrule.ops.windows import Pool
from ferrule.passes.one_rescale import rescale_once
from ferrule.passes.patterns import AnyValue, OpPattern, call, first_of, rule

BYTES = (np.dtype(np.int8), np.dtype(np.uint8))


def lower_quantization(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Composite) for node in all_nodes(graph)):
        return graph
    rules = first_of(dequantize_last, cancel, integer_product, rescale_once)
    for step in (take_exact, rules, expand):
        graph = everywhere(graph, step)
    return graph


def everywhere(graph: Graph, step: Rule) -> Graph:
    """Rewrite inside branches and loops too."""

    def inside(node: Node, inputs: tuple[Value, ...]) -> Value | tuple[Value, ...] | None:
        if isinstance(node.op, Control):
            return apply_many(node.op.with_bodies(lambda body: everywhere(body, step)), *inputs)
        return step(node, inputs)

    return graph.rewrite(inside)


def _dequantized(name: str) -> OpPattern:
    parts = (AnyValue(name + part) for part in ("", "_scale", "_zero"))
    return call(Dequantize, *parts, name=f"{name}_format")


@rule(call(Exact, AnyValue("exact"), AnyValue("approximate")))
def take_exact(exact: Value) -> Value:
    return exact


def dequantize_last(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """move(dequantize(x)) == dequantize(move(x)), which moves fewer bytes."""
    if not inputs or not isinstance(first := inputs[0].op, Dequantize):
        return None
    stored, scale, zero = inputs[0].operands
    if isinstance(node.op, Pool) and node.op.function == "max" and _is_uniform(scale, zero):
        return apply(first, apply(node.op, stored), scale, zero)
    return first.followed_by(node.op, inputs[0].operands, inputs[1:])


@rule(call(Quantize, _dequantized("x"), AnyValue("scale"), AnyValue("zero")))
def cancel(
    op: Quantize, x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value
) -> Value | None:
    pairs = (x_scale, scale), (x_zero, zero)
    are_alike = all(a.dtype == b.dtype and ops.scalar_of(a) == ops.scalar_of(b) for a, b in pairs)
    is_exact = scale.dtype == np.float32 and op.bits == 8 * x.dtype.itemsize <= 16
    return x if are_alike and is_exact and _is_uniform(scale, zero) and zero.constant else None


@rule(*(call(op, _dequantized("a"), _dequantized("b")) for op in (Conv, MatMul)))
def integer_product(
    op: Conv | MatMul,
    a_format: Dequantize,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b_format: Dequantize,
    b: Value,
    b_scale: Value,
    b_zero: Value,
) -> Value | None:
    """Scales that are the same for all the terms of a sum factor out of it."""
    if (
        a_format.block
        or b_format.block
        or not all(x.dtype in BYTES for x in (a, b, a_zero, b_zero))
    ):
        return None
    rows, columns = [a.rank - 2] if isinstance(op, MatMul) else [], [b.rank - 1]
    if not _varies_only_along(a_scale, rows) or not _varies_only_along(b_scale, columns):
        return None
    sums = apply(op, centered(a, a_zero), centered(b, b_zero))
    return ops.cast(sums, np.float32) * (
        ops.cast(a_scale, np.float32) * ops.cast(b_scale, np.float32)
    )


def expand(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    is_folded = all(x.constant for x in inputs)
    return node.op.expand(*inputs) if isinstance(node.op, Composite) and not is_folded else None


def _is_uniform(scale: Value, zero: Value) -> bool:
    """Whether one scale, known to be positive, and one zero point serve every element."""
    return (ops.scalar_of(scale) or 0) > 0 and same(zero.size, 1)


def _varies_only_along(x: Value, axes: list[int]) -> bool:
    return all(same(dim, 1) or axis in axes for axis, dim in enumerate(x.shape))

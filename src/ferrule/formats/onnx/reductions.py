"""Reductions, running totals and the softmax family."""

import math
from collections.abc import Callable

from ferrule import ops
from ferrule.formats.common.picks import arg_extreme
from ferrule.formats.onnx.arguments import dim_of, floating, given
from ferrule.formats.onnx.registry import Ints, importer
from ferrule.graph import Value, size_of
from ferrule.ops.elementwise import Elementwise
from ferrule.ops.reductions import Reduce

Reduction = Callable[[Value, tuple[int, ...]], Value]  # it keeps the reduced axes


def reduction(name: str, function: Reduction, axes_input_since: int = 18) -> None:
    def run(x: Value, axes: Ints | None, keepdims: int) -> Value:
        wrapped = ops.wrap_axes(axes, x.rank)
        result = ops.as_type(function(x, wrapped), x.dtype)
        return result if keepdims else ops.squeeze(result, wrapped)

    @importer(name)
    def by_attribute(x: Value, *, axes: Ints = (), keepdims: int = 1) -> Value:
        return run(x, axes or None, keepdims)

    @importer(name, since=axes_input_since)
    def by_input(
        x: Value, axes: Value | None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        if (axes := given(axes)) is None:
            return run(x, () if noop_with_empty_axes else None, keepdims)
        return run(x, ops.ints(axes), keepdims)


def total(x: Value, axes: tuple[int, ...]) -> Value:
    return ops.reduce("add", x, axes, True)


def sum_of_squares(x: Value, axes: tuple[int, ...]) -> Value:
    return total(x * x, axes)


def log_sum_exp(x: Value, axes: tuple[int, ...]) -> Value:
    wide = floating(x)
    top = ops.reduce("max", wide, axes, True)
    shift = ops.where(abs(top) < math.inf, top, 0)
    return ops.log(total(ops.exp(wide - shift), axes)) + shift


reduction("ReduceSum", total, axes_input_since=13)
reduction("ReduceProd", lambda x, axes: ops.reduce("mul", x, axes, True))
reduction("ReduceMax", lambda x, axes: ops.reduce("max", x, axes, True))
reduction("ReduceMin", lambda x, axes: ops.reduce("min", x, axes, True))
reduction("ReduceMean", lambda x, axes: ops.mean(x, axes, True))
reduction("ReduceL1", lambda x, axes: total(abs(x), axes))
reduction("ReduceL2", lambda x, axes: ops.sqrt(sum_of_squares(floating(x), axes)))
reduction("ReduceSumSquare", sum_of_squares)
reduction("ReduceLogSum", lambda x, axes: ops.log(total(floating(x), axes)))
reduction("ReduceLogSumExp", log_sum_exp)


def _arg_extreme(function: str, x: Value, axis: int, keepdims: int, last: int = 0) -> Value:
    """As in ONNX Runtime, a NaN wins only if it comes first."""
    place = arg_extreme(function, x, axis, True, bool(last))
    if x.dtype.kind == "f":
        first = ops.narrow(x, axis, 0, 1)
        place = ops.where(ops.equal(first, first), place, 0)
    return place if keepdims else ops.squeeze(place, axis)


@importer("ArgMax")
def arg_max(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return _arg_extreme("max", x, axis, keepdims, select_last_index)


@importer("ArgMin")
def arg_min(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return _arg_extreme("min", x, axis, keepdims, select_last_index)


def running(name: str, function: str, start: int) -> None:
    @importer(name)
    def accumulate(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        place, order = ops.wrap_axis(int(dim_of(axis)), x.rank), -1 if reverse else 1
        terms = ops.slice_axis(x, place, None, None, order)
        if exclusive and x.size:
            terms = ops.pad(
                terms, [(1, -1) if i == place else (0, 0) for i in range(x.rank)], start
            )
        return ops.slice_axis(ops.accumulate(function, terms, place), place, None, None, order)


running("CumSum", "add", 0)
running("CumProd", "mul", 1)


def over_flattened(function: Callable[[Value, int], Value], x: Value, axis: int) -> Value:
    """`function` over all the axes from `axis` on, taken as one."""
    axis = ops.wrap_axis(axis, x.rank)
    rows = ops.reshape(x, [*x.shape[:axis], size_of(x.shape[axis:])])
    return ops.reshape(function(rows, -1), x.shape)


def softmax_like(name: str, function: Callable[[Value, int], Value]) -> None:
    @importer(name)
    def flattened(x: Value, *, axis: int = 1) -> Value:
        return over_flattened(function, x, axis)

    @importer(name, since=13)
    def on_one_axis(x: Value, *, axis: int = -1) -> Value:
        return function(x, axis)


def spelled_log_softmax(shifted: Value, logarithm: Value) -> Value | None:
    """s - log(sum(exp(s))) where s = x - max(x), as the primitive, which is accurate near zero."""
    if logarithm.op != Elementwise("log") or shifted.op != Elementwise("sub"):
        return None
    (sums,), (x, top) = logarithm.operands, shifted.operands
    if not isinstance(op := sums.op, Reduce) or op.function != "add" or len(op.axes) != 1:
        return None
    (powers,) = sums.operands
    steps = [(y.op, y.operands) for y in (top, powers)]
    matches = steps == [(Reduce("max", op.axes), (x,)), (Elementwise("exp"), (shifted,))]
    return ops.log_softmax(x, op.axes[0]) if matches else None


def hardmax(x: Value, axis: int) -> Value:
    first = _arg_extreme("max", x, axis, True)
    return ops.as_type(ops.equal(ops.positions(x.shape)[axis], first), x.dtype)


softmax_like("Softmax", ops.softmax)
softmax_like("LogSoftmax", ops.log_softmax)
softmax_like("Hardmax", hardmax)

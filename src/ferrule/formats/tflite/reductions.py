"""Operators that combine or rank the elements along axes."""

from collections.abc import Sequence

import numpy as np

from ferrule import ops
from ferrule.formats.common.checks import single_size
from ferrule.formats.common.picks import arg_extreme
from ferrule.formats.tflite.rounding import fixed_point, requantize, rescale_by, store
from ferrule.formats.tflite.table import on_reals, on_stored, on_tensors
from ferrule.formats.tflite.tensors import Spec, Tensor, single
from ferrule.graph import Value, size_of


def _axes(x: Value, axes: Value) -> list[int]:
    """LiteRT ignores the axes of a scalar."""
    return ops.ints(axes) if x.rank else []


def _register(name: str, function: str) -> None:
    @(on_reals if function in ("add", "mul") else on_stored)(name)
    def reduce(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        return ops.reduce(function, x, _axes(x, axes), keep_dims)


def _register_arg(name: str, function: str) -> None:
    @on_stored(name, hints=["output_type"])
    def arg_reduce(x: Value, axis: Value, *, out: Spec) -> Value:
        return ops.cast(arg_extreme(function, x, single(axis), keepdims=False), out.dtype)


_register("SUM", "add")
_register("REDUCE_PROD", "mul")
_register("REDUCE_MAX", "max")
_register("REDUCE_MIN", "min")
_register("REDUCE_ANY", "max")
_register("REDUCE_ALL", "min")
_register_arg("ARG_MAX", "max")
_register_arg("ARG_MIN", "min")


@on_reals("MEAN")
def mean(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    wide = x if x.dtype.kind == "f" else ops.cast(x, np.int64)
    return ops.as_type(ops.mean(wide, _axes(x, axes), keep_dims), x.dtype)


@on_tensors("SUM")
def quantized_sum(x: Tensor, axes: Tensor, *, out: Spec, keep_dims: bool = False) -> Value:
    total = ops.reduce("add", x.centered(), _axes(x.value, axes.value), keep_dims)
    return store(requantize(total, x.scale / out.scale), out)


@on_tensors("MEAN")
def quantized_mean(x: Tensor, axes: Tensor, *, out: Spec, keep_dims: bool = False) -> Value:
    """The division by the count goes into the multiplier, which keeps as many bits as it can."""
    reduced = ops.wrap_axes(_axes(x.value, axes.value), x.value.rank)
    count = ops.as_value(size_of(x.value.shape[axis] for axis in reduced), np.int64)
    q, exponent = map(int, fixed_point(x.scale / out.scale))
    shift = ops.clip(63 - ops.leading_zeros(count), 0, min(32, 31 + exponent))
    multiplier = ops.cast((ops.as_value(q, np.int64) << shift) / count, np.int32)
    total = ops.reduce("add", x.centered(), reduced, keep_dims)
    return store(rescale_by(total, multiplier, exponent - ops.cast(shift, np.int32)), out)


@on_reals("CUMSUM")
def cumsum(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    def step(totals: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        after = [totals[0] + entries[0]]
        return after, totals if exclusive else after

    direction = -1 if reverse else 1
    rows = ops.slice_axis(ops.move_axis(x, single(axis), 0), 0, None, None, direction)
    _, (sums,) = ops.scan(step, [ops.full(rows.shape[1:], 0, x.dtype)], [rows])
    return ops.move_axis(ops.slice_axis(sums, 0, None, None, direction), 0, single(axis))


@on_stored("TOPK_V2")
def top_k(x: Value, k: Value, *, outputs: list[Spec]) -> list[Value]:
    """Of equal elements the first comes first."""
    count = single_size(k)
    ops.expect(x.rank and 0 <= count <= x.shape[-1], f"k is {count} for shape {list(x.shape)}")
    places = ops.argsort(x, descending=True, count=count)
    return [ops.gather_elements(x, places, -1, negative=False), ops.cast(places, outputs[-1].dtype)]


@on_stored("BUCKETIZE")
def bucketize(x: Value, *, boundaries: Sequence[float] = ()) -> Value:
    wide = ops.cast(ops.unsqueeze(x, -1), np.float64)
    return ops.reduce("add", ops.cast(~(wide < np.array(boundaries, float)), np.int32), -1)

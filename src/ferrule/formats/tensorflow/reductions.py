"""Reductions, running totals and the softmax family."""

import numpy as np

from ferrule import ops
from ferrule.formats.common.checks import single
from ferrule.formats.common.picks import arg_extreme
from ferrule.formats.tensorflow.registry import importer
from ferrule.graph import DType, Value

INT64 = np.dtype(np.int64)
LOSS = {"loss": "T", "backprop": "T"}


def _reduction(name: str, function: str) -> None:
    @importer(name, gives="bool" if name in ("All", "Any") else "T")
    def reduce(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        return ops.reduce(function, x, ops.ints(axes), keep_dims)


def _arg_reduction(name: str, function: str) -> None:
    @importer(name, gives="output_type=int64")
    def arg_reduce(x: Value, axis: Value, *, output_type: DType = INT64) -> Value:
        return ops.cast(arg_extreme(function, x, single(axis), keepdims=False), output_type)


def _running(name: str, function: str, start: int) -> None:
    @importer(name)
    def accumulate(
        x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False
    ) -> Value:
        along, step = ops.wrap_axis(single(axis), x.rank), -1 if reverse else 1
        y = ops.slice_axis(x, along, None, None, step)
        if exclusive:
            y = ops.pad(y, [(1, -1) if i == along else (0, 0) for i in range(x.rank)], start)
        return ops.slice_axis(ops.accumulate(function, y, along), along, None, None, step)


_reduction("Sum", "add")
_reduction("Prod", "mul")
_reduction("Max", "max")
_reduction("Min", "min")
_reduction("Any", "max")
_reduction("All", "min")
_arg_reduction("ArgMax", "max")
_arg_reduction("ArgMin", "min")
_running("Cumsum", "add", 0)
_running("Cumprod", "mul", 1)


@importer("Mean")
def mean(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    wide = x if x.dtype.kind == "f" else ops.cast(x, np.int64)
    return ops.as_type(ops.mean(wide, ops.ints(axes), keep_dims), x.dtype)


@importer("EuclideanNorm")
def norm(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    return ops.sqrt(ops.reduce("add", x * x, ops.ints(axes), keep_dims))


@importer("L2Loss")
def l2_loss(x: Value) -> Value:
    return ops.reduce("add", x * x * 0.5)


@importer("Softmax")
def softmax(x: Value) -> Value:
    return ops.softmax(x)


@importer("LogSoftmax")
def log_softmax(x: Value) -> Value:
    return ops.log_softmax(x)


@importer("SoftmaxCrossEntropyWithLogits", gives=LOSS)
def cross_entropy(x: Value, labels: Value) -> list[Value]:
    return [-ops.reduce("add", labels * ops.log_softmax(x), -1), ops.softmax(x) - labels]


@importer("SparseSoftmaxCrossEntropyWithLogits", gives=LOSS)
def sparse_cross_entropy(x: Value, labels: Value) -> list[Value]:
    places = ops.unsqueeze(ops.cast(labels, np.int64), 1)
    loss = -ops.gather_elements(ops.log_softmax(x), places, 1, negative=False)
    hot = ops.as_type(ops.equal(places, ops.iota(x.shape[1])), x.dtype)
    return [ops.squeeze(loss, 1), ops.softmax(x) - hot]

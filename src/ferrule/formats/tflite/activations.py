"""Activations."""

from ferrule import ops
from ferrule.formats.tflite.table import on_reals
from ferrule.graph import Value

on_reals("RELU")(lambda x: ops.maximum(x, 0))
on_reals("LOGISTIC")(lambda x: ops.sigmoid(x))
on_reals("SOFTMAX")(lambda x, *, beta: ops.softmax(x, -1, beta))


@on_reals("MEAN")
def mean(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    return ops.mean(x, ops.ints(axes), keep_dims)

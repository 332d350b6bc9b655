"""Normalizations. Statistics are taken in float32 at least, whatever `stash_type` allows."""

from collections.abc import Iterable

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.arguments import along, channels_first
from ferrule.formats.onnx.messages import TensorProto
from ferrule.formats.onnx.registry import Ints, expect_one_of, importer
from ferrule.formats.onnx.tensors import dtype_of
from ferrule.graph import Value


def standardize(x: Value, axes: Iterable[int], epsilon: float) -> tuple[Value, Value, Value]:
    """`x` with mean 0 and variance 1; its mean; and the inverse of its standard deviation."""
    axes = tuple(axes)
    mean = ops.mean(x, axes, True)
    centred = x - mean
    inverse = ops.rsqrt(ops.mean(centred * centred, axes, True) + epsilon)
    return centred * inverse, mean, inverse


def stashed(x: Value, stash_type: int) -> Value:
    return ops.cast(x, np.float64) if stash_type == TensorProto.DOUBLE else x


def per_channel(parameter: Value, x: Value) -> Value:
    """One number for each entry of axis 1, in the type of `x`."""
    count = x.shape[1] if x.rank > 1 else 1
    ops.expect(parameter.size == count, f"{parameter.size} parameters for {count} channels")
    return along(ops.as_type(parameter, x.dtype), min(1, x.rank - 1), x.rank)


@importer("BatchNormalization", since=7)
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,  # only for training
    spatial: int = 1,
    training_mode: int = 0,
    outputs: int,
) -> Value:
    ops.expect(not training_mode and outputs == 1, "training mode is not supported")
    scale, bias, mean, variance = (
        per_channel(p, x) if spatial or p.rank == 1 else ops.as_type(p, x.dtype)
        for p in (scale, bias, mean, variance)
    )
    factor = scale * ops.rsqrt(variance + epsilon)
    return x * factor + (bias - mean * factor)


@importer("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    y, _, _ = standardize(x, range(2, x.rank), epsilon)
    return y * per_channel(scale, y) + per_channel(bias, y)


def standardize_groups(x: Value, groups: int, epsilon: float) -> Value:
    """The result has the shape [batch, groups, the rest]."""
    fits = x.rank >= 2 and groups > 0 and x.shape[1] % groups == 0
    ops.expect(fits, f"cannot split the channels of {list(x.shape)} into {groups} groups")
    return standardize(ops.reshape(x, [x.shape[0], groups, -1]), [2], epsilon)[0]


@importer("GroupNormalization", since=18)
def group_normalization_scaling_groups(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    y = standardize_groups(x, num_groups, epsilon)
    return ops.reshape(y * per_channel(scale, y) + per_channel(bias, y), x.shape)


@importer("GroupNormalization", since=21)
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    y = ops.reshape(standardize_groups(stashed(x, stash_type), num_groups, epsilon), x.shape)
    return ops.as_type(y * per_channel(scale, y) + per_channel(bias, y), x.dtype)


@importer("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> list[Value]:
    axes = range(ops.wrap_axis(axis, x.rank), x.rank)
    y, *statistics = standardize(stashed(x, stash_type), axes, epsilon)
    y = y * ops.as_type(scale, y.dtype)
    y = y if bias is None else y + ops.as_type(bias, y.dtype)
    wanted = statistics[: outputs - 1]
    return [ops.as_type(y, x.dtype), *(ops.as_type(s, dtype_of(stash_type)) for s in wanted)]


@importer("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    wide, axes = stashed(x, stash_type), range(ops.wrap_axis(axis, x.rank), x.rank)
    y = wide * ops.rsqrt(ops.mean(wide * wide, axes, True) + epsilon)
    return ops.as_type(y * ops.as_type(scale, y.dtype), scale.dtype)


@importer("MeanVarianceNormalization", since=9)
def mean_variance_normalization(
    x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    centred = x - ops.mean(x, axes or None, True)
    deviation = ops.sqrt(ops.mean(centred * centred, axes or None, True))
    return centred / (deviation + epsilon)


@importer("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    expect_one_of("p", p, 1, 2)
    total = ops.reduce("add", abs(x) if p == 1 else x * x, axis, True)
    norm = total if p == 1 else ops.sqrt(total)
    return ops.where(ops.equal(norm, 0), 0, x / norm)


@importer("LRN")
def lrn(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    ops.expect(size > 0, f"its size is {size}")
    reach = {"before": (size - 1) // 2, "after": size // 2}
    y = ops.lrn(ops.move_axis(x, 1, -1), -1, **reach, alpha=alpha / size, beta=beta, bias=bias)
    return channels_first(y)

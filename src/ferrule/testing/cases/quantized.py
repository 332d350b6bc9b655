"""Integer products as importers write them, with their requantization. All must be exact."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike

from ferrule import ops
from ferrule.graph import Array, Dim, DType, Value
from ferrule.testing.cases.shapes import conv_shapes, matmul_shapes
from ferrule.testing.runner import case
from ferrule.testing.trial import Trial
from ferrule.testing.values import AWKWARD, extreme, whole

NARROW = ["i1", "i1", "u1", "u1", "i2"]


def shifted(t: Trial, stored: Value, wide: DTypeLike, axis: int) -> Value:
    """`stored` less a zero point: none, a constant or an input, for all of it or along `axis`."""
    kind = t.pick(["none", "constant", "constant", "input"])
    if kind == "none":
        return ops.cast(stored, wide)
    varies = t.chance(0.25) and isinstance(stored.shape[axis], int)
    shape = [stored.shape[axis]] + [1] * (-1 - axis) if varies else []
    zero = (t.constant if kind == "constant" else t.input)(stored.dtype, shape, extreme)
    return ops.cast(stored, wide) - ops.cast(zero, wide)


def operands(
    t: Trial, left: Sequence[Dim], right: Sequence[Dim], padded: bool = False
) -> tuple[Value, Value]:
    wide = t.pick(["i4"] * 5 + ["i8"])
    x = t.tensor(t.pick(NARROW), left, extreme)
    is_constant = t.chance(0.75) and all(isinstance(dim, int) for dim in right)
    w = (t.constant if is_constant else t.tensor)(t.pick(NARROW), right, extreme)
    if padded and t.chance(0.25):
        zero = t.constant(x.dtype, [], extreme)
        x = ops.pad(x, [(0, 0), *[(1, 2)] * (x.rank - 2), (0, 0)], zero)
        return ops.cast(x, wide) - ops.cast(zero, wide), shifted(t, w, wide, -1)
    return shifted(t, x, wide, t.pick([-2, -2, -1])), shifted(t, w, wide, t.pick([-1, -1, -2]))


def requantized(t: Trial, total: Value, counts: Sequence[int] = (0, 8, 12, 20, 31)) -> Value:
    if t.chance(0.2) or total.dtype != np.int32:
        return total
    shape = [total.shape[-1]] if t.chance(0.6) and isinstance(total.shape[-1], int) else []
    if t.chance(0.7):
        total += t.constant("i4", shape, t.pick([whole(-9999, 9999)] * 4 + [extreme]))
    multipliers = t.pick([whole(2**30, 2**31 - 1)] * 4 + [whole(2**30, 2**30), extreme])
    most = t.pick(counts)
    shifts = t.constant("i4", shape, whole(max(most - 3, 0), most))
    y = ops.rescale(total, t.constant("i4", shape, multipliers), shifts)
    limits = np.iinfo(t.pick(NARROW))
    zero = t.pick([0, limits.min, limits.min + 5, limits.max - 9])
    low = t.pick([limits.min, zero, zero - 1, zero + 1])
    return ops.cast(ops.clip(y + zero, low, limits.max), limits.dtype)


@case(60)
def quantized_matmul(t: Trial) -> list[Value]:
    return t.finish(requantized(t, ops.matmul(*operands(t, *matmul_shapes(t)))))


def convolved(t: Trial, depthwise: bool) -> list[Value]:
    image, filters, sliding, groups = conv_shapes(t, depthwise)
    total = ops.conv(*operands(t, image, filters, padded=True), sliding, groups)
    return t.finish(requantized(t, total))


@case(45)
def quantized_convolution(t: Trial) -> list[Value]:
    return convolved(t, depthwise=False)


@case(30)
def quantized_depthwise_convolution(t: Trial) -> list[Value]:
    return convolved(t, depthwise=True)


def trained(t: Trial, shape: Sequence[Dim]) -> Value:
    """Weights less their zero point: mostly small, with a few of any size."""
    spread, rare = t.pick([5, 20, 45]), t.pick([0, 0.001, 0.02])

    def values(rng: Generator, dtype: DType, shape: tuple[int, ...]) -> Array:
        usual = rng.normal(0, spread, shape).clip(-255, 255)
        return np.where(rng.random(shape) < rare, rng.integers(-255, 256, shape), usual)

    return t.constant("i4", shape, values)


def bright(t: Trial, shape: Sequence[Dim]) -> Value:
    """Inputs that would saturate a 16-bit sum if anything could."""
    values = t.pick([extreme, lambda rng, dtype, shape: np.full(shape, np.iinfo(dtype).max)])
    return ops.cast(t.tensor(t.pick(["i1", "u1"]), shape, values), "i4") - t.pick([0, 3])


@case(30)
def quantized_matmul_of_trained_weights(t: Trial) -> list[Value]:
    depth, columns = t.pick(AWKWARD), t.pick(AWKWARD)
    return t.finish(ops.matmul(bright(t, [t.size(), depth]), trained(t, [depth, columns])))


@case(20)
def quantized_convolution_of_trained_weights(t: Trial) -> list[Value]:
    image, filters, sliding, groups = conv_shapes(t, depthwise=False)
    return t.finish(ops.conv(bright(t, image), trained(t, filters), sliding, groups))


@case(16)
def quantized_winograd(t: Trial) -> list[Value]:
    sliding = ops.Window.of([3, 3], [t.pick([1, 2])] * 2, pads=[(t.pick([0, 1]), 1)] * 2)
    channels, outputs = t.pick([16, 17, 40, 64, 130]), t.pick([8, 19, 32])
    x = bright(t, [t.size([1, 2]), *(t.size([4, 7, 14, 21]) + 2 for _ in range(2)), channels])
    shape = [3, 3, channels, outputs]
    weights = trained(t, shape) if t.chance(0.7) else t.constant("i4", shape, whole(200, 255))
    return t.finish(requantized(t, ops.conv(x, weights, sliding)))


@case(40)
def quantized_rescale(t: Trial) -> list[Value]:
    """Small inputs and shifts, so that many results are ties."""
    x = ops.cast(t.tensor(t.pick(NARROW), [t.size(), t.size()], extreme), "i4")
    x = (x - t.pick([0, 7, -128])) << t.pick([0, 0, 3, 15, 20, 23])
    return [requantized(t, x, counts=(0, 1, 3, 8, 24, 31))]


@case(30)
def quantize_floats(t: Trial) -> list[Value]:
    """Halves are ties. A run-time zero point is what dynamic quantization has."""
    dtype, shape = t.pick(["i1", "u1", "i2", "u2"]), t.shape()
    x = t.tensor("f4", shape, t.pick([extreme, whole(-700, 700)]))
    zero = t.pick([t.constant, t.input])(dtype, [], extreme)
    return [t.placed(ops.cast(ops.round_even(x * 0.5) + ops.cast(zero, "f4"), dtype))]


@case(30)
def quantized_chain(t: Trial) -> list[Value]:
    """Floats between 8-bit tensors, with a round trip through 8 bits in the middle."""

    def real(x: Value, zero: int) -> Value:
        return ops.cast(ops.cast(x, "i4") - zero, "f4") * t.pick([0.5, 0.03, 7.0, 1e9])

    def stored(x: Value, zero: int) -> Value:
        return ops.cast(ops.round_even(x) + zero, dtype)

    dtype, shape, zero = t.pick(["i1", "u1"]), t.shape(), t.pick([0, 5, 127])
    a, b = (t.tensor(dtype, shape, extreme) for _ in range(2))
    middle = real(stored(real(a, 3), zero), zero)
    return [t.placed(stored(middle + real(t.pick([a, b]), 1), zero))]

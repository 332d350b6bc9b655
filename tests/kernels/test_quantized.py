"""Integer products as importers write them, with their requantization. All must be exact."""

import numpy as np

from ferrule import ops
from tests.codegen.harness import every_target
from tests.kernels.harness import extreme, native, run, whole
from tests.kernels.shapes import conv_shapes, matmul_shapes

NARROW = ["i1", "i1", "u1", "u1", "i2"]


def shifted(t, stored, wide, axis):
    """`stored` less a zero point: none, a constant or an input, for all of it or along `axis`."""
    kind = t.pick(["none", "constant", "constant", "input"])
    if kind == "none":
        return ops.cast(stored, wide)
    varies = t.chance(0.25) and isinstance(stored.shape[axis], int)
    shape = [stored.shape[axis]] + [1] * (-1 - axis) if varies else []
    zero = (t.constant if kind == "constant" else t.input)(stored.dtype, shape, extreme)
    return ops.cast(stored, wide) - ops.cast(zero, wide)


def operands(t, left, right, padded=False):
    wide = t.pick(["i4"] * 5 + ["i8"])
    x = t.tensor(t.pick(NARROW), left, extreme)
    is_constant = t.chance(0.75) and all(isinstance(dim, int) for dim in right)
    w = (t.constant if is_constant else t.tensor)(t.pick(NARROW), right, extreme)
    if padded and t.chance(0.25):
        zero = t.constant(x.dtype, [], extreme)
        x = ops.pad(x, [(0, 0), *[(1, 2)] * (x.rank - 2), (0, 0)], zero)
        return ops.cast(x, wide) - ops.cast(zero, wide), shifted(t, w, wide, -1)
    return shifted(t, x, wide, t.pick([-2, -2, -1])), shifted(t, w, wide, t.pick([-1, -1, -2]))


def requantized(t, total, counts=(0, 8, 12, 20, 31)):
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


@native(60)
def test_matmul(t):
    return t.finish(requantized(t, ops.matmul(*operands(t, *matmul_shapes(t)))))


def convolution(t, depthwise):
    image, filters, sliding, groups = conv_shapes(t, depthwise)
    total = ops.conv(*operands(t, image, filters, padded=True), sliding, groups)
    return t.finish(requantized(t, total))


@native(45)
def test_convolution(t):
    return convolution(t, depthwise=False)


@native(30)
def test_depthwise_convolution(t):
    return convolution(t, depthwise=True)


@native(40)
def test_rescale_of_a_known_range(t):
    """Small inputs and shifts, so that many results are ties."""
    x = ops.cast(t.tensor(t.pick(NARROW), [t.size(), t.size()], extreme), "i4")
    x = (x - t.pick([0, 7, -128])) << t.pick([0, 0, 3, 15, 20, 23])
    return [requantized(t, x, counts=(0, 1, 3, 8, 24, 31))]


@every_target
def test_products_never_saturate(target):
    def product(a, b):
        return ops.matmul(ops.cast(a, "i4"), ops.cast(b, "i4"))

    a, b = np.full((1, 4), 255, np.uint8), np.full((4, 1), 127, np.int8)
    assert run(product, a, b, target=target) == 129540

"""Matrix products, convolutions and pooling."""

from collections.abc import Sequence
from functools import partial
from unittest.mock import patch

from numpy.typing import DTypeLike

from ferrule import ops
from ferrule.graph import Dim, Value
from ferrule.kernels import winograd
from ferrule.testing.cases.shapes import conv_shapes, image_shape, matmul_shapes, window
from ferrule.testing.runner import CASES, Case, case
from ferrule.testing.trial import Trial
from ferrule.testing.values import AWKWARD, FEW, FLOATS, NUMBERS, Values, between, extreme, small


def weights(t: Trial, dtype: DTypeLike, shape: Sequence[Dim], values: Values = small) -> Value:
    is_constant = t.chance(0.7) and all(isinstance(dim, int) for dim in shape)
    return (t.constant if is_constant else t.tensor)(dtype, shape, values)


@case(70)
def matmul(t: Trial) -> list[Value]:
    dtype, (left, right) = t.pick(FLOATS * 2 + NUMBERS), matmul_shapes(t)
    values = small if dtype in FLOATS else extreme
    return t.finish(ops.matmul(t.tensor(dtype, left, values), weights(t, dtype, right, values)))


@case(8)
def matmul_larger_than_the_cache(t: Trial) -> list[Value]:
    rows, depth, columns = t.size([1, 50, 333]), t.pick([300, 1100]), t.pick([130, 515])
    return t.finish(ops.matmul(t.tensor("f4", [rows, depth]), weights(t, "f4", [depth, columns])))


@case(20)
def matmul_of_few_rows(t: Trial) -> list[Value]:
    rows, dtype = t.size([1, 1, 2, 3, 5, 150], typical=1), t.pick(["f4", "f4", "f8", "i4"])
    depth, columns = t.pick([1, 7, 40]), t.pick([128, 131, 200, 515])
    return t.finish(ops.matmul(t.tensor(dtype, [rows, depth]), t.constant(dtype, [depth, columns])))


@case(25)
def attention(t: Trial) -> list[Value]:
    """A maximum stands in for the softmax, so that sums stay exact."""
    batch, dtype = [t.size(FEW) for _ in range(t.pick([0, 1, 2]))], t.pick(["f4", "f4", "f8"])
    rows, keys, depth, width = t.size(), t.size(), t.size(FEW), t.size()
    shared = [dim if t.chance(0.8) else 1 for dim in batch]
    queries = t.tensor(dtype, [*batch, rows, depth])
    scores = t.epilogue(ops.matmul(queries, t.tensor(dtype, [*shared, depth, keys])))
    weights = t.epilogue(scores - ops.reduce("max", abs(scores), -1, True))
    return t.finish(ops.matmul(weights, t.tensor(dtype, [*shared, keys, width])))


def convolved(t: Trial, depthwise: bool) -> list[Value]:
    dtype = t.pick(FLOATS * 2 + ["i1", "u1", "i2", "i4"])
    image, filters, sliding, groups = conv_shapes(t, depthwise)
    x, w = t.tensor(dtype, image), weights(t, dtype, filters)
    if t.chance(0.15):
        x = ops.pad(x, [(0, 0), *[(1, 2)] * (x.rank - 2), (0, 0)], t.pick([0, 0, 1]))
    return t.finish(ops.conv(x, w, sliding, groups))


@case(60)
def convolution(t: Trial) -> list[Value]:
    return convolved(t, depthwise=False)


@case(35)
def depthwise_convolution(t: Trial) -> list[Value]:
    return convolved(t, depthwise=True)


@case(15)
def transposed_convolution(t: Trial) -> list[Value]:
    rank, groups, depth = t.pick([1, 2, 2]), t.pick([1, 1, 2]), t.pick([1, 3, 16])
    size, strides, dilations = ([t.pick(n) for _ in range(rank)] for n in (FEW, [1, 2, 3], [1, 2]))
    sliding = ops.Window.of(size, strides, dilations, [(t.pick([0, 1]), 0)] * rank)
    x = t.tensor(
        "f4", [t.size([1, 2]), *(t.size([2, 3, 9], empty=0) for _ in size), groups * depth]
    )
    w = weights(t, "f4", [*size, depth, groups * t.pick([1, 3, 8])])
    return t.finish(ops.conv_transpose(x, w, sliding, groups))


def three_by_three(stride: int, t: Trial) -> list[Value]:
    pads = [(t.pick([0, 1, 1, 2]), t.pick([0, 1, 1, 3])) for _ in range(2)]
    spatial = [t.size([3, 4, 5, 6, 7, 9, 14, 23], empty=0) for _ in pads]
    channels, outputs = t.pick(AWKWARD[1:]), t.pick(AWKWARD)
    x = t.tensor("f4", [t.size([1, 1, 2]), *spatial, channels], between(-1, 1))
    w = t.constant("f4", [3, 3, channels, outputs], between(-1, 1))
    t.allow("f4", 4, absolute=64 * channels**0.5)  # a typical result is sqrt(channels)
    return t.finish(ops.conv(x, w, ops.Window.of([3, 3], [stride] * 2, pads=pads)))


for scheme in winograd.SCHEMES:  # the cost model would seldom choose one for so small a layer
    forced = partial(patch.object, winograd, "choose_scheme", return_value=scheme)
    name = f"{'strided_' * (scheme.stride > 1)}winograd_convolution_{scheme.size}"
    CASES.append(Case(name, partial(three_by_three, scheme.stride), 8, forced))


@case(16)
def winograd_convolution_along_a_line(t: Trial) -> list[Value]:
    taps, step = t.pick([2, 3, 4, 5, 7, 11, 20]), t.pick([1, 1, 3, 12])
    channels, outputs = t.pick([64, 67, 72]), t.pick([64, 67, 81])
    x = t.tensor(
        "f4", [t.size([1, 2]), t.size([7, 64, 77, 130], empty=0), channels], between(-1, 1)
    )
    w = t.constant("f4", [taps, channels, outputs], between(-1, 1))
    sliding = ops.Window.of([taps], dilations=[step], pads=[(step * (taps - 1), t.pick([0, 2]))])
    t.allow("f4", 4, absolute=32 * (channels * taps) ** 0.5)
    return t.finish(ops.conv(x, w, sliding))


@case(40)
def pool(t: Trial) -> list[Value]:
    function, dtype, sliding = t.pick(["max", "add"]), t.pick(NUMBERS), window(t)
    values = small if function == "add" and dtype in FLOATS else t.pick([small, extreme])
    x = t.tensor(dtype, image_shape(t, sliding, t.pick(AWKWARD)), values)
    return t.finish(ops.pool(function, x, sliding))


@case(10)
def average_pool(t: Trial) -> list[Value]:
    sliding = window(t)
    x = t.tensor(t.pick(FLOATS), image_shape(t, sliding, t.pick(AWKWARD)))
    return [t.placed(ops.average_pool(x, sliding, t.pick([None, sliding.pads])))]


@case(50)
def planar_windows(t: Trial) -> list[Value]:
    """A pool or a depthwise convolution between two transposes, or on a single channel."""
    sliding, dtype, channels = window(t), t.pick(["f4", "f4", "f8"]), t.pick(FEW)
    extras = [FEW, (1, 2, 9, 40, 200), (7, 8, 13, 25, 256, 600)][-len(sliding.size) :]
    spatial = [t.size(more) + n - 1 for more, n in zip(extras, sliding.extents, strict=True)]
    x = ops.move_axis(t.tensor(dtype, [t.size([1, 2]), channels, *spatial]), 1, -1)
    if t.chance(0.5):
        y = ops.pool(t.pick(["max", "add"]), x, sliding)
    else:
        y = ops.conv(x, t.constant(dtype, [*sliding.size, 1, channels]), sliding, channels)
    return t.finish(ops.move_axis(y, -1, 1))


@case(12)
def planar_pointwise_convolution(t: Trial) -> list[Value]:
    channels, outputs, spatial = t.pick(AWKWARD), t.pick(AWKWARD), [t.size([33, 40]), 35]
    x = ops.move_axis(t.tensor("f4", [t.size([1, 2]), channels, *spatial]), 1, -1)
    y = ops.conv(x, weights(t, "f4", [1, 1, channels, outputs]), ops.Window.of([1, 1]))
    return t.finish(ops.move_axis(y + t.constant("f4", [outputs]), -1, 1))

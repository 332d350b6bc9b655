"""Products that follow a ReLU, and skip its zeros."""

from collections.abc import Sequence

import numpy as np

from ferrule import ops
from ferrule.graph import Dim, Value
from ferrule.testing.cases.quantized import requantized
from ferrule.testing.cases.shapes import image_shape, window
from ferrule.testing.cases.weight_formats import encoded
from ferrule.testing.runner import case
from ferrule.testing.trial import Trial
from ferrule.testing.values import Values, whole

CHANNELS, COLUMNS = (32, 33, 64, 70, 129, 200), (48, 53, 96, 100, 128, 209)


def rectified(t: Trial, shape: Sequence[Dim]) -> Value:
    """From no zeros to nothing else."""
    values = t.pick([whole(-3, 3), whole(-3, 3), whole(-90, 3), whole(1, 3), whole(-3, 0)])
    x = ops.maximum(t.tensor("f4", shape, values), 0)
    return ops.minimum(x, 2) if t.chance(0.3) else x


@case(24)
def sparse_matmul(t: Trial) -> list[Value]:
    rows = [t.size([1, 2, 13, 15, 113, 250], typical=t.pick([1, 64]))]
    rows = [t.size([1, 3]), *rows] if t.chance(0.3) else rows
    shape = [t.pick(CHANNELS), t.pick(COLUMNS)]
    weights = encoded(t, shape) if t.chance(0.3) else t.constant("f4", shape)
    y = ops.matmul(rectified(t, [*rows, shape[0]]), weights)
    if t.chance(0.2):  # a long epilogue
        y = ops.round_even(ops.tanh(y * 8))
    return t.finish(y)


@case(14)
def sparse_convolution(t: Trial) -> list[Value]:
    sliding, channels = window(t), t.pick(CHANNELS[:4])
    filters = t.constant("f4", [*sliding.size, channels, t.pick(COLUMNS)])
    return t.finish(ops.conv(rectified(t, image_shape(t, sliding, channels)), filters, sliding))


def _mostly_lowest(share: float) -> Values:
    return lambda rng, dtype, shape: (
        np.iinfo(dtype).min + rng.integers(256, size=shape) * (rng.random(shape) > share)
    )


@case(16)
def sparse_quantized_convolution(t: Trial) -> list[Value]:
    """Weights that fill their range, as those with a scale for each channel do."""
    square = ops.Window.of([3, 3], [t.pick([1, 2])] * 2, pads=[(1, 1)] * 2)
    sliding, channels, dtype = t.pick([square, window(t)]), t.pick(CHANNELS), t.pick(["i1", "u1"])
    x = t.tensor(dtype, image_shape(t, sliding, channels), _mostly_lowest(t.pick([0, 0.5, 0.97])))
    most = t.pick([127, 255])
    filters = t.constant("i4", [*sliding.size, channels, t.pick(COLUMNS)], whole(-most, most))
    total = ops.conv(ops.cast(x, "i4") - np.iinfo(dtype).min, filters, sliding)
    return t.finish(requantized(t, total))

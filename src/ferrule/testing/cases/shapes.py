"""Random shapes for products and sliding windows."""

from ferrule import ops
from ferrule.graph import Dim
from ferrule.testing.trial import Trial
from ferrule.testing.values import AWKWARD, FEW


def matmul_shapes(t: Trial) -> tuple[list[Dim], list[Dim]]:
    batch = [t.size(FEW) for _ in range(t.pick([0, 0, 1, 2]))]
    rows, depth, columns = t.size(), t.size(), t.size()
    left, right = ([dim if t.chance(0.7) else 1 for dim in batch] for _ in range(2))
    return [*left, rows, depth], [*(right if t.chance(0.5) else []), depth, columns]


def window(t: Trial) -> ops.Window:
    rank = t.pick([1, 2, 2, 2, 3])
    sizes = [[1, 2, 3, 5, 11], [1, 2, 3, 3, 3, 5], [1, 2, 3]][rank - 1]
    size = [t.pick(sizes) for _ in range(rank)] if t.chance(0.8) else [t.pick([1, 3])] * rank
    strides, dilations = ([t.pick([1, 1, 1, 2, n]) for _ in size] for n in (3, 1))
    padded = t.chance(0.6)
    pads = [(t.pick([0, 1, 1, 2]) * padded, t.pick([0, 1, 1, 3]) * padded) for _ in size]
    return ops.Window.of(size, strides, dilations, pads)


def image_shape(t: Trial, sliding: ops.Window, channels: int) -> list[Dim]:
    """The window fits, or misses by one and gives an empty result."""
    extras = [(1, 2, 3, 7, 8, 9, 30, 300), (1, 2, 3, 4, 7, 9, 18), FEW][len(sliding.size) - 1]
    axes = zip(sliding.extents, sliding.pads, strict=True)
    spatial = [t.size(extras) + max(extent - sum(pads) - 1, 0) for extent, pads in axes]
    return [t.size([1, 1, 2, 3]), *spatial, channels]


def conv_shapes(t: Trial, depthwise: bool) -> tuple[list[Dim], list[Dim], ops.Window, int]:
    """The image's shape, the weights' shape, the window and the groups."""
    if depthwise:
        groups, depth, width = t.pick(AWKWARD[:-1]), 1, t.pick([1, 1, 1, 2, 9])
    else:
        groups, depth, width = t.pick([1, 1, 1, 2, 3]), t.pick(AWKWARD[:-6]), t.pick(AWKWARD)
    sliding = window(t)
    image = image_shape(t, sliding, groups * depth)
    if t.chance(0.15):
        sliding = sliding.padded_same(tuple(image[1:-1]), t.chance(0.5))
    return image, [*sliding.size, depth, groups * width], sliding, groups

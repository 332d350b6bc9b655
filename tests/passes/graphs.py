"""Random small graphs, made of the things that passes look for and their near misses."""

from ferrule import ops
from ferrule.testing import between

SIZES = (1, 2, 3, 4, 4, 6, 17)


def _axis(t, x):
    return t.pick(range(x.rank))


def _relative(t, x, values):
    """An earlier value that has the same shape as `x`, going by their formulas."""
    return t.pick([v for v in values if str(v.shape) == str(x.shape)])


def _convolution(t, x, values):
    if x.rank < 3:
        return x
    x = ops.move_axis(x, 1, -1) if (channels_first := t.chance(0.6)) else x
    if not isinstance(channels := x.shape[-1], int):
        return x
    size, groups = [t.pick([1, 1, 2, 3]) for _ in x.shape[2:]], t.pick([1, 1, channels])
    window = ops.Window.of(size, [t.pick([1, 2]) for _ in size], pads=[(n // 2,) * 2 for n in size])
    shape = [*size, channels // groups, t.pick([1, 2]) * (groups if groups > 1 else 3)]
    y = ops.conv(x, t.constant(x.dtype, shape, between(-0.5, 0.5)), window, groups)
    y = (
        ops.pool("max", y, ops.Window.of(size, pads=[(n - 1, 0) for n in size]))
        if t.chance(0.2)
        else y
    )
    return ops.move_axis(y, -1, 1) if channels_first else y


def _matmul(t, x, values):
    if x.rank > 1 and t.chance(0.3):
        return ops.matmul(x, ops.move_axis(_relative(t, x, values), -1, -2)) * 0.125
    make = t.constant if isinstance(x.shape[-1], int) else t.input
    return ops.matmul(x, make(x.dtype, [x.shape[-1], t.pick(SIZES)], between(-0.5, 0.5)))


def _reshape(t, x, values):
    axis = _axis(t, x)
    if axis + 1 == x.rank:
        return ops.unsqueeze(x, t.pick(range(x.rank + 1))) if x.rank < 5 else x
    a, b = x.shape[axis : axis + 2]
    return ops.reshape(x, [*x.shape[:axis], *t.pick([[a * b], [b, a]]), *x.shape[axis + 2 :]])


def _softmax(t, x, values):
    factor = t.pick([1, 0.5, -2, 0])
    x = t.pick(
        [x * factor, x / (factor or 4), factor / (abs(x) + 1), x * t.operand(x.dtype, x.shape)]
    )
    return t.pick([ops.softmax, ops.log_softmax])(x, _axis(t, x), t.pick([1, 2]))


def _pad(t, x, values):
    pads = [(t.pick([0, 0, 1]), t.pick([0, 0, 2])) for _ in x.shape]
    return ops.pad(x, pads, t.pick([0, 0, 1]))


def _resample(t, x, values):
    indices, weights = t.constant("i4", [3, 2]), t.constant(x.dtype, [3, 2], between(0, 1))
    return ops.resample(x, _axis(t, x), indices, weights)


STEPS = [
    *[_convolution, _softmax, _reshape, _matmul] * 2,
    _pad,
    _resample,
    *[lambda t, x, values: ops.transpose(x, t.shuffled(range(x.rank)))] * 3,
    *[lambda t, x, values: t.epilogue(x)] * 3,
    *[lambda t, x, values: x - _relative(t, x, values)] * 3,
    lambda t, x, values: ops.power(ops.tanh(x), t.pick([2, 3])),
    lambda t, x, values: ops.concat([x, _relative(t, x, values)], _axis(t, x)),
    lambda t, x, values: ops.slice_axis(x, _axis(t, x), None, None, t.pick([2, -1])),
    lambda t, x, values: ops.gather(x, ops.as_value([0, -1, 0], "i8"), _axis(t, x)),
    lambda t, x, values: ops.reduce(t.pick(["max", "min"]), x, _axis(t, x), True),
    lambda t, x, values: x - ops.mean(x, [_axis(t, x), _axis(t, x)], True),
    lambda t, x, values: ops.lrn(x, _axis(t, x), before=1, after=0, alpha=1, beta=0.75, bias=1),
]


def random_graph(t):
    """In float64, so that roundings stay far below any real mistake."""
    shape = [t.size(SIZES, empty=0) for _ in range(t.pick([2, 3, 4, 4]))]
    values = [t.tensor("f8", shape, between(-1, 1))]
    for _ in range(t.pick([3, 6, 10])):
        x = values[-1] if t.chance(0.85) else t.pick(values)
        values.append(t.pick(STEPS)(t, x, values))
    t.rtol = t.atol = 1e-9
    return [values[-1], *(x for x in values if t.chance(0.1))]

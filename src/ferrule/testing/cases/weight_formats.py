"""Products and look-ups whose weights stay in a weight format."""

from collections.abc import Sequence

import numpy as np

from ferrule import ops
from ferrule.graph import Value, apply, ceil_div, constant
from ferrule.ops.weight_formats.codebook import Codebook
from ferrule.ops.weight_formats.floats import BFloat16, Float16
from ferrule.testing.runner import case
from ferrule.testing.trial import Trial
from ferrule.testing.values import AWKWARD, FEW, whole


def encoded(t: Trial, shape: Sequence[int]) -> Value:
    """Weights in any format. They are multiples of 1/4, so that sums of them are exact."""
    kind, bits = t.pick(["half", "bfloat", "codebook", *["affine"] * 4]), t.pick([2, 4, 4, 8])
    if kind in ("half", "bfloat"):
        floats = t.array("f4", shape)
        codes = floats.astype("f2") if kind == "half" else (floats.view("u4") >> 16).astype("u2")
        return apply(Float16() if kind == "half" else BFloat16(), constant(codes))
    axis, block = t.pick(range(len(shape))), t.pick([0, 0, 3, 16, 32, 32])
    counts = [t.pick([1, n]) if not block else n for n in shape]
    counts[axis] = ceil_div(shape[axis], block) if block else counts[axis]
    scale = constant(2.0 ** t.array("i1", counts, whole(-2, 0)), t.pick(["f4", "f2"]))
    if kind == "codebook":
        levels = tuple(t.array("f4", [16]).tolist())
        return apply(Codebook(4, axis, block, levels), t.constant("u1", shape, whole(0, 15)), scale)
    dtype = t.pick(["i1", "u1"])
    values = whole(*(-(1 << bits - 1), (1 << bits - 1) - 1) if dtype == "i1" else (0, 2**bits - 1))
    zero = t.constant(dtype, t.pick([counts, ()]), values)
    zero = ops.cast(zero, np.float32) if t.chance(0.2) else zero
    return ops.dequantize(
        t.constant(dtype, shape, values), scale, zero, bits=bits, axis=axis, block=block
    )


@case(60)
def matmul_by_encoded_weights(t: Trial) -> list[Value]:
    rows, depth, columns = t.size([1, 1, 2, 7, 40]), t.pick([1, 5, 32, 70, 96]), t.pick(AWKWARD)
    is_flipped = t.chance(0.5)
    weights = encoded(t, [columns, depth] if is_flipped else [depth, columns])
    right = ops.transpose(weights, [1, 0]) if is_flipped else weights
    return t.finish(ops.matmul(t.tensor("f4", [rows, depth]), right))


@case(15)
def convolution_by_encoded_weights(t: Trial) -> list[Value]:
    groups, depth, width, size = t.pick([1, 1, 2]), t.pick(FEW), t.pick(AWKWARD), t.pick([1, 2])
    x = t.tensor("f4", [1, t.size([3, 9], empty=0), 4, groups * depth])
    filters = ops.transpose(encoded(t, [groups * width, depth, size, size]), [2, 3, 1, 0])
    convolve = t.pick([ops.conv, ops.conv_transpose])
    return t.finish(convolve(x, filters, ops.Window.of([size] * 2, [t.pick([1, 2])] * 2), groups))


@case(25)
def gather_from_encoded_weights(t: Trial) -> list[Value]:
    """A large table lends itself to a product too, as tied embeddings do."""
    shape, axis = t.pick([(5, 3), (33, 70), (530, 40), (530, 40)]), t.pick([0, 0, 0, 1])
    table = t.constant("f4", shape) if t.chance(0.15) else encoded(t, shape)
    indices = t.input("i8", [t.size(FEW)], whole(0, shape[axis] - 1))
    product = ops.matmul(t.input("f4", [t.size([1, 9]), shape[1]]), ops.transpose(table, [1, 0]))
    return [ops.gather(table, indices, axis), product]


@case(10)
def bitcast(t: Trial) -> list[Value]:
    source, result = t.pick([("f4", "u4"), ("f8", "i8"), ("f2", "i2"), ("i1", "u1")])
    return t.finish(ops.bitcast(t.tensor(source, t.shape()), result))

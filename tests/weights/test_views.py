"""A view of encoded weights, taken of their codes, gives that view of their floats."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import ops
from ferrule.graph import apply, constant
from ferrule.ops.weight_formats import encoded
from ferrule.ops.weight_formats.codebook import NF4, Codebook
from ferrule.ops.weight_formats.floats import Float16
from tests.onnx_format.helpers import noise
from tests.weights.stored import codes


@st.composite
def weights(draw):
    shape = draw(st.lists(st.sampled_from([1, 2, 4, 6, 7]), min_size=1, max_size=3))
    kind = draw(st.sampled_from(["affine", "affine", "float zero", "codebook", "half"]))
    if kind == "half":
        return apply(Float16(), constant(noise(*shape, dtype=np.float16)))
    axis, block = draw(st.integers(0, len(shape) - 1)), draw(st.sampled_from([0, 0, 2, 3]))
    most = [-(-n // block) if block and i == axis else n for i, n in enumerate(shape)]
    scales, zeros = ([draw(st.sampled_from([1, n])) for n in most] for _ in range(2))
    stored, scale = constant(codes(*shape, bits=4)), constant(noise(*scales))
    if kind == "codebook":
        return apply(Codebook(4, axis, block, NF4), stored, scale)
    zero = constant(codes(*zeros, bits=4, seed=1) if kind == "affine" else noise(*zeros))
    return ops.dequantize(stored, scale, zero, bits=4, axis=axis, block=block)


@st.composite
def shapes_of(draw, size):
    shape = []
    for _ in range(draw(st.integers(0, 3))):
        left = size // math.prod(shape)
        shape.append(draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
    return [*shape, size // math.prod(shape)]


@st.composite
def views(draw, shape):
    """A function of a graph value of this shape."""
    axis = draw(st.integers(0, len(shape) - 1))
    places, margins = st.integers(0, shape[axis] - 1), st.sampled_from([(0, 0), (1, 2)])
    order, new = draw(st.permutations(range(len(shape)))), draw(shapes_of(math.prod(shape)))
    start, step = draw(places), draw(st.sampled_from([1, 1, 2, -1]))
    count = draw(st.integers(1, shape[axis] - start))
    picks = constant(draw(st.lists(places, min_size=1, max_size=4)))
    pads, fill = [draw(margins) for _ in shape], draw(st.sampled_from([0, 0, 1]))
    choices = [
        lambda x: ops.transpose(x, order),
        lambda x: ops.reshape(x, new),
        lambda x: ops.narrow(x, axis, start, count),
        lambda x: ops.slice_axis(x, axis, start, None, step),
        lambda x: ops.gather(x, picks, axis),
        lambda x: ops.pad(x, pads, fill),
        lambda x: ops.concat([x, x], axis),
        lambda x: ops.broadcast_to(x, [3 if n == 1 else n for n in shape]),
    ]
    return draw(st.sampled_from(choices))


@settings(max_examples=300)
@given(weights(), st.data())
def test_views_commute_with_decoding(w, data):
    plain = constant(w.data)
    for _ in range(2):
        view = data.draw(views(w.shape))
        w, plain = view(w), view(plain)
        np.testing.assert_array_equal(w.data, plain.data, strict=True)


def test_views_that_keep_blocks_whole_stay_encoded():
    parts = constant(codes(6, 8, bits=4)), constant(noise(6, 2)), constant(3, np.uint8)
    w = ops.dequantize(*parts, bits=4, axis=1, block=4)
    kept = ops.transpose(w, [1, 0]), ops.reshape(w, [2, 3, 8]), ops.narrow(w, 1, 4, 3)
    assert all(map(encoded, kept))
    assert not any(map(encoded, [ops.reshape(w, [16, 3]), ops.narrow(w, 1, 2, 4)]))

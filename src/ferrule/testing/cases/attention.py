"""Attention, KV caches, and products of 8-bit blocks: the kernels of text generation."""

import numpy as np

from ferrule import ops
from ferrule.graph import Value, apply, constant
from ferrule.ops.block_products import matmul_in_bytes
from ferrule.ops.caches import Splice
from ferrule.testing.runner import case
from ferrule.testing.trial import Trial
from ferrule.testing.values import AWKWARD, FEW, between, whole


@case(40)
def grouped_attention(t: Trial) -> list[Value]:
    batch, heads, group = t.size([1, 1, 2]), t.pick([1, 2]), t.pick([1, 1, 3, 7])
    tokens, keys = t.pick([1, t.size([1, 2, 7, 33])]), t.size([1, 9, 96, 97, 200], empty=0)
    depth, width = t.pick([3, 8, 20, 64]), t.pick([1, 12, 64, 80])
    shapes = (heads * group, tokens, depth), (heads, keys, depth), (heads, keys, width)
    q, k, v = (t.tensor("f4", [batch, *shape], between(-1, 1)) for shape in shapes)
    ends = t.tensor("i8", [t.pick([1, batch]), 1, tokens, 1], whole(-1, 210))
    bias = t.tensor(
        "f4", [1, t.pick([1, 1, heads * group]), t.pick([1, tokens]), keys], between(-3, 3)
    )
    t.allow("f4", 32, absolute=1)
    y = ops.attention(
        *(q, k, v),
        scale=t.pick([0.25, 1]),
        softcap=t.pick([0, 0, 2]),
        firsts=ends - t.pick([50, 500]),
        ends=t.pick([None, ends, ends]),
        bias=t.pick([None, bias]),
        gives_zeros=True,
    )
    return [t.placed(y)]


@case(15)
def splice(t: Trial) -> list[Value]:
    batch, heads, tokens, width, held = (
        t.size(FEW),
        t.pick(FEW),
        t.size(FEW),
        t.size(),
        t.pick([0, 5]),
    )
    past, new = (t.tensor("f4", [batch, heads, n, width]) for n in (held, tokens))
    starts = t.input("i8", [batch], whole(0, held + t.chance(0.1)))
    return t.finish(apply(Splice(t.pick([5, held + tokens, 12])), past, new, starts))


@case(40)
def matmul_of_blocks(t: Trial) -> list[Value]:
    """Each block of the rows reaches 127, so quantizing them changes nothing and sums are exact."""
    bits, block, blocks = t.pick([2, 4, 4, 4, 8]), t.pick([16, 32, 32, 64, 128]), t.pick([1, 2, 3])
    rows, columns, most = t.size([1, 1, 3, 4, 9, 70]), t.pick(AWKWARD), 2**bits - 1
    peaks = constant(np.tile(np.eye(1, block, t.pick(range(block))), blocks) > 0)
    values = t.pick([whole(-127, 127), whole(127, 127), whole(-127, -127)])
    x = ops.where(peaks, 127, t.tensor("f4", [rows, blocks * block], values))
    codes = t.constant("u1", [blocks * block, columns], whole(t.pick([0, most]), most))
    scale = constant(
        t.array("f4", [blocks, columns], t.pick([whole(-1, 1), between(0.5, 1)])),
        t.pick(["f4", "f4", "f2"]),
    )
    zero = t.constant("u1", t.pick([(), scale.shape]), whole(0, most))
    y = matmul_in_bytes(x, ops.dequantize(codes, scale, zero, bits=bits, block=block))
    assert y is not None
    t.allow("f4", 4, absolute=127 * most * block)
    return [t.placed(y)]

"""Making and rearranging tensors, as TensorFlow and TFLite define it."""

from collections.abc import Sequence

import numpy as np

from ferrule import ops
from ferrule.formats.common.checks import expect_rank, single, single_size
from ferrule.formats.common.sizes import is_rest, step_count, varies
from ferrule.graph import Dim, Operand, Value, ceil_div, constant, same, size_of
from ferrule.ops.known import setting


def broadcast_args(a: Value, b: Value) -> Value:
    dims = ops.broadcast_shapes(tuple(ops.dims(a)), tuple(ops.dims(b)))
    return constant(np.array(dims, object), a.dtype)


def reshape(x: Value, sizes: Sequence[Dim]) -> Value:
    """Where the sizes hold a zero, a -1 is worked out with the zeros left out of both sides."""
    dims = [-1 if is_rest(dim) else dim for dim in sizes]
    if any(same(dim, -1) for dim in dims) and 0 in dims and x.size == 0:
        have, given = (size_of(dim for dim in side if dim != 0) for side in (x.shape, dims))
        dims[dims.index(-1)] = have // -given
    return ops.reshape(x, dims)


def arange(start: Value, limit: Value, delta: Value) -> Value:
    sizes = [x.size for x in (start, limit, delta)]
    ops.expect(sizes == [1, 1, 1], f"start, limit and step must be one number each, not {sizes}")
    start, limit, delta = (ops.reshape(x, ()) for x in (start, limit, delta))
    if start.dtype.kind == "f":
        start, limit, delta = map(setting, (start, limit, delta))
        count = single_size(step_count((limit - start) / delta, delta))
    elif varies(delta):
        steps = ops.cast(limit - start, np.float64) / ops.cast(delta, np.float64)
        count = single_size(step_count(steps, delta))
    else:
        step = single_size(delta)
        ops.expect(step != 0, "its step is zero")
        count = ceil_div(single_size(limit - start if step > 0 else start - limit), abs(step))
    return ops.as_type(ops.iota(count), start.dtype) * delta + start


def split_v(x: Value, sizes: Value, axis: Value) -> list[Value]:
    along, counts = ops.wrap_axis(single(axis), x.rank), ops.dims(sizes)
    rest = x.shape[along] - sum(counts) - 1
    return ops.split(x, along, [rest if is_rest(count) else count for count in counts])


def pairs_of(pads: Value) -> list[tuple[Dim, Dim]]:
    counts = ops.dims(pads)
    ops.expect(len(counts) % 2 == 0 and all(n >= 0 for n in counts), f"the pads are {counts}")
    return list(zip(counts[::2], counts[1::2], strict=True))


def _expect_blocks(blocks: list[int], x: Value) -> None:
    fits = len(blocks) < x.rank and all(size > 0 for size in blocks)
    ops.expect(fits, f"cannot take blocks of {blocks} from {list(x.shape)}")


def space_to_depth(x: Value, *, block_size: int) -> Value:
    expect_rank(x, 4)
    _expect_blocks([block_size] * 2, x)
    batch, height, width, channels = x.shape
    height, width = height // block_size, width // block_size
    blocks = ops.reshape(x, [batch, height, block_size, width, block_size, channels])
    return ops.reshape(
        ops.move_axis(blocks, 2, 3), [batch, height, width, block_size**2 * channels]
    )


def depth_to_space(x: Value, *, block_size: int) -> Value:
    expect_rank(x, 4)
    _expect_blocks([block_size] * 2, x)
    batch, height, width, depth = x.shape
    channels = depth // block_size**2
    blocks = ops.move_axis(ops.reshape(x, [*x.shape[:3], block_size, block_size, channels]), 2, 3)
    return ops.reshape(blocks, [batch, height * block_size, width * block_size, channels])


def _interleaved(firsts: Sequence[Dim], seconds: Sequence[Dim]) -> list[Dim]:
    return [item for pair in zip(firsts, seconds, strict=True) for item in pair]


def _spatial_pads(x: Value, pads: list[tuple[Dim, Dim]]) -> list[tuple[Dim, Dim]]:
    return [(0, 0), *pads, *[(0, 0)] * (x.rank - 1 - len(pads))]


def space_to_batch(x: Value, block_shape: Value, pads: Value, fill: Operand = 0) -> Value:
    _expect_blocks(blocks := ops.ints(block_shape), x)
    n, x = len(blocks), ops.pad(x, _spatial_pads(x, pairs_of(pads)), fill)
    batch, rest = x.shape[0], x.shape[n + 1 :]
    counts = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    x = ops.reshape(x, [batch, *_interleaved(counts, blocks), *rest])
    order = [*range(2, 2 * n + 1, 2), 0, *range(1, 2 * n, 2), *range(2 * n + 1, x.rank)]
    return ops.reshape(ops.transpose(x, order), [batch * size_of(blocks), *counts, *rest])


def batch_to_space(x: Value, block_shape: Value, crops: Value) -> Value:
    _expect_blocks(blocks := ops.ints(block_shape), x)
    n, batch = len(blocks), x.shape[0] // size_of(blocks)
    sizes = [count * block for count, block in zip(x.shape[1:], blocks, strict=False)]
    y = ops.reshape(x, [*blocks, batch, *x.shape[1:]])
    spatial = [axis for i in range(n) for axis in (n + 1 + i, i)]
    y = ops.transpose(y, [n, *spatial, *range(2 * n + 1, y.rank)])
    y = ops.reshape(y, [batch, *sizes, *x.shape[n + 1 :]])
    return ops.pad(y, _spatial_pads(y, [(-before, -after) for before, after in pairs_of(crops)]))

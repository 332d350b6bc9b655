"""Sparse constants, which are made dense when the file is read."""

import math
from typing import Any

import numpy as np
import tflite

from ferrule.graph import Array
from ferrule.ops import expect

INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


def sparse_coordinates(table: Any, shape: tuple[int, ...]) -> tuple[Array, ...]:
    """Where each stored element belongs, as one index array per axis.

    The format is a tree with a level for each axis, and then for each axis that is cut into
    blocks. A level lists all of its children, or has compressed rows of those that are there.
    """
    # Each child has a value or a row's offset in the file, which takes half a byte at least.
    most = min(math.prod(shape), 2 * len(table._tab.Bytes))
    order = table.TraversalOrderAsNumpy().tolist()
    levels: list[Array] = []
    blocks, count = {}, 1
    for depth, axis in enumerate(order):
        level = table.DimMetadata(depth)
        if level.Format() == tflite.DimensionType.DENSE:
            size = blocks[axis] = level.DenseSize()
            fits = size >= 0 and max(count, 1) * size <= most
            expect(fits, "its sparse layout exceeds its shape or its data")
            children, indices = np.full(count, size), np.tile(np.arange(size), count)
        else:
            children = np.diff(_indices(level.ArraySegmentsType(), level.ArraySegments()))
            indices = _indices(level.ArrayIndicesType(), level.ArrayIndices())
            fits = children.size == count and children.sum() == indices.size
            expect(fits, "its sparse rows do not match their indices")
        levels, count = [*(np.repeat(x, children) for x in levels), indices], indices.size

    by_axis = dict(zip(order, levels, strict=True))
    for inner in range(len(shape), len(order)):
        axis = table.BlockMap(inner - len(shape))
        by_axis[axis] = by_axis[axis] * blocks[inner] + by_axis[inner]
    return tuple(by_axis[axis] for axis in range(len(shape)))


def _indices(kind: int, raw: Any) -> Array:
    vector = INDEX_VECTORS[kind]()
    vector.Init(raw.Bytes, raw.Pos)
    return np.array(vector.ValuesAsNumpy(), np.int64)

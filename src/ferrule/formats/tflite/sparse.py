"""Sparse constants, which are made dense when the file is read."""

import math
from typing import Any

import numpy as np
import tflite

from ferrule.graph import Array
from ferrule.ops import expect

MAX_ELEMENTS = 1 << 28
INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


def sparse_coordinates(table: Any, shape: tuple[int, ...]) -> tuple[Array, ...]:
    """Where each stored element belongs, as one index array per axis.

    The format is a tree with a level for each axis, and then for each axis that is cut into
    blocks. A level lists all of its children, or has compressed rows of those that are there.
    """
    expect(math.prod(shape) <= MAX_ELEMENTS, f"a sparse shape of {list(shape)} is too large")
    order = table.TraversalOrderAsNumpy().tolist()
    levels: list[Array] = []
    blocks, count = {}, 1
    for depth, axis in enumerate(order):
        level = table.DimMetadata(depth)
        if level.Format() == tflite.DimensionType.DENSE:
            size = blocks[axis] = level.DenseSize()
            expect(0 <= count * size <= math.prod(shape), "its sparse layout exceeds its shape")
            children, indices = np.full(count, size), np.tile(np.arange(size), count)
        else:
            children = np.diff(_indices(level.ArraySegmentsType(), level.ArraySegments()))
            indices = _indices(level.ArrayIndicesType(), level.ArrayIndices())
            expect(children.sum() == indices.size, "its sparse rows do not match their indices")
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

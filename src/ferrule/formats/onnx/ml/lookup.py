"""Mapping numbers through a constant table."""

import numpy as np

from ferrule import ops
from ferrule.graph import Array, Value, constant

SPARSEST = 8  # integer keys index a table directly if it needs this many entries a key, or fewer


def look_up(x: Value, keys: Array, values: Array, default: Array | int) -> Value:
    """The value of each element's key. The last of equal keys counts, and NaN is a key too."""
    ops.expect(len(keys) == len(values), f"it has {len(keys)} keys and {len(values)} values")
    missing = constant(default, values.dtype)
    keys, places = np.unique(keys[::-1], return_index=True)
    values = values[::-1][places]
    if len(keys) and np.isnan(keys[-1]):
        missing = ops.where(ops.equal(x, x), missing, constant(values[-1]))
        keys, values = keys[:-1], values[:-1]
    if not len(keys):
        return ops.broadcast_to(missing, x.shape)
    if keys.dtype.kind == "i" and (span := int(keys[-1]) - int(keys[0])) < SPARSEST * len(keys):
        table = np.full(span + 2, default, values.dtype)
        table[keys.astype(np.int64) - keys[0]] = values
        inside = (x >= keys[0]) & (x <= keys[-1])
        return _pick(table, ops.where(inside, ops.cast(x, np.int64) - int(keys[0]), span + 1))
    place = _search(x, keys)
    return ops.where(ops.equal(_pick(keys, place), x), _pick(values, place), missing)


def _search(x: Value, keys: Array) -> Value:
    """By bisection, the place of the last sorted key that is no greater, or else 0."""
    place, left = constant(0, np.int64), len(keys)
    while half := left // 2:
        place = ops.where(_pick(keys, place + half) <= x, place + half, place)
        left -= half
    return place


def _pick(table: Array, places: Value) -> Value:
    return ops.gather(constant(table), places, negative=False)

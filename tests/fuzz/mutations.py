"""Random changes that know no format: to bytes, to arrays, and to any field of a parsed file."""

from contextlib import suppress

import numpy as np
from google.protobuf.message import Message

SMALL = [-3, -2, -1, -1, 0, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 16, 33]
LARGE = [127, 255, 1000, 2**16, 2**24, 2**30, 2**31 - 1, -(2**31), 2**32, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 2.0, 1e-3, 1e-40, 1e4, 3e9, 3e38, -3e38, np.inf, -np.inf, np.nan]
ODD_TEXT = ["", "\0", '"\\\n;%@{}', "\x1b[2J", "名", "a:b:c", "^", "x" * 300, "...", "->", "../x"]
DTYPES = ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"]


def integer(rng):
    return rng.choice(SMALL if rng.random() < 0.7 else LARGE)


def change_bytes(rng, data):
    data, place = bytearray(data), rng.randrange(len(data))
    match rng.randrange(8):
        case 0:
            del data[place:]
        case 1:
            del data[place : place + rng.randint(1, 8)]
        case 2:
            start = rng.randrange(len(data))
            data[place:place] = data[start : start + rng.randint(1, 16)]
        case 3:
            place -= place % 4
            data[place : place + 4] = (integer(rng) % 2**32).to_bytes(4, "little")
        case 4 | 5:
            data[place] ^= 1 << rng.randrange(8)
        case _:
            data[place] = rng.choice([0, 1, 127, 128, 255, rng.randrange(256)])
    return bytes(data)


def other_shape(rng, shape):
    shape, place = list(shape), rng.randint(0, len(shape))
    shape[place : place + rng.randint(0, 1)] = rng.choice([[], [0], [1], [1], [2], [3], [5]])
    return rng.choice([shape] * 8 + [[], shape[::-1]])


def declared_shape(rng, shape):
    """For a tensor whose elements the file does not hold, and which may so be of any size."""
    shape = other_shape(rng, shape)
    if shape and rng.random() < 0.15:
        shape[rng.randrange(len(shape))] = rng.choice([1000, 2**24, 2**28, 2**31 - 1])
    return shape + [1] * rng.choice([0] * 30 + [12, 28, 70])


def other_array(rng, array):
    """Another shape, type or element. Unlike damage to bytes, this gets past a file's reader."""
    with np.errstate(all="ignore"):
        if (kind := rng.random()) < 0.3 or not array.size:
            return np.resize(array, other_shape(rng, array.shape))
        if kind < 0.45:
            return array.astype(rng.choice(DTYPES))
        array, number = (
            array.copy(),
            rng.choice(FLOATS) if array.dtype.kind == "f" else integer(rng),
        )
        place = rng.choice([slice(None), *[rng.randrange(array.size)] * 4])
        array.flat[place] = np.array(number).astype(array.dtype)
        return array


def is_table(item):
    """A protobuf message, or an object of FlatBuffers' object interface."""
    return isinstance(item, Message) or hasattr(item, "Pack")


def is_list(item):
    return hasattr(item, "append")


def fields(item):
    """Every field and list entry, at any depth, as (owner, name or index, value)."""
    if isinstance(item, Message):
        children = [(field.name, value) for field, value in item.ListFields()]
    elif is_table(item):
        arrays = {k: v for k, v in vars(item).items() if isinstance(v, np.ndarray) and k != "data"}
        vars(item).update({name: array.tolist() for name, array in arrays.items()})
        children = vars(item).items()
    else:
        children = enumerate(item) if is_list(item) else ()
    for key, value in children:
        if value is not None:
            yield item, key, value
            yield from fields(value)


def tables(root, kind):
    """The messages or objects whose class has this name."""
    return [value for *_, value in fields(root) if type(value).__name__ == kind]


def change_field(rng, root):
    everything = list(fields(root))
    kind = rng.choice([int, int, int, int, float, str | bytes, str | bytes, None, None])
    found = [x for x in everything if kind and isinstance(x[2], kind)] or everything
    owner, key, value = rng.choice(found)
    if is_list(owner) and is_table(value):
        return change_list(rng, owner)
    if is_list(value):
        return change_list(rng, value)
    if isinstance(owner, Message) and is_table(value):
        return owner.ClearField(key)
    like = [other for *_, other in everything if type(other) is type(value)]
    with suppress(ValueError):  # a number that the field cannot hold
        if is_list(owner):
            owner[key] = other_value(rng, value, like)
        else:
            setattr(owner, key, other_value(rng, value, like))


def other_value(rng, value, like):
    """`like` holds the file's values of the same type. Taking a name from there rewires a graph."""
    match value:
        case bool():
            return not value
        case int():
            return rng.choice([value - 1, value + 1, integer(rng), integer(rng)])
        case float():
            return rng.choice(FLOATS)
        case str():
            return rng.choice(rng.choice([like, like, ODD_TEXT]))
        case bytes():
            odd = [text.encode() for text in ODD_TEXT]
            return rng.choice([rng.choice(like), rng.choice(odd), change_bytes(rng, value + b"i")])
    return None


def change_list(rng, items):
    if not items:
        return
    place = rng.randrange(len(items))
    match rng.randrange(5):
        case 0 | 1:
            del items[place]
        case 2:
            items.append(items[place])
        case 3:
            items.reverse()
        case _:
            del items[:]

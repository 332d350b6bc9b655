"""Small conversions that many importers make."""

from collections.abc import Sequence

import numpy as np

from ferrule import ops
from ferrule.graph import Dim, Value


def floating(x: Value) -> Value:
    """Integers become float64."""
    return x if x.dtype.kind == "f" else ops.cast(x, np.float64)


def scalar(x: Value) -> Value:
    """Exporters often give one element in a list where the standard asks for a scalar."""
    ops.expect(x.size == 1, f"expected one number, not a tensor of shape {list(x.shape)}")
    return ops.reshape(x, ())


def dim_of(x: Value) -> Dim:
    return ops.dims(scalar(x))[0]


def given(x: Value | None) -> Value | None:
    """An empty tensor also stands for an input that is left out."""
    return None if x is None or x.size == 0 else x


def along(x: Value, axis: int, rank: int) -> Value:
    """A list of numbers, shaped to broadcast along one axis."""
    return ops.reshape(x, [x.size if i == ops.wrap_axis(axis, rank) else 1 for i in range(rank)])


def distinct_axes(axes: Sequence[int] | None, rank: int) -> list[int]:
    """Counted from the start, in the order given. None means all of them."""
    wrapped = [ops.wrap_axis(axis, rank) for axis in (range(rank) if axes is None else axes)]
    ops.expect(len(set(wrapped)) == len(wrapped), f"the axes {axes} repeat")
    return wrapped


def channels_last(x: Value) -> Value:
    ops.expect(x.rank >= 3, f"expected batch, channel and spatial axes, not {list(x.shape)}")
    return ops.move_axis(x, 1, -1)


def channels_first(x: Value) -> Value:
    return ops.move_axis(x, -1, 1)

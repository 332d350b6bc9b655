"""Casts. Operators see all small floats as float32."""

from dataclasses import replace

import numpy as np

from ferrule import ops
from ferrule.formats.common.small_floats import (
    bfloat16,
    from_codes,
    rounded_to,
    tiny_type,
    to_codes,
)
from ferrule.formats.onnx.registry import importer
from ferrule.formats.onnx.tensors import SubByte, dtype_of, small_float
from ferrule.graph import Value, constant
from ferrule.ops.elementwise import pointwise
from ferrule.ops.weight_formats import encoded


def scaled(x: Value, scale: Value, axis: int = 0, block: int = 0) -> Value:
    """A tensor of tiny floats times its scales. A weight keeps its width."""
    parts = encoded(rounded_to(x, np.dtype(tiny_type(x))))
    assert parts
    return pointwise(replace(parts.format, axis=axis, block=block), parts.codes, scale)


def _plain(x: Value) -> Value:
    """The same numbers, which `tiny_type` no longer takes for tiny floats."""
    return scaled(x, constant(1, np.float32)) if tiny_type(x) else x


# `round_mode` only concerns FLOAT8E8M0, which nothing can be cast to.
@importer("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    if small := small_float(to):
        return rounded_to(x, small, bool(saturate))
    return ops.cast(_plain(x), dtype_of(to))


@importer("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    ops.expect(not isinstance(like, SubByte), "cannot cast to integers narrower than a byte")
    if tiny := tiny_type(like):
        return rounded_to(x, tiny, bool(saturate))
    return ops.cast(_plain(x), like.dtype)


@importer("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    small = small_float(to)
    dtype = np.dtype(f"u{small.itemsize}") if small else dtype_of(to)
    if x.dtype == np.float32 and (source := bfloat16() if dtype.itemsize == 2 else tiny_type(x)):
        x = to_codes(x, source)
    ops.expect(dtype.itemsize == x.dtype.itemsize, f"{x.dtype} and {dtype} differ in width")
    if dtype == x.dtype or "f" not in (dtype.kind, x.dtype.kind):
        x = ops.cast(x, dtype)
    else:
        x = ops.bitcast(ops.rounded(x), dtype)
    return from_codes(x, small) if small else x

"""`DequantizePacked`: tensors in GGUF's blocks, which become weight formats.

A block is a row of bytes. Its layout lists the fields' sizes, and has a function from the fields
to a code for each weight and parameters for equal runs of them.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.casts import cast
from ferrule.formats.onnx.messages import TensorProto
from ferrule.formats.onnx.registry import Ints, expect_one_of, importer
from ferrule.graph import Value, constant
from ferrule.ops.elementwise import pointwise
from ferrule.ops.quantization import Dequantize
from ferrule.ops.weight_formats import WeightFormat
from ferrule.ops.weight_formats.codebook import Codebook
from ferrule.ops.weight_formats.offset import Offset

Decoded = tuple[Value, ...]  # the codes, then the format's parameters

IQ4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
TWICE_FP4 = tuple(sign * n for sign in (1, -1) for n in (0, 1, 2, 3, 4, 6, 8, 12))
# Half of what each byte means as a scale, which goes with `TWICE_FP4`. E4M3's NaN counts as zero.
HALF_E8M0 = [2.0 ** (n - 128) for n in range(256)]
HALF_E4M3 = [
    math.ldexp(n & 7 | 8 * bool(n & 120), max(n >> 3 & 15, 1) - 11) * (n != 127) for n in range(256)
]


class Layout(NamedTuple):
    weights: int
    fields: tuple[int, ...]
    format: WeightFormat
    decode: Callable[..., Decoded]


LAYOUTS: dict[str, Layout] = {}


def layout(
    weights: int, fields: tuple[int, ...], format: WeightFormat
) -> Callable[[Callable[..., Decoded]], None]:
    def register(decode: Callable[..., Decoded]) -> None:
        LAYOUTS[f"gguf:{decode.__name__}"] = Layout(weights, fields, format, decode)

    return register


def planes(field: Value, bits: int, run: int = 0) -> Value:
    """Each run of bytes gives all of its lowest `bits` bits, then all of the next, and so on."""
    (blocks, size), parts = field.shape, 8 // bits
    runs = ops.reshape(ops.unpack(field, bits), [blocks, size // (run or size), run or size, parts])
    return ops.reshape(ops.move_axis(runs, 3, 2), [blocks, size * parts])


def number(field: Value) -> Value:
    """A little-endian float."""
    size = int(field.shape[1])
    octets = ops.split(ops.cast(field, np.dtype(f"u{size}")), 1, [1] * size)
    bits = sum((octet << 8 * i for i, octet in enumerate(octets[1:], 1)), octets[0])
    return ops.cast(ops.bitcast(bits, np.dtype(f"f{size}")), np.float32)


def real(x: Value) -> Value:
    return ops.cast(x, np.float32)


def signed(field: Value) -> Value:
    return ops.cast(field, np.int8)


def centred(codes: Value, scale: Value, zero: int) -> Decoded:
    return codes, scale, constant(zero, codes.dtype)


def looked_up(table: list[float], field: Value) -> Value:
    return ops.gather(constant(table, np.float32), ops.cast(field, np.int32))


def six_bit_pairs(d: Value, m: Value, field: Value) -> tuple[Value, Value]:
    """Eight scales and offsets. The last four of each keep their top bits with the first four."""
    scales, mins, rest = ops.split(field, 1, [4, 4, 4])
    scales = ops.concat([scales & 63, rest & 15 | scales >> 6 << 4], 1)
    mins = ops.concat([mins & 63, rest >> 4 | mins >> 6 << 4], 1)
    return number(d) * real(scales), -number(m) * real(mins)


@layout(32, (2, 16), Dequantize(4))
def q4_0(d: Value, q: Value) -> Decoded:
    return centred(planes(q, 4), number(d), 8)


@layout(32, (2, 2, 16), Offset(4))
def q4_1(d: Value, m: Value, q: Value) -> Decoded:
    return planes(q, 4), number(d), number(m)


@layout(32, (2, 4, 16), Dequantize(8))
def q5_0(d: Value, high: Value, q: Value) -> Decoded:
    return centred(planes(q, 4) | planes(high, 1, 1) << 4, number(d), 16)


@layout(32, (2, 2, 4, 16), Offset(8))
def q5_1(d: Value, m: Value, high: Value, q: Value) -> Decoded:
    return planes(q, 4) | planes(high, 1, 1) << 4, number(d), number(m)


@layout(32, (2, 32), Dequantize(8))
def q8_0(d: Value, q: Value) -> Decoded:
    return centred(signed(q), number(d), 0)


@layout(32, (2, 2, 32), Dequantize(8))
def q8_1(d: Value, _total: Value, q: Value) -> Decoded:
    return centred(signed(q), number(d), 0)


@layout(256, (16, 64, 2, 2), Offset(2))
def q2_k(pairs: Value, q: Value, d: Value, m: Value) -> Decoded:
    return planes(q, 2, 32), number(d) * real(pairs & 15), -number(m) * real(pairs >> 4)


@layout(256, (32, 64, 8, 4, 2), Dequantize(4))
def q3_k(high: Value, q: Value, scale_lows: Value, scale_highs: Value, d: Value) -> Decoded:
    scales = real(planes(scale_lows, 4) | planes(scale_highs, 2) << 4) - 32
    return centred(planes(q, 2, 32) | planes(high, 1) << 2, number(d) * scales, 4)


@layout(256, (2, 2, 12, 128), Offset(4))
def q4_k(d: Value, m: Value, pairs: Value, q: Value) -> Decoded:
    return planes(q, 4, 32), *six_bit_pairs(d, m, pairs)


@layout(256, (2, 2, 12, 32, 128), Offset(8))
def q5_k(d: Value, m: Value, pairs: Value, high: Value, q: Value) -> Decoded:
    return planes(q, 4, 32) | planes(high, 1) << 4, *six_bit_pairs(d, m, pairs)


@layout(256, (128, 64, 16, 2), Dequantize(8))
def q6_k(q: Value, high: Value, scales: Value, d: Value) -> Decoded:
    codes = planes(q, 4, 64) | planes(high, 2, 32) << 4
    return centred(codes, number(d) * real(signed(scales)), 32)


@layout(256, (4, 256, 32), Dequantize(8))
def q8_k(d: Value, q: Value, _totals: Value) -> Decoded:
    return centred(signed(q), number(d), 0)


@layout(32, (2, 16), Codebook(4, levels=IQ4))
def iq4_nl(d: Value, q: Value) -> Decoded:
    return planes(q, 4), number(d)


@layout(256, (2, 2, 4, 128), Codebook(4, levels=IQ4))
def iq4_xs(d: Value, scale_highs: Value, scale_lows: Value, q: Value) -> Decoded:
    scales = real(planes(scale_lows, 4, 1) | planes(scale_highs, 2, 1) << 4) - 32
    return planes(q, 4, 16), number(d) * scales


@layout(256, (32, 16, 4, 2), Dequantize(2))
def tq1_0(first: Value, second: Value, third: Value, d: Value) -> Decoded:
    """A byte is a fraction of 256, and its digits in base 3 are codes."""
    runs = (first, 5), (second, 5), (third, 4)
    shifted = ops.concat([run * 3**i for run, digits in runs for i in range(digits)], 1)
    return centred(ops.cast(ops.cast(shifted, np.uint16) * 3 >> 8, np.uint8), number(d), 1)


@layout(256, (64, 2), Dequantize(2))
def tq2_0(q: Value, d: Value) -> Decoded:
    return centred(planes(q, 2, 32), number(d), 1)


@layout(32, (1, 16), Codebook(4, levels=TWICE_FP4))
def mxfp4(scale: Value, q: Value) -> Decoded:
    return planes(q, 4), looked_up(HALF_E8M0, scale)


@layout(64, (4, 32), Codebook(4, levels=TWICE_FP4))
def nvfp4(scales: Value, q: Value) -> Decoded:
    return planes(q, 4, 8), looked_up(HALF_E4M3, scales)


@layout(128, (2, 16), Dequantize(2))
def q1_0(d: Value, q: Value) -> Decoded:
    return centred(planes(q, 1, 1) << 1, number(d), 1)


@layout(64, (2, 16), Dequantize(2))
def q2_0(d: Value, q: Value) -> Decoded:
    return centred(planes(q, 2, 1), number(d), 1)


@importer("DequantizePacked", since=29)
def dequantize_packed(x: Value, *, format: str, shape: Ints, output_dtype: int = 1) -> Value:
    expect_one_of("format", format, *LAYOUTS)
    floats = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE
    expect_one_of("output_dtype", output_dtype, *floats)
    weights, fields, weight_format, decode = LAYOUTS[format]
    fits = shape and min(shape) >= 0 and shape[-1] % weights == 0
    ops.expect(fits, f"a shape of {list(shape)} does not end in whole blocks of {weights}")
    blocks = math.prod(shape) // weights
    fits = x.dtype == np.uint8 and x.shape == (blocks * sum(fields),)
    ops.expect(fits, f"expected a list of {blocks * sum(fields)} bytes, not {x.type}")
    if not blocks:
        return cast(ops.full(shape, 0, np.float32), to=output_dtype)

    parts = decode(*ops.split(ops.reshape(x, [blocks, sum(fields)]), 1, fields))
    block = weights // int(parts[1].shape[1])
    rows = (ops.reshape(part, [*shape[:-1], -1]) if part.rank else part for part in parts)
    y = pointwise(replace(weight_format, axis=len(shape) - 1, block=block), *rows)
    return cast(y, to=output_dtype)

"""The quantized operators that ONNX Runtime's tools write in the domain `com.microsoft`."""

import operator
from collections.abc import Callable

import numpy as np

from ferrule import ops
from ferrule.formats.common.formulas import leaky_relu
from ferrule.formats.onnx.arguments import channels_first
from ferrule.formats.onnx.arguments import channels_last as to_channels_last
from ferrule.formats.onnx.products import expect_8_bit, matmul, scaled
from ferrule.formats.onnx.quantized import (
    coded,
    dynamic_quantize_linear,
    in_blocks,
    matrices,
    quantize,
    requantize,
)
from ferrule.formats.onnx.reductions import over_flattened
from ferrule.formats.onnx.registry import Ints, Tensor, expect_one_of, importer
from ferrule.formats.onnx.windows import average_pool
from ferrule.graph import Value, ceil_div, constant


def stored_like(x: Value, y: Tensor, scale: Value, zero: Value | None) -> Value:
    """`y` quantized. Without a zero point, it takes the type of `x`."""
    return quantize(y, scale, constant(0, x.dtype) if zero is None else zero)


def binary(name: str, function: Callable[[Value, Value], Value]) -> None:
    @importer(f"com.microsoft:{name}")
    def two(
        a: Value,
        a_scale: Value,
        a_zero: Value | None,
        b: Value,
        b_scale: Value,
        b_zero: Value | None,
        y_scale: Value,
        y_zero: Value | None,
    ) -> Value:
        y = function(coded(a, a_scale, a_zero).real, coded(b, b_scale, b_zero).real)
        return stored_like(a, y, y_scale, y_zero)


binary("QLinearAdd", operator.add)
binary("QLinearMul", operator.mul)


@importer("com.microsoft:QLinearSigmoid")
def qlinear_sigmoid(
    x: Value, x_scale: Value, x_zero: Value | None, y_scale: Value, y_zero: Value | None
) -> Value:
    def function(x: Value) -> Value:
        return stored_like(x, ops.sigmoid(coded(x, x_scale, x_zero).real), y_scale, y_zero)

    fixed = all(p is None or p.data is not None for p in (x_scale, x_zero, y_scale, y_zero))
    return ops.tabulate(x, function) if fixed and x.dtype.itemsize == 1 else function(x)


@importer("com.microsoft:QLinearLeakyRelu")
def qlinear_leaky_relu(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None,
    *,
    alpha: float = 0.01,
) -> Value:
    return stored_like(x, leaky_relu(coded(x, x_scale, x_zero).real, alpha=alpha), y_scale, y_zero)


@importer("com.microsoft:QLinearSoftmax")
def qlinear_softmax(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    logits = coded(x, x_scale, x_zero).real
    y = over_flattened(ops.softmax, logits, axis) if opset < 13 else ops.softmax(logits, axis)
    return quantize(y, y_scale, y_zero)


@importer("com.microsoft:QLinearAveragePool")
def qlinear_average_pool(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    y = average_pool(
        coded(channels_first(x) if channels_last else x, x_scale, x_zero).real,
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return stored_like(x, to_channels_last(y) if channels_last else y, y_scale, y_zero)


@importer("com.microsoft:QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y_scale: Value,
    y_zero: Value,
    *,
    channels_last: int = 0,
) -> Value:
    pixels = coded(x if channels_last else to_channels_last(x), x_scale, x_zero)
    y = quantize(ops.mean(pixels.real, range(1, x.rank - 1), True), y_scale, y_zero)
    return y if channels_last else channels_first(y)


@importer("com.microsoft:QLinearConcat")
def qlinear_concat(y_scale: Value, y_zero: Value, *triples: Value, axis: int) -> Value:
    ops.expect(len(triples) % 3 == 0, "each of its tensors needs a scale and a zero point")
    parts = map(coded, triples[::3], triples[1::3], triples[2::3])
    return ops.concat([quantize(part, y_scale, y_zero) for part in parts], axis)


@importer("com.microsoft:QLinearWhere")
def qlinear_where(
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    sides = coded(a, a_scale, a_zero), coded(b, b_scale, b_zero)
    return ops.where(condition, *(quantize(side, y_scale, y_zero) for side in sides))


@importer("com.microsoft:QGemm")
def qgemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None,
    y_scale: Value | None,
    y_zero: Value | None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    ops.expect(a.rank == b.rank == 2, f"expected matrices, not {list(a.shape)} and {list(b.shape)}")
    left, right = coded(a, a_scale, a_zero), coded(b, b_scale, b_zero, 0 if transB else 1)
    expect_8_bit(left, right)
    left = left.transposed([1, 0]) if transA else left
    right = right.transposed([1, 0]) if transB else right
    sums = ops.matmul(left.centred, right.centred)
    sums = sums if c is None else sums + c
    if y_scale is None:
        return scaled(sums, left.scale * alpha, right.scale)
    y_zero = constant(0, a.dtype) if y_zero is None else y_zero
    return requantize(sums, left.scale * alpha, right.scale, y_scale, y_zero)


@importer("com.microsoft:MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None,
    b_zero: Value | None,
    bias: Value | None,
) -> Value:
    y = matmul(*matrices(a, a_scale, a_zero, b, b_scale, b_zero))
    return y if bias is None else y + bias


@importer("com.microsoft:DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None, bias: Value | None
) -> Value:
    stored, scale, zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(stored, b, scale, b_scale, zero, b_zero, bias)


@importer("com.microsoft:MatMulNBits", defaults={"weight_prepacked": 0})
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None,
    order: Value | None,
    bias: Value | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # permits less precise arithmetic
) -> Value:
    expect_one_of("bits", bits, 2, 4, 8)
    ops.expect(order is None, "reordered blocks are not supported")
    ops.expect(min(K, N, block_size) > 0, "its sizes must be positive")
    blocks = ceil_div(K, block_size)
    scale = ops.reshape(scales, [N, blocks])
    if zeros is None:
        zero = constant(2 ** (bits - 1), np.uint8)
    else:
        zero = _unpacked(zeros, bits, N, blocks) if zeros.dtype == np.uint8 else zeros
        zero = ops.reshape(zero, [N, blocks])

    def dequantize(w: Value, scale: Value, zero: Value) -> Value:
        return (ops.as_type(w, scale.dtype) - ops.as_type(zero, scale.dtype)) * scale

    weights = in_blocks(dequantize, _unpacked(b, bits, N, K), scale, zero, 1, block_size)
    y = ops.matmul(a, ops.transpose(ops.as_type(weights, a.dtype), [1, 0]))
    return y if bias is None else y + bias


def _unpacked(packed: Value, bits: int, rows: int, columns: int) -> Value:
    """Rows of bytes that each hold several numbers, the first in the lowest bits."""
    ops.expect(packed.dtype == np.uint8, f"expected packed bytes, not {packed.dtype}")
    fields = (ops.reshape(packed, [rows, -1, 1]) >> np.arange(0, 8, bits)) & (2**bits - 1)
    return ops.narrow(ops.reshape(fields, [rows, -1]), 1, 0, columns)

"""The quantized operators that ONNX Runtime's tools write in the domain `com.microsoft`."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from ferrule import ops
from ferrule.formats.common.formulas import leaky_relu
from ferrule.formats.onnx.arguments import along, channels_first
from ferrule.formats.onnx.arguments import channels_last as to_channels_last
from ferrule.formats.onnx.products import gemm, matmul
from ferrule.formats.onnx.quantized import (
    byte_steps,
    dequantize,
    dynamic_quantize_linear,
    matrix_axes,
    quantize,
    real_bias,
    requantize,
    spread,
)
from ferrule.formats.onnx.reductions import over_flattened
from ferrule.formats.onnx.registry import Ints, importer
from ferrule.formats.onnx.windows import average_pool
from ferrule.graph import Value, constant


def stored_like(x: Value, y: Value, scale: Value, zero: Value | None) -> Value:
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
        y = function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
        return stored_like(a, y, y_scale, y_zero)


binary("QLinearAdd", operator.add)
binary("QLinearMul", operator.mul)


@importer("com.microsoft:QLinearSigmoid")
def qlinear_sigmoid(
    x: Value, x_scale: Value, x_zero: Value | None, y_scale: Value, y_zero: Value | None
) -> Value:
    def function(x: Value) -> Value:
        return stored_like(x, ops.sigmoid(dequantize(x, x_scale, x_zero)), y_scale, y_zero)

    fixed = all(p is None or p.constant for p in (x_scale, x_zero, y_scale, y_zero))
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
    return stored_like(x, leaky_relu(dequantize(x, x_scale, x_zero), alpha=alpha), y_scale, y_zero)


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
    logits = dequantize(x, x_scale, x_zero)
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
        dequantize(channels_first(x) if channels_last else x, x_scale, x_zero),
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
    pixels = dequantize(x if channels_last else to_channels_last(x), x_scale, x_zero)
    y = quantize(ops.mean(pixels, range(1, x.rank - 1), True), y_scale, y_zero)
    return y if channels_last else channels_first(y)


@importer("com.microsoft:QLinearConcat")
def qlinear_concat(y_scale: Value, y_zero: Value, *triples: Value, axis: int) -> Value:
    ops.expect(len(triples) % 3 == 0, "each of its tensors needs a scale and a zero point")
    parts = map(dequantize, triples[::3], triples[1::3], triples[2::3])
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
    sides = dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)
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
    axis, product = 0 if transB else 1, partial(gemm, transA=transA, transB=transB)
    sums = product(byte_steps(a, a_zero), byte_steps(b, b_zero, axis), c)
    left, right = spread(a_scale, a, None) * alpha, along(spread(b_scale, b, axis), -1, 2)
    if y_scale is None:
        scale = ops.cast(left, np.float32) * ops.cast(right, np.float32)
        exact = ops.as_type(ops.cast(sums, np.float32) * scale, a_scale.dtype)
    else:
        y_zero = constant(0, a.dtype) if y_zero is None else y_zero
        exact = requantize(sums, left, right, y_scale, y_zero)
    sides = dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero, axis)
    y = product(*sides, real_bias(c, left, right), alpha=alpha)
    return ops.exactly(exact, y if y_scale is None else stored_like(a, y, y_scale, y_zero))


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
    y = matmul(*map(dequantize, (a, b), (a_scale, b_scale), (a_zero, b_zero), matrix_axes(a, b)))
    return y if bias is None else y + bias


@importer("com.microsoft:DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None, bias: Value | None
) -> Value:
    stored, scale, zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(stored, b, scale, b_scale, zero, b_zero, bias)

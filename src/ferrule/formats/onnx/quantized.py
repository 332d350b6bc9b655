"""Quantizing, dequantizing, and ONNX's own operators on quantized tensors.

A parameter named `..._scale` is a quantization scale: `scales` checks those when a model loads.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.affine import Quantized, real
from ferrule.formats.onnx.arguments import along, channels_first
from ferrule.formats.onnx.products import expect_8_bit
from ferrule.formats.onnx.registry import Ints, Tensor, importer
from ferrule.formats.onnx.tensors import Widened, dtype_of, from_array
from ferrule.formats.onnx.windows import auto_padded, convolve, filter_size, plain_window, with_bias
from ferrule.graph import Value, ceil_div, constant, same


def spread(parameter: Value, x: Tensor, axis: int | None) -> Value:
    """A scale or zero point as a scalar, or shaped to broadcast along `axis` of `x`."""
    if same(parameter.size, 1):
        return ops.reshape(parameter, ())
    if axis is not None and parameter.rank == x.rank > 1:  # one for each row or column of a batch
        fits = ops.broadcast_shapes(x.shape, parameter.shape) == x.shape
        ops.expect(fits, f"{parameter.name!r} does not broadcast to {list(x.shape)}")
        return parameter
    count = 1 if axis is None else x.shape[ops.wrap_axis(axis, x.rank)]
    mismatch = f"{parameter.name!r} has {parameter.size} entries, not {count}"
    ops.expect(parameter.size == count, mismatch)
    return along(parameter, axis or 0, x.rank)


def coded(x: Value, scale: Value | None, zero: Value | None, axis: int | None = None) -> Quantized:
    """Integers with their parameters, which may vary along `axis`."""
    ops.expect_kind("dequantizing", x, "iu")
    scale = constant(1, np.float32) if scale is None else scale
    zero = constant(0, x.dtype) if zero is None else zero
    ops.expect_kind("a scale", scale, "f")
    ops.expect(zero.dtype == x.dtype, f"a zero point of {zero.dtype} for a tensor of {x.dtype}")
    return Quantized(x, spread(scale, x, axis), spread(zero, x, axis))


def saturate(steps: Value, zero: Value, axis: int | None = None) -> Value:
    """A float count of steps from the zero point, rounded and stored in the zero point's type."""
    ops.expect_kind("a zero point", zero, "iu")
    info = np.iinfo(zero.dtype)
    low, high = zero.limits if isinstance(zero, Widened) else (info.min, info.max)
    whole = ops.round_even(steps)
    shifted = whole + ops.as_type(spread(zero, steps, axis), whole.dtype)
    return ops.as_type(ops.clip(shifted, low, high), zero.dtype)


def quantize(x: Tensor, scale: Value, zero: Value, axis: int | None = None) -> Value:
    if isinstance(x, Quantized) and x.is_coded_as(scale, zero) and not isinstance(zero, Widened):
        return x.stored
    # The standard divides in the scale's type. In float16, its rounding can move a whole step.
    steps = ops.cast(ops.rounded(real(x)), scale.dtype) / spread(scale, x, axis)
    return saturate(ops.rounded(steps), zero, axis)


def requantize(sums: Value, a_scale: Value, b_scale: Value, scale: Value, zero: Value) -> Value:
    """Integer sums of products, at the output's scale and zero point."""
    a, b, y = (ops.cast(s, np.float32) for s in (a_scale, b_scale, spread(scale, sums, None)))
    return saturate(ops.cast(sums, np.float32) * (a * b / y), zero)


def in_blocks(
    function: Callable[[Value, Value, Value], Value],
    x: Value,
    scale: Value,
    zero: Value,
    axis: int,
    size: int,
) -> Value:
    """Apply `function` with each block of `size` entries of `axis` on a new axis after it."""
    axis = ops.wrap_axis(axis, x.rank)
    ops.expect(size > 0, f"a block size of {size}")
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    count = ceil_div(length, size)
    for parameter in (scale, zero):
        fits = parameter.size == 1 or parameter.shape == (*before, count, *after)
        ops.expect(fits, f"{parameter.name!r} does not have one entry for each block")
    scale, zero = (ops.unsqueeze(ops.with_rank(p, x.rank), axis + 1) for p in (scale, zero))
    padded = ops.pad(x, [(0, count * size - length if i == axis else 0) for i in range(x.rank)])
    y = function(ops.reshape(padded, (*before, count, size, *after)), scale, zero)
    return ops.narrow(ops.reshape(y, padded.shape), axis, 0, length)


def _nonzero(scale: Value) -> Value:
    """So that zeros whose scale is zero go to the zero point, where 0 / 0 would not."""
    if scale.data is not None and scale.data.all():
        return scale
    return ops.where(ops.equal(scale, 0), float(np.finfo(scale.dtype).tiny), scale)


@importer("QuantizeLinear", "com.microsoft:QuantizeLinear")
def quantize_linear(
    x: Tensor,
    y_scale: Value,
    zero: Value | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # only concerns 8-bit floats, which are refused
) -> Value:
    if zero is None:
        zero = from_array(np.zeros(()), output_dtype) if output_dtype else constant(0, np.uint8)
    if precision or y_scale.dtype.kind != "f":
        y_scale = ops.cast(y_scale, dtype_of(precision) if precision else np.float64)
    y_scale = _nonzero(ops.rounded(y_scale))
    if not block_size:
        return quantize(x, y_scale, zero, axis)
    stored = in_blocks(partial(quantize, axis=axis), real(x), y_scale, zero, axis, block_size)
    return ops.clip(stored, *zero.limits) if isinstance(zero, Widened) else stored


@importer("DequantizeLinear", "com.microsoft:DequantizeLinear")
def dequantize_linear(
    x: Value,
    x_scale: Value,
    zero: Value | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else x_scale.dtype
    if block_size:
        zero = constant(0, x.dtype) if zero is None else zero
        y = in_blocks(lambda q, s, z: coded(q, s, z, axis).real, x, x_scale, zero, axis, block_size)
        return ops.as_type(y, dtype)
    if dtype != x_scale.dtype:
        return ops.as_type(coded(x, x_scale, zero, axis).real, dtype)
    return coded(x, x_scale, zero, axis)


@importer("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> list[Value]:
    ops.expect_kind("DynamicQuantizeLinear", x, "f")
    low, high = ops.minimum(ops.reduce("min", x), 0), ops.maximum(ops.reduce("max", x), 0)
    scale = ops.where(ops.equal(low, high), 1, (high - low) / 255)
    zero = saturate(-low / scale, constant(0, np.uint8))
    return [quantize(x, scale, zero), scale, zero]


def matrices(
    a: Value,
    a_scale: Value | None,
    a_zero: Value | None,
    b: Value,
    b_scale: Value | None,
    b_zero: Value | None,
) -> tuple[Quantized, Quantized]:
    """Parameters may vary by row on the left and by column on the right."""
    left = coded(a, a_scale, a_zero, -2 if a.rank > 1 else None)
    right = coded(b, b_scale, b_zero, -1 if b.rank > 1 else None)
    expect_8_bit(left, right)
    return left, right


@importer("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None, b_zero: Value | None) -> Value:
    left, right = matrices(a, None, a_zero, b, None, b_zero)
    return ops.matmul(left.centred, right.centred)


@importer("QLinearMatMul")
def qlinear_matmul(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    left, right = matrices(a, a_scale, a_zero, b, b_scale, b_zero)
    sums = ops.matmul(left.centred, right.centred)
    # A product with a vector loses an axis, and so must the other side's scales.
    rows = ops.squeeze(left.scale, -1) if b.rank == 1 and left.scale.rank else left.scale
    columns = ops.squeeze(right.scale, -2) if a.rank == 1 and right.scale.rank else right.scale
    return requantize(sums, rows, columns, y_scale, y_zero)


@importer("ConvInteger")
def conv_integer(
    x: Value,
    w: Value,
    x_zero: Value | None,
    w_zero: Value | None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = plain_window(filter_size(w, kernel_shape), strides, dilations, pads)
    image, weights = coded(x, None, x_zero), coded(w, None, w_zero, 0)
    expect_8_bit(image, weights)
    sums = convolve(image.centred, weights.centred, auto_padded(window, x.shape, auto_pad), group)
    return channels_first(sums)


@importer("QLinearConv")
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = plain_window(filter_size(w, kernel_shape), strides, dilations, pads)
    image, weights = coded(x, x_scale, x_zero), coded(w, w_scale, w_zero, 0)
    expect_8_bit(image, weights)
    sums = convolve(image.centred, weights.centred, auto_padded(window, x.shape, auto_pad), group)
    scales = along(weights.scale, -1, sums.rank)
    return channels_first(requantize(with_bias(sums, bias), image.scale, scales, y_scale, y_zero))

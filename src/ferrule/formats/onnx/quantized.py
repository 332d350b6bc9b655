"""Quantizing, dequantizing, and ONNX's own operators on quantized tensors.

A parameter named `..._scale` is a quantization scale: `scales` checks those when a model loads.
"""

import numpy as np

from ferrule import ops
from ferrule.formats.common.small_floats import rounded_to, tiny_type
from ferrule.formats.onnx.arguments import along, channels_first
from ferrule.formats.onnx.casts import scaled
from ferrule.formats.onnx.registry import Ints, importer
from ferrule.formats.onnx.tensors import bits_of, dtype_of, zero_of
from ferrule.formats.onnx.windows import auto_padded, convolve, filter_size, plain_window, with_bias
from ferrule.graph import Value, ceil_div, constant
from ferrule.ops.checks import replace_dim
from ferrule.ops.quantization import centered


def spread(parameter: Value, x: Value, axis: int | None) -> Value:
    """A scale or zero point as a scalar, or shaped to broadcast along `axis` of `x`."""
    if parameter.size == 1:
        return ops.reshape(parameter, ())
    if axis is not None and parameter.rank == x.rank > 1:  # one for each row or column of a batch
        fits = ops.broadcast_shapes(x.shape, parameter.shape) == x.shape
        ops.expect(fits, f"{parameter.name!r} does not broadcast to {list(x.shape)}")
        return parameter
    count = 1 if axis is None else x.shape[ops.wrap_axis(axis, x.rank)]
    mismatch = f"{parameter.name!r} has {parameter.size} entries, not {count}"
    ops.expect(parameter.size == count, mismatch)
    return along(parameter, axis or 0, x.rank)


def _by_block(parameter: Value, x: Value, axis: int, size: int) -> Value:
    ops.expect(size > 0, f"a block size of {size}")
    if parameter.size == 1:
        return ops.reshape(parameter, ())
    fits = parameter.shape == replace_dim(x.shape, axis, ceil_div(x.shape[axis], size))
    ops.expect(fits, f"{parameter.name!r} does not have one entry for each block")
    return parameter


def _zero_for(x: Value, zero: Value | None, axis: int | None) -> Value:
    if zero is None:
        return constant(0, x.dtype)
    ops.expect(zero.dtype == x.dtype, f"a zero point of {zero.dtype} for a tensor of {x.dtype}")
    return spread(zero, x, axis)


def dequantize(x: Value, scale: Value, zero: Value | None, axis: int | None = None) -> Value:
    """In the scale's type. The parameters may vary along `axis`."""
    y = ops.dequantize(x, spread(scale, x, axis), _zero_for(x, zero, axis), bits=bits_of(x))
    return ops.as_type(y, scale.dtype)


def byte_steps(x: Value, zero: Value | None, axis: int | None = None) -> Value:
    """Bytes as int32 distances from their zero point."""
    expect_bytes(x)
    return centered(x, _zero_for(x, zero, axis))


def expect_bytes(*xs: Value) -> None:
    are_bytes = all(x.dtype in (np.int8, np.uint8) for x in xs)
    ops.expect(are_bytes, f"expected 8-bit tensors, not {[str(x.dtype) for x in xs]}")


def quantize(x: Value, scale: Value, zero: Value, axis: int | None = None, block: int = 0) -> Value:
    """The standard divides in the scale's type."""
    x, bits = ops.cast(ops.rounded(x), scale.dtype), bits_of(zero)
    place = ops.wrap_axis(axis or 0, x.rank) if block else 0
    scale, zero = (
        _by_block(p, x, place, block) if block else spread(p, x, axis) for p in (scale, zero)
    )
    return ops.quantize(x, scale, zero, bits=bits, axis=place, block=block)


def requantize(sums: Value, a_scale: Value, b_scale: Value, scale: Value, zero: Value) -> Value:
    """Integer sums of products, at the output's scale and zero point."""
    a, b, y = (ops.cast(s, np.float32) for s in (a_scale, b_scale, spread(scale, sums, None)))
    return quantize(ops.cast(sums, np.float32) * (a * b / y), constant(1, np.float32), zero)


def real_bias(bias: Value | None, a_scale: Value, b_scale: Value) -> Value | None:
    """A layer's int32 bias counts steps of its products. `b_scale` may vary by output."""
    if bias is None:
        return None
    scale = ops.cast(a_scale, np.float32) * ops.reshape(ops.cast(b_scale, np.float32), [-1])
    bias = ops.broadcast_to(bias, ops.broadcast_shapes(bias.shape, scale.shape))
    return ops.as_type(dequantize(bias, scale, None, -1), a_scale.dtype)


def _nonzero(scale: Value) -> Value:
    """So that zeros whose scale is zero go to the zero point, where 0 / 0 would not."""
    if (known := scale.data) is not None and known.all():
        return scale
    return ops.where(ops.equal(scale, 0), float(np.finfo(scale.dtype).tiny), scale)


@importer("QuantizeLinear", "com.microsoft:QuantizeLinear")
def quantize_linear(
    x: Value,
    y_scale: Value,
    zero: Value | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    if zero is None:
        zero = zero_of(output_dtype) if output_dtype else constant(0, np.uint8)
    if precision or y_scale.dtype.kind != "f":
        y_scale = ops.cast(y_scale, dtype_of(precision) if precision else np.float64)
    if tiny := tiny_type(zero):
        scale, offset = (_repeated(p, x, axis, block_size) for p in (_nonzero(y_scale), zero))
        ratio = ops.cast(ops.cast(ops.rounded(x), scale.dtype) / scale, np.float32)
        return rounded_to(ratio if _is_zero(offset) else ratio + offset, tiny, bool(saturate))
    return quantize(x, _nonzero(ops.rounded(y_scale)), zero, axis, block_size)


def _repeated(parameter: Value, x: Value, axis: int, block: int) -> Value:
    """A scale or zero point that broadcasts to `x`."""
    if not block or parameter.size == 1:
        return spread(parameter, x, axis)
    axis = ops.wrap_axis(axis, x.rank)
    return ops.gather(_by_block(parameter, x, axis, block), ops.iota(x.shape[axis]) / block, axis)


def _is_zero(x: Value) -> bool:
    return x.data is not None and not x.data.any()


def _dequantize_floats(x: Value, scale: Value, zero: Value | None, axis: int, block: int) -> Value:
    if zero is not None and not _is_zero(zero):
        x = x - _repeated(zero, x, axis, block)
    if not tiny_type(x):
        return x * ops.cast(_repeated(scale, x, axis, block), x.dtype)
    if not block:
        return scaled(x, spread(scale, x, axis))
    axis = ops.wrap_axis(axis, x.rank)
    return scaled(x, _by_block(scale, x, axis, block), axis, block)


@importer("DequantizeLinear", "com.microsoft:DequantizeLinear")
def dequantize_linear(
    x: Value,
    x_scale: Value,
    zero: Value | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else x_scale.dtype
    if x.dtype == np.float32:  # it stands for floats of 8 or 4 bits
        return ops.as_type(_dequantize_floats(x, x_scale, zero, axis, block_size), dtype)
    if not block_size:
        return ops.as_type(dequantize(x, x_scale, zero, axis), dtype)
    axis, zero = ops.wrap_axis(axis, x.rank), constant(0, x.dtype) if zero is None else zero
    ops.expect(zero.dtype == x.dtype, f"a zero point of {zero.dtype} for a tensor of {x.dtype}")
    scale, zero = (_by_block(p, x, axis, block_size) for p in (x_scale, zero))
    y = ops.dequantize(x, scale, zero, bits=bits_of(x), axis=axis, block=block_size)
    return ops.as_type(y, dtype)


@importer("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> list[Value]:
    ops.expect_kind("DynamicQuantizeLinear", x, "f")
    low, high = ops.minimum(ops.reduce("min", x), 0), ops.maximum(ops.reduce("max", x), 0)
    scale = ops.where(ops.equal(low, high), 1, (high - low) / 255)
    zero = quantize(-low, scale, constant(0, np.uint8))
    return [quantize(x, scale, zero), scale, zero]


def matrix_axes(a: Value, b: Value) -> tuple[int | None, int | None]:
    """Parameters may vary by row on the left and by column on the right."""
    expect_bytes(a, b)
    return -2 if a.rank > 1 else None, -1 if b.rank > 1 else None


@importer("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None, b_zero: Value | None) -> Value:
    return ops.matmul(*map(byte_steps, (a, b), (a_zero, b_zero), matrix_axes(a, b)))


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
    axes, sums = matrix_axes(a, b), matmul_integer(a, b, a_zero, b_zero)
    rows, columns = map(spread, (a_scale, b_scale), (a, b), axes)
    # A product with a vector loses an axis, and so must the other side's scales.
    rows = ops.squeeze(rows, -1) if b.rank == 1 and rows.rank else rows
    columns = ops.squeeze(columns, -2) if a.rank == 1 and columns.rank else columns
    real = ops.matmul(*map(dequantize, (a, b), (a_scale, b_scale), (a_zero, b_zero), axes))
    exact = requantize(sums, rows, columns, y_scale, y_zero)
    return ops.exactly(exact, quantize(real, y_scale, y_zero))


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
    window = auto_padded(window, x.shape, auto_pad)
    return channels_first(convolve(byte_steps(x, x_zero), byte_steps(w, w_zero, 0), window, group))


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
    window, x_scale = auto_padded(window, x.shape, auto_pad), spread(x_scale, x, None)
    sums = with_bias(convolve(byte_steps(x, x_zero), byte_steps(w, w_zero, 0), window, group), bias)
    scales = along(spread(w_scale, w, 0), -1, sums.rank)
    exact = requantize(sums, x_scale, scales, y_scale, y_zero)
    real = convolve(
        dequantize(x, x_scale, x_zero), dequantize(w, w_scale, w_zero, 0), window, group
    )
    real = channels_first(with_bias(real, real_bias(bias, x_scale, w_scale)))
    return ops.exactly(channels_first(exact), quantize(real, y_scale, y_zero))

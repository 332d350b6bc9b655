"""Convolutions and matrix products."""

import struct
from dataclasses import replace

import numpy as np
from tflite import Padding

from ferrule import ops
from ferrule.formats.common.sizes import at_least
from ferrule.formats.tflite.products import ProductKind
from ferrule.formats.tflite.rounding import activate
from ferrule.formats.tflite.table import on_reals, on_tensors
from ferrule.formats.tflite.tensors import Spec, Tensor, collapsed, expect_rank
from ferrule.graph import Dim, Shape, Value

IMAGE = (1, 2, 3)


def padded(window: ops.Window, spatial: Shape, padding: int) -> ops.Window:
    ops.expect(padding in (Padding.SAME, Padding.VALID), f"padding {padding} is unknown")
    return window.padded_same(spatial) if padding == Padding.SAME else window


def _convolve(
    x: Value, weights: Value, padding: int, strides: list[int], dilations: list[int]
) -> Value:
    """`weights` is [*window, depth, outputs]; a depth below the input's makes groups."""
    window = padded(ops.Window.of(weights.shape[:-2], strides, dilations), x.shape[1:-1], padding)
    ops.expect(weights.shape[-2] > 0, "the filter has no input channels")
    return ops.conv(x, weights, window, int(x.shape[-1] // weights.shape[-2]))


@on_tensors("CONV_2D", hints=["quantized_bias_type"])
def conv_2d(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    out: Spec,
    padding: int,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: int,
) -> Value:
    def multiply(x: Value, weights: Value) -> Value:
        strides, dilations = [stride_h, stride_w], [dilation_h_factor, dilation_w_factor]
        return _convolve(x, ops.move_axis(weights, 0, -1), padding, strides, dilations)

    expect_rank(x.value, 4)
    expect_rank(weights.value, 4, "filter")
    weights = weights if x.spec.is_quantized else weights.signed()
    affine, grouped = weights.spec.affine, x.value.shape[-1] != weights.value.shape[-1]
    asymmetric = grouped or (affine is not None and collapsed(affine.scales).size > 1)
    product = ProductKind(multiply, row_axes=IMAGE, asymmetric=asymmetric)
    return product(x, weights, bias, out, fused_activation_function)


# The shapes give the multiplier, and converters have written wrong ones.
@on_tensors("DEPTHWISE_CONV_2D", hints=["depth_multiplier"])
def depthwise_conv_2d(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    out: Spec,
    padding: int,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: int,
) -> Value:
    def multiply(x: Value, weights: Value) -> Value:
        strides, dilations = [stride_h, stride_w], [dilation_h_factor, dilation_w_factor]
        return _convolve(x, ops.unsqueeze(ops.squeeze(weights, 0), 2), padding, strides, dilations)

    expect_rank(weights.value, 4, "filter")
    product = ProductKind(multiply, channel_axis=3, row_axes=IMAGE, asymmetric=True)
    return product(x, weights, bias, out, fused_activation_function)


@on_reals("CONV_3D")
def conv_3d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    padding: int,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: int,
) -> Value:
    dilations = [dilation_d_factor, dilation_h_factor, dilation_w_factor]
    y = _convolve(x, weights, padding, [stride_d, stride_h, stride_w], dilations)
    return activate(y if bias is None else y + bias, fused_activation_function)


def _spread(
    x: Value,
    weights: Value,
    sizes: list[Dim],
    padding: int,
    strides: list[int],
    dilations: list[int] | None = None,
) -> Value:
    """The transpose of the convolution that takes an image of `sizes` to one like `x`.

    `weights` is [outputs, *window, depth].
    """
    expect_rank(weights, len(strides) + 2, "filter")
    window = padded(ops.Window.of(weights.shape[1:-1], strides, dilations), tuple(sizes), padding)
    whole = replace(window, pads=((0, 0),) * len(strides))
    y = ops.conv_transpose(x, ops.move_axis(weights, 0, -1), whole)
    axes = zip(window.pads, sizes, y.shape[1:-1], strict=True)
    crops = [(-before, size + before - full) for (before, _), size, full in axes]
    return ops.pad(y, [(0, 0), *crops, (0, 0)])


@on_reals("CONV_3D_TRANSPOSE")
def conv_3d_transpose(
    shape: Value,
    weights: Value,
    x: Value,
    bias: Value | None = None,
    *,
    padding: int,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: int,
) -> Value:
    steps = (
        [stride_d, stride_h, stride_w],
        [dilation_d_factor, dilation_h_factor, dilation_w_factor],
    )
    y = _spread(x, ops.move_axis(weights, 3, 0), ops.dims(shape)[1:4], padding, *steps)
    return activate(y if bias is None else y + bias, fused_activation_function)


@on_tensors("TRANSPOSE_CONV", hints=["quantized_bias_type"])
def transpose_conv(
    shape: Tensor,
    weights: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    out: Spec,
    padding: int,
    stride_h: int,
    stride_w: int,
    fused_activation_function: int,
) -> Value:
    def multiply(x: Value, weights: Value) -> Value:
        return _spread(x, weights, ops.dims(shape.value)[1:3], padding, [stride_h, stride_w])

    product = ProductKind(multiply, row_axes=IMAGE, asymmetric=True)
    return product(x, weights, bias, out, fused_activation_function)


@on_reals("Convolution2DTransposeBias")
def transpose_conv_bias(x: Value, weights: Value, bias: Value, *, custom_options: bytes) -> Value:
    """MediaPipe's operator. Its options are a C struct, in which SAME is 1 and VALID is 2."""
    ops.expect(len(custom_options) >= 12, "its options are cut short")
    mode, stride_w, stride_h = struct.unpack_from("<3i", custom_options)
    axes = zip(x.shape[1:3], weights.shape[1:3], (stride_h, stride_w), strict=True)
    sizes = [
        (n - 1) * stride + size - (at_least(size - (n - 1) % stride - 1, 0) if mode == 1 else 0)
        for n, size, stride in axes
    ]
    return _spread(x, weights, sizes, mode - 1, [stride_h, stride_w]) + bias


def dense(x: Value, weights: Value) -> Value:
    """Multiply by weights that are stored as [outputs, inputs]."""
    expect_rank(weights, 2, "weight matrix")
    return ops.matmul(x, ops.transpose(weights, [1, 0]))


@on_tensors("FULLY_CONNECTED", hints=["quantized_bias_type"])
def fully_connected(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    out: Spec,
    fused_activation_function: int = 0,
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Value:
    expect_rank(weights.value, 2, "weight matrix")
    if not keep_num_dims:
        x = replace(x, value=ops.reshape(x.value, [-1, weights.value.shape[1]]))
    product = ProductKind(dense, rule="f64", asymmetric=asymmetric_quantize_inputs)
    return product(x, weights, bias, out, fused_activation_function)


@on_tensors("BATCH_MATMUL")
def batch_matmul(
    a: Tensor,
    b: Tensor,
    *,
    out: Spec,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Value:
    def multiply(a: Value, b: Value) -> Value:
        return ops.matmul(a, ops.move_axis(b, -1, -2) if adj_y else b)

    if adj_x:
        a = replace(a, value=ops.move_axis(a.value, -1, -2))
    if a.dtype == np.int8 and out.dtype == np.int32:  # the raw sums
        return multiply(
            *(x.centered() if x.spec.affine else ops.cast(x.value, np.int32) for x in (a, b))
        )
    product = ProductKind(multiply, -2 if adj_y else -1, asymmetric=asymmetric_quantize_inputs)
    return product(a, b, None, out)

"""The operators that ONNX Runtime's optimiser writes after it moves channels to the last axis."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from ferrule.formats.onnx import arguments, windows
from ferrule.formats.onnx.fused import fused_conv
from ferrule.formats.onnx.quantized import qlinear_conv
from ferrule.formats.onnx.registry import Ints, importer
from ferrule.graph import Value


def transposed(function: Callable[..., Any], *images: int) -> Callable[..., Value]:
    """An importer whose first result, and inputs at these positions, have their channels last."""

    @wraps(function)
    def wrapper(*inputs: Value | None, **attributes: Any) -> Value:
        arranged = (
            arguments.channels_first(x) if i in images and x is not None else x
            for i, x in enumerate(inputs)
        )
        y = function(*arranged, **attributes)
        return arguments.channels_last(y if isinstance(y, Value) else y[0])

    return wrapper


importer("com.microsoft:NhwcFusedConv")(transposed(fused_conv, 0, 3))
importer("com.microsoft:NhwcMaxPool", "com.ms.internal.nhwc:MaxPool")(
    transposed(windows.max_pool, 0)
)
importer("com.ms.internal.nhwc:AveragePool")(transposed(windows.average_pool, 0))
importer("com.ms.internal.nhwc:GlobalAveragePool")(transposed(windows.global_average_pool, 0))


@importer("com.microsoft:QLinearConv")
def qlinear_conv_in_either_layout(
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
    channels_last: int = 0,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    sizes = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    inputs = x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias
    convolve: Callable[..., Value] = transposed(qlinear_conv, 0) if channels_last else qlinear_conv
    return convolve(*inputs, auto_pad=auto_pad, group=group, **sizes)

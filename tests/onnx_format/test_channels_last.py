"""The operators that ONNX Runtime's optimiser writes with their channels last."""

import numpy as np
import pytest

from tests.onnx_format.helpers import assert_close, assert_like_peer, noise, peer, run, single

WINDOW = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_max_pool(engine, dtype):
    x = noise(2, 6, 5, 3, dtype=dtype)
    assert_like_peer(*single("com.microsoft:NhwcMaxPool", x, ceil_mode=1, **WINDOW), engine)


@pytest.mark.parametrize("last", [0, 1])
def test_quantized_convolution(engine, last):
    x, w = noise(2, 4, 5, 4, dtype=np.uint8), noise(6, 2, 3, 2, dtype=np.uint8)
    scales, zero = np.float32(2.0 ** -np.arange(3, 9)), np.uint8(120)
    inputs = x, scales[0], zero, w, scales, zero, np.float32(4), zero, np.int32(range(6)) * 99
    options = {"channels_last": last, "group": 2, **WINDOW}
    assert_like_peer(*single("com.microsoft:QLinearConv", *inputs, **options), engine)


CONVOLVED = [noise(4, 3, 3, 2), noise(4), noise(2, 4, 3, 5)]


@pytest.mark.parametrize(
    ("operator", "plain", "others", "options"),
    [
        (
            "com.microsoft:NhwcFusedConv",
            "com.microsoft:FusedConv",
            CONVOLVED,
            {"activation": "Relu", **WINDOW},
        ),
        ("com.ms.internal.nhwc:MaxPool", "MaxPool", [], WINDOW),
        ("com.ms.internal.nhwc:AveragePool", "AveragePool", [], WINDOW),
        ("com.ms.internal.nhwc:GlobalAveragePool", "GlobalAveragePool", [], {}),
    ],
)
def test_forms_for_arm(engine, operator, plain, others, options):
    """ONNX Runtime has no kernels for them on x86, so it runs what they replace."""
    inputs = [noise(2, 3, 6, 5), *others]
    (expected,) = peer(*single(plain, *inputs, **options))
    moved = [np.moveaxis(x, 1, 3) if i in (0, 3) else x for i, x in enumerate(inputs)]
    model, feeds = single(operator, *moved, **options)
    model.opset_import.add(domain="com.ms.internal.nhwc", version=21)
    assert_close(run(model, feeds, engine), [np.moveaxis(expected, 1, 3)])

"""The layers that ONNX Runtime's dynamic quantizer writes whole, against ONNX Runtime."""

import numpy as np
import pytest

from tests.onnx_format.helpers import assert_like_peer, noise, single


def codes(dtype, *shape):
    """Signed ones have 7 bits, since ONNX Runtime's sums saturate on AVX2."""
    return noise(*shape, dtype=dtype) >> (dtype == np.int8)


def lstm(direction, dtype, per_column, full, **options):
    count = 2 if direction == "bidirectional" else 1
    shape = (count, 32) if per_column else (count,)
    w, r = codes(dtype, count, 6, 32), codes(dtype, count, 8, 32)
    scales = [(abs(noise(*shape, seed=i)) + 1) / 500 for i in range(2)]
    zero = np.full(shape, 0 if dtype == np.int8 else 120, dtype)
    states = [noise(count, 2, 8, seed=i) for i in range(2)]
    extras = [noise(count, 64), None, *states, noise(count, 24)] if full else [None] * 5
    inputs = noise(5, 2, 6), w, r, *extras, scales[0], zero, scales[1], zero
    options |= {"direction": direction, "hidden_size": 8, "outputs": 3}
    return single("com.microsoft:DynamicQuantizeLSTM", *inputs, **options)


@pytest.mark.parametrize(
    "case",
    [
        ("forward", np.int8, False, False),
        ("reverse", np.uint8, True, True),
        ("bidirectional", np.int8, True, True),
        ("bidirectional", np.uint8, False, False),
    ],
)
def test_lstm(engine, case):
    assert_like_peer(*lstm(*case), engine)

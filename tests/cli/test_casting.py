"""Numbers for quantized inputs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule import FerruleError, Quantization, TensorInfo
from ferrule.cli.casting import convert, dequantize, quantize

INT8 = TensorInfo("x", np.dtype("int8"), ("?",), Quantization((0.5,), (-10,)))


def test_floats_are_real_values_and_integers_are_stored_ones():
    assert convert(np.array([0.4, -3.0, 1e9]), INT8).tolist() == [-9, -16, 127]
    assert convert(np.array([1, -3]), INT8).tolist() == [1, -3]


def test_whole_floats_could_be_either():
    with pytest.raises(FerruleError, match="could be real values or stored"):
        convert(np.array([1.0, -3.0]), INT8)


def test_a_scale_for_each_row():
    info = TensorInfo("x", np.dtype("uint8"), (2, 2), Quantization((0.5, 0.25), (0, 100), 0))
    assert convert(np.full((2, 2), 1.5), info).tolist() == [[3, 3], [106, 106]]


@given(st.floats(1e-6, 1e6), st.integers(-128, 127))
def test_quantize_undoes_dequantize(scale, zero_point):
    info = TensorInfo("x", np.dtype("int8"), (256,), Quantization((scale,), (zero_point,)))
    stored = np.arange(-128, 128).astype(np.int8)
    np.testing.assert_array_equal(quantize(dequantize(stored, info), info), stored, strict=True)

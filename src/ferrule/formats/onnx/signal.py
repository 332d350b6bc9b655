"""Fourier transforms, window functions and mel filters."""

import math

import numpy as np

from ferrule import ops
from ferrule.formats.common import fourier
from ferrule.formats.onnx.arguments import along, dim_of, scalar
from ferrule.formats.onnx.registry import importer
from ferrule.formats.onnx.tensors import dtype_of
from ferrule.graph import Value, constant


@importer("DFT", since=17)
def dft_by_attribute(
    x: Value, length: Value | None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Value:
    ops.expect(ops.wrap_axis(axis, x.rank) < x.rank - 1, "the last axis holds a number's parts")
    rows = ops.move_axis(x, axis, -2)
    usual = 2 * (rows.shape[-2] - 1) if inverse and onesided else rows.shape[-2]
    count = usual if length is None else dim_of(length)
    y = fourier.dft(rows, count, inverse=bool(inverse), onesided=bool(onesided))
    return ops.move_axis(y, -2, axis)


@importer("DFT", since=20)
def dft(
    x: Value, length: Value | None, axis: Value | None, *, inverse: int = 0, onesided: int = 0
) -> Value:
    place = -2 if axis is None else int(dim_of(axis))
    return dft_by_attribute(x, length, axis=place, inverse=inverse, onesided=onesided)


@importer("STFT")
def stft(
    x: Value, step: Value, window: Value | None, length: Value | None, *, onesided: int = 1
) -> Value:
    x = ops.unsqueeze(x, -1) if x.rank == 2 else x  # PyTorch leaves out a real signal's last axis
    ops.expect(x.rank == 3, f"expected [batch, samples, 1 or 2], not {list(x.shape)}")
    usual = x.shape[1] if window is None else window.size
    hop, size = dim_of(step), usual if length is None else dim_of(length)
    fits = hop > 0 and 0 < size <= x.shape[1]
    ops.expect(fits, f"cannot take frames of {size} every {hop} of {x.shape[1]} samples")
    frames, samples = ops.positions(((x.shape[1] - size) // hop + 1, size))
    framed = ops.gather(x, frames * hop + samples, 1, negative=False)
    if window is not None:
        ops.expect(window.size == size, f"a window of {window.size} for frames of {size}")
        framed *= along(window, 2, 4)
    y = fourier.dft(framed, size, onesided=bool(onesided))
    # PyTorch's exporter spells a phase so that an exactly real, negative bin gets -pi, not pi, and
    # a bin that cancels exactly gets NaN. ONNX Runtime's rounding hides both, and so does this
    # imaginary part, which is far below any rounding.
    return y + ops.reduce("add", abs(framed), (2, 3), True) * np.array([0, 2.0**-70])


@importer("MelWeightMatrix")
def mel_weight_matrix(
    bands: Value, length: Value, rate: Value, low: Value, high: Value, *, output_datatype: int = 1
) -> Value:
    """Triangles whose corners are evenly spaced in mels, then rounded down to whole bins."""
    count, size = dim_of(bands), dim_of(length)
    rate, low, high = (ops.cast(scalar(x), np.float64) for x in (rate, low, high))
    first, last = ops.log1p(low / 700), ops.log1p(high / 700)  # mels, but for a constant factor
    mels = ops.cast(ops.iota(count + 2), np.float64) * ((last - first) / (count + 2)) + first
    corners = ops.floor(ops.expm1(mels) * 700 * (size + 1) / rate)
    left, peak, right = (ops.narrow(corners, 0, i, count) for i in range(3))
    bins = ops.unsqueeze(ops.cast(ops.iota(size // 2 + 1), np.float64), 1)
    slopes = ops.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = ops.where(ops.equal(bins, peak), constant(1.0), ops.maximum(slopes, 0))
    return ops.as_type(weights, dtype_of(output_datatype))


def cosine_window(size: Value, periodic: int, code: int, *terms: float) -> Value:
    """The sum of `terms[i] * cos(i * angle)`, with the angle going round once."""
    count = dim_of(size)
    period = ops.as_value(count if periodic else count - 1, np.float64)
    angles = ops.cast(ops.iota(count), np.float64) * math.tau / period
    y = ops.full([count], terms[0], np.float64)
    for i, term in enumerate(terms[1:], 1):
        y = y + ops.cos(angles * i) * term
    return ops.as_type(y, dtype_of(code))


def fixed_window(name: str, *terms: float) -> None:
    @importer(name, since=17)
    def window(size: Value, *, output_datatype: int = 1, periodic: int = 1) -> Value:
        return cosine_window(size, periodic, output_datatype, *terms)


fixed_window("BlackmanWindow", 0.42, -0.5, 0.08)
fixed_window("HammingWindow", 25 / 46, -21 / 46)
fixed_window("HannWindow", 0.5, -0.5)


@importer("HammingWindow", since=29)
def hamming_window(
    size: Value,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Value:
    return cosine_window(size, periodic, output_datatype, alpha, -beta)

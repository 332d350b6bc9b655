"""GridSample: reading an image at places that are themselves computed."""

import functools
import itertools

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.arguments import channels_first, channels_last, floating
from ferrule.formats.onnx.registry import expect_one_of, importer
from ferrule.formats.onnx.resize import cubic
from ferrule.graph import Dim, Value


@importer("GridSample", "com.microsoft:GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    mode = mode.removeprefix("bi")  # as it was spelled before opset 20
    expect_one_of("mode", mode, "nearest", "linear", "cubic")
    expect_one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    fits = 3 <= x.rank == grid.rank <= 5 and grid.shape[-1] == x.rank - 2
    ops.expect(fits, f"a grid of {list(grid.shape)} for an input of {list(x.shape)}")
    image = channels_last(x if mode == "nearest" else floating(x))
    parts = ops.split(floating(grid), -1, [1] * (x.rank - 2))[::-1]  # the grid lists x first
    axes = [
        _taps(ops.squeeze(part, -1), size, mode, padding_mode, bool(align_corners))
        for part, size in zip(parts, x.shape[2:], strict=True)
    ]
    terms = []
    for corner in itertools.product(*axes):
        indices, weights, insides = zip(*corner, strict=True)
        batch = ops.positions(grid.shape[:-1])[0]
        term = ops.gather_at(image, [batch, *indices], negative=False)
        if padding_mode == "zeros":
            term = ops.where(ops.unsqueeze(functools.reduce(Value.__and__, insides), -1), term, 0)
        if mode != "nearest":
            term *= ops.unsqueeze(
                ops.cast(functools.reduce(Value.__mul__, weights), term.dtype), -1
            )
        terms.append(term)
    return channels_first(ops.cast(sum(terms[1:], terms[0]), x.dtype))


def _taps(
    share: Value, size: Dim, mode: str, padding: str, aligned: bool
) -> list[tuple[Value, Value, Value]]:
    """On one axis: each entry to read, its weight, and whether it lies in the image."""

    def padded(place: Value) -> Value:
        if padding == "reflection":
            margin, span = (0.0, max(size - 1, 1)) if aligned else (0.5, size)
            phase = ops.rem(abs(place + margin), 2 * span)
            place = ops.minimum(phase, -phase + 2 * span) - margin
        return place if padding == "zeros" else ops.clip(place, 0, size - 1)

    place = (share + 1) / 2 * (size - 1) if aligned else ((share + 1) * size - 1) / 2
    if mode == "cubic":
        wholes = [ops.floor(place) + offset for offset in range(-1, 3)]
        taps = [(padded(whole), cubic(-0.75, abs(whole - place))) for whole in wholes]
    elif mode == "linear":
        place = padded(place)
        low = ops.floor(place)
        taps = [(low, low + 1 - place), (low + 1, place - low)]
    else:
        taps = [(ops.round_even(padded(place)), ops.as_value(1, place.dtype))]
    return [
        (ops.clip(ops.cast(whole, np.int64), 0, size - 1), weight, (whole >= 0) & (whole < size))
        for whole, weight in taps
    ]

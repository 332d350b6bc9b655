"""Turning a picture into an input."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ferrule.cli.casting import quantize
from ferrule.cli.files import reading
from ferrule.cli.terminal import type_text
from ferrule.errors import FerruleError
from ferrule.formats import TensorInfo
from ferrule.graph import Array

if TYPE_CHECKING:
    from PIL.Image import Image

MODES: dict[int | str, str] = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels


@dataclass(frozen=True)
class Normalization:
    """real = (pixel - mean) / scale, with one number for all channels or one for each."""

    mean: tuple[float, ...]
    scale: tuple[float, ...]

    @staticmethod
    def parse(mean: str | None, scale: str | None) -> Normalization | None:
        if mean is None and scale is None:
            return None
        result = Normalization(numbers("--mean", mean or "0"), numbers("--scale", scale or "1"))
        if 0 in result.scale:
            raise FerruleError("--scale divides the pixels, so it cannot be 0")
        return result

    def apply(self, pixels: Array) -> Array:
        if not {len(self.mean), len(self.scale)} <= {1, channels := pixels.shape[-1]}:
            raise FerruleError(
                f"--mean and --scale take one number, or one for each of the {channels} channels"
            )
        return np.asarray((pixels - np.array(self.mean)) / np.array(self.scale))


def numbers(option: str, text: str) -> tuple[float, ...]:
    try:
        return tuple(np.asarray_chkfinite(text.split(","), float).tolist())
    except ValueError:
        raise FerruleError(f"{option} takes numbers with commas between, not {text!r}") from None


def read_image(path: Path, info: TensorInfo, normalization: Normalization | None) -> Array:
    """The picture, resized and laid out to fit. A height or width that varies stays its own."""
    image = open_image(path)
    (height, width, channels), channels_first = layout(info)
    size = (
        width if isinstance(width, int) else image.width,
        height if isinstance(height, int) else image.height,
    )
    pixels = decode(image, MODES[channels], size)
    values = normalization.apply(pixels) if normalization else pixels
    values = values.transpose(2, 0, 1) if channels_first else values
    rank = len(info.shape or ())
    values = values[..., 0] if rank == 2 else values.reshape((1,) * (rank - 3) + values.shape)
    if normalization is None and info.dtype in (np.uint8, np.int8):
        # A model with 8-bit inputs has its normalization built into their scale and zero point.
        return (values.astype(np.int16) + np.iinfo(info.dtype).min).astype(info.dtype, order="C")
    return quantize(values, info)


def layout(info: TensorInfo) -> tuple[tuple[int | str, ...], bool]:
    """The input's height, width and channels, and whether the channels come first."""
    shape, wanted = info.shape or (), type_text(info.dtype, info.shape)
    if len(shape) == 2 and 1 not in shape:
        return (*shape, 1), False
    if len(shape) == 3 and isinstance(shape[0], str) and shape[2] not in MODES:
        shape = (1, *shape[1:])  # a batch of grey pictures
    if len(shape) == 3 or (len(shape) == 4 and (shape[0] == 1 or isinstance(shape[0], str))):
        first, last = shape[-3] in MODES, shape[-1] in MODES
        if first and last:
            raise FerruleError(f"{wanted} could have its channels first or last: give a .npy file")
        if first or last:
            return ((*shape[-2:], shape[-3]) if first else shape[-3:]), first
    varies = info.shape is None or any(isinstance(size, str) for size in shape)
    advice = ": give its --shape" if varies else ""
    raise FerruleError(f"{wanted} is not one picture of 1, 3 or 4 channels{advice}")


def open_image(path: Path) -> Image:
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise FerruleError(f"reading {path} as an image needs `pip install pillow`") from None

    with reading(path, "an image"), Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode in ("I", "F"):
            raise ValueError("its 32-bit pixels have no standard range")
        if image.mode.startswith("I;16"):  # `convert` would clip these, not scale them
            image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
        return image.convert("RGBA")


def decode(image: Image, mode: str, size: tuple[int, int]) -> Array:
    """Bytes by row, column and channel."""
    from PIL import Image

    if 0 in size:
        raise FerruleError("a picture cannot be resized to nothing")
    if mode != "RGBA":  # what is transparent looks white, whatever colour lies hidden there
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return np.atleast_3d(np.asarray(image.convert(mode).resize(size, Image.Resampling.BILINEAR)))

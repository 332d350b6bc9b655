"""Turning a recording into an input."""

import math
from pathlib import Path

import numpy as np

from ferrule.cli.casting import quantize
from ferrule.cli.files import reading
from ferrule.cli.terminal import type_text
from ferrule.cli.wav import parse_wav
from ferrule.errors import FerruleError, blame, expect
from ferrule.formats import TensorInfo
from ferrule.graph import Array

# The reader takes only WAV, and tells the user how to convert the rest.
SUFFIXES = {".wav", ".wave", ".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".ogg", ".opus"}
MOST_SAMPLES = 1 << 28  # in a transform that resamples
MARGIN = 4096  # samples of silence, which keep the transform from joining a sound's two ends


def read_sound(path: Path, info: TensorInfo, rate: int | None) -> tuple[Array, str]:
    """The samples, laid out and scaled to fit, and a few words on what was done to them."""
    with reading(path, "a sound"):
        samples, own_rate = parse_wav(path.read_bytes())
    with blame(str(path)):
        if rate not in (None, own_rate):
            samples = resampled(samples, own_rate, rate or own_rate)
        array = scaled(laid_out(samples, info), info)
    words = f"resampled to {rate} Hz" if rate not in (None, own_rate) else f"at {own_rate} Hz"
    return array, f"{path}, {words}"


def resampled(samples: Array, old: int, new: int) -> Array:
    """By its spectrum, less what the lower rate cannot hold."""
    period = old // math.gcd(old, new)  # the fewest samples that last a whole number of new ones
    before = -(-(len(samples) + MARGIN) // period) * period
    after = before * new // old
    is_small = max(before, after) * samples.shape[1] <= MOST_SAMPLES
    expect(is_small, f"resampling it from {old} to {new} Hz is past the limit of 2^28 samples")
    spectrum = np.fft.rfft(samples, before, 0, "forward")[: (min(before, after) + 1) // 2]
    return np.fft.irfft(spectrum, after, 0, "forward")[: round(len(samples) * new / old)]


def laid_out(samples: Array, info: TensorInfo) -> Array:
    """An axis of 2 holds the channels. Without one, they are averaged."""
    (length, channels), wanted = samples.shape, type_text(info.dtype, info.shape)
    if info.shape is None:
        raise FerruleError(f"the input's rank is not stated: give a --shape, such as 1,{length}")
    varying = [axis for axis, size in enumerate(info.shape) if isinstance(size, str)]
    pairs = [axis for axis, size in enumerate(info.shape) if size == 2]
    long = [
        axis for axis, size in enumerate(info.shape) if size not in (1, 2) and axis not in varying
    ]
    times, features = long or varying[-1:], "A model that takes features needs them as a .npy file."
    expect(len(times) == 1 and len(pairs) < 2, f"{wanted} is not one waveform. {features}")
    if long and info.shape[long[0]] != length:
        cause = f"it has {length} samples, and {wanted} takes {info.shape[long[0]]}"
        raise FerruleError(f"{cause}: cut or pad it, or give the model's --rate. {features}")
    if channels > 1 and not pairs and set(varying) - {0, *times}:
        raise FerruleError(f"{wanted} could take its {channels} channels or one: give a --shape")
    expect(channels <= 2 or not pairs, f"it has {channels} channels, and {wanted} takes 2")

    samples = np.broadcast_to(samples, (length, 2)) if pairs else samples.mean(1, keepdims=True)
    shape = [length if i in times else 2 if i in pairs else 1 for i in range(len(info.shape))]
    return (samples.T if pairs < times else samples).reshape(shape)


def scaled(samples: Array, info: TensorInfo) -> Array:
    """Real values from -1 to 1, unless the input is plain int16 and so takes PCM."""
    is_fine = info.quantization and max(info.quantization.scale) < 1  # else -1 to 1 would be lost
    if is_fine or info.computed_as.kind == "f":
        return quantize(samples, info)
    expect(info.dtype == np.int16, f"samples have no standard range in {info.dtype}: give a .npy")
    return np.asarray(np.clip(np.rint(samples * 2**15), -(2**15), 2**15 - 1), np.int16, order="C")

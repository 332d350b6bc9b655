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


def read_sound(path: Path, info: TensorInfo, rate: int | None, may_cut: bool) -> tuple[Array, str]:
    """The samples, laid out and scaled to fit, and a few words on what was done to them."""
    with reading(path, "a sound"):
        samples, own_rate = parse_wav(path.read_bytes())
    words = [str(path), f"at {own_rate} Hz"]
    with blame(str(path)):
        if rate and rate != own_rate:
            samples, words[1] = resampled(samples, own_rate, rate), f"resampled to {rate} Hz"
        shape, time = layout(info, *samples.shape)
        if lacking := shape[time] - len(samples):
            cause = f"it has {len(samples)} samples {words[1]}, and the input takes {shape[time]}"
            option = f"--shape {info.name}={','.join(map(str, shape))}"
            advice = (
                f"To cut it or pad it with silence, give {option}. To resample it, give --rate."
            )
            expect(may_cut, f"{cause}\n{advice}")
            samples = np.pad(samples[: shape[time]], [(0, max(lacking, 0)), (0, 0)])
            words.append("padded" if lacking > 0 else "cut")
        return scaled(laid_out(samples, shape, time), info), ", ".join(words)


def resampled(samples: Array, old: int, new: int) -> Array:
    """By its spectrum, less what the lower rate cannot hold."""
    period = old // math.gcd(old, new)  # the fewest samples that last a whole number of new ones
    before = -(-(len(samples) + MARGIN) // period) * period
    after = before * new // old
    is_small = max(before, after) * samples.shape[1] <= MOST_SAMPLES
    expect(is_small, f"resampling it from {old} to {new} Hz is past the limit of 2^28 samples")
    spectrum = np.fft.rfft(samples, before, 0, "forward")[: (min(before, after) + 1) // 2]
    return np.fft.irfft(spectrum, after, 0, "forward")[: round(len(samples) * new / old)]


def layout(info: TensorInfo, length: int, channels: int) -> tuple[list[int], int]:
    """The input's shape, and its axis of time: the one that is long, or the last that varies."""
    wanted, advice = type_text(info.dtype, info.shape), "give a --shape"
    if (dims := info.shape) is None:
        raise FerruleError(f"the input's rank is not stated: {advice}, such as 1,{length}")
    varying = [axis for axis, size in enumerate(dims) if isinstance(size, str)]
    times = [axis for axis, size in enumerate(dims) if isinstance(size, int) and size > 2]
    times = times or varying[-1:]
    is_waveform = len(times) == 1 and dims.count(2) < 2 and 0 not in dims
    expect(is_waveform, f"{wanted} is not one waveform: give a model its features as a .npy file")
    if channels > 1 and 2 not in dims and set(varying) - {0, *times}:
        raise FerruleError(f"{wanted} could take its {channels} channels or one: {advice}")
    expect(channels <= 2 or 2 not in dims, f"it has {channels} channels, and {wanted} takes 2")
    shape = [n if isinstance(n, int) else length if i in times else 1 for i, n in enumerate(dims)]
    return shape, times[0]


def laid_out(samples: Array, shape: list[int], time: int) -> Array:
    """An axis of 2 holds the channels. Without one, they are averaged."""
    before, after = 2 in shape[:time], 2 in shape[time + 1 :]
    samples = np.broadcast_to(samples, (len(samples), 2)) if before or after else samples.mean(1)
    return (samples.T if before else samples).reshape(shape)


def scaled(samples: Array, info: TensorInfo) -> Array:
    """Real values from -1 to 1, unless the input is plain int16 and so takes PCM."""
    is_fine = info.quantization and max(info.quantization.scale) < 1  # else -1 to 1 would be lost
    if is_fine or info.computed_as.kind == "f":
        return quantize(samples, info)
    expect(info.dtype == np.int16, f"samples have no standard range in {info.dtype}: give a .npy")
    return np.asarray(np.clip(np.rint(samples * 2**15), -(2**15), 2**15 - 1), np.int16, order="C")

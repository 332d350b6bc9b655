"""Reading WAV files. Python's `wave` takes no floats, and trusts the lengths that a pipe leaves."""

import struct
from collections.abc import Iterator

import numpy as np

from ferrule.errors import FerruleError, expect
from ferrule.graph import Array

PCM, FLOAT, EXTENSIBLE = 1, 3, 0xFFFE  # format tags
WIDTHS = {PCM: (1, 2, 3, 4), FLOAT: (4, 8)}  # in bytes
UNKNOWN_SIZE = 0x7FFF0000  # A writer that cannot seek back gives 0, or this much or more.
ADVICE = "convert it, as with `ffmpeg -i FILE sound.wav`"


def parse_wav(data: bytes) -> tuple[Array, int]:
    """The samples by time and channel, with full scale at 1; and their rate."""
    is_wav = data[:4] in (b"RIFF", b"RF64") and data[8:12] == b"WAVE"
    expect(is_wav, f"it is not a WAV file: {ADVICE}")
    form = b""
    for name, body in _chunks(data):
        if name == b"fmt ":
            form = body
        elif name == b"data" and len(form) >= 16:
            return _samples(form, body)
    raise FerruleError("it is damaged or cut short, and has no format or no samples")


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    is_finished = int.from_bytes(data[4:8], "little") + 8 == len(data)
    at, long_size = 12, 0
    while at + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, at)
        at += 8
        if name == b"ds64":  # where RF64 keeps the size of its samples
            long_size = int.from_bytes(data[at + 8 : at + 16], "little")
        if name == b"data":
            size, rest = long_size or size, len(data) - at
            if size >= UNKNOWN_SIZE or not (size or is_finished):
                size = min(size or rest, rest)
            expect(size <= rest, f"it is cut short, with {rest:,} of {size:,} bytes of samples")
        yield name, data[at : at + size]
        at += size + size % 2


def _samples(form: bytes, body: bytes) -> tuple[Array, int]:
    tag, channels, rate, _, frame, bits = struct.unpack_from("<HHIIHH", form)
    if tag == EXTENSIBLE:  # the true tag starts a GUID
        tag = int.from_bytes(form[24:26], "little")
    expect(tag in WIDTHS, f"its samples are compressed, in format {tag:#x}: {ADVICE}")
    width = frame // max(channels, 1)
    is_sound = rate and width in WIDTHS[tag] and frame == width * channels and bits <= 8 * width
    expect(is_sound, f"no format has {channels} x {bits} bits in {frame} bytes, at {rate} Hz")
    expect(len(body) >= frame, "it holds no samples")
    stored = np.frombuffer(body, np.uint8, len(body) // frame * frame).reshape(-1, channels, width)
    if tag == FLOAT:
        samples = stored.view(f"<f{width}")
        expect(np.isfinite(samples).all(), "some of its samples are not finite")
    elif width == 1:  # the one width that is unsigned
        samples = stored / 128 - 1
    else:  # as the high bytes of 32 bits
        samples = np.pad(stored, [(0, 0), (0, 0), (4 - width, 0)]).view("<i4") / 2**31
    return samples[..., 0].astype(np.float64), rate

"""WAV files as inputs."""

import struct
import wave
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import FerruleError, Quantization, TensorInfo
from ferrule.cli import sounds
from ferrule.cli.wav import parse_wav

STEREO = np.array([[0, 64], [-128, 127], [32, -96], [1, 3], [-7, 5]]) / 128
MONO = STEREO[:, :1]


def chunk(name, body, size=None):
    size = len(body) if size is None else size
    return name + struct.pack("<I", size) + body + bytes(len(body) % 2)


def wav(samples, kind="i2", rate=16000, extensible=False, size=None, before=b"", after=b""):
    tag, width, channels = 3 if kind[0] == "f" else 1, int(kind[1]), samples.shape[1]
    if tag == 3:
        data = samples.astype(f"<{kind}").tobytes()
    else:
        whole = np.rint(samples.ravel() * 2 ** (8 * width - 1) + 128 * (width == 1))
        data = b"".join(int(x).to_bytes(width, "little", signed=width > 1) for x in whole)
    frame = channels * width
    fields = 0xFFFE if extensible else tag, channels, rate, rate * frame, frame, 8 * width
    form = struct.pack("<HHIIHH", *fields)
    form += (struct.pack("<HHIH", 22, 8 * width, 3, tag) + bytes(14)) * extensible
    body = b"WAVE" + before + chunk(b"fmt ", form) + before + chunk(b"data", data, size) + after
    return chunk(b"RIFF", body, size)


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize("kind", ["u1", "i2", "i3", "i4", "f4", "f8"])
def test_every_encoding_gives_the_same_samples(kind, extensible):
    odd = chunk(b"LIST", b"data!")
    samples, rate = parse_wav(wav(STEREO, kind, 44100, extensible, before=odd, after=odd))
    assert (samples.tolist(), rate) == (STEREO.tolist(), 44100)


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
def test_a_length_from_a_pipe(size):
    assert parse_wav(wav(STEREO, size=size) + b"\1")[0].tolist() == STEREO.tolist()


def test_rf64_has_its_length_in_a_chunk():
    sizes = chunk(b"ds64", struct.pack("<QQQI", 0, 2 * STEREO.size, len(STEREO), 0))
    data = wav(STEREO, size=0xFFFFFFFF, before=sizes, after=chunk(b"LIST", b"text"))
    assert parse_wav(b"RF64" + data[4:])[0].tolist() == STEREO.tolist()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"ID3\4" + bytes(60), "not a WAV file: convert it"),
        (wav(STEREO)[:-4], "cut short, with 16 of 20 bytes"),
        (wav(STEREO)[:30], "damaged or cut short"),
        (wav(STEREO[:0], after=chunk(b"LIST", b"text")), "no samples"),
        (wav(STEREO)[:20] + b"\7" + wav(STEREO)[21:], "compressed, in format 0x7"),
        (wav(STEREO + np.nan, "f4"), "not finite"),
        (wav(STEREO, rate=0), "no format has"),
    ],
    ids=range(7),
)
def test_a_bad_file(cli, negate, data, message):
    Path("x.wav").write_bytes(data)
    assert message in (error := cli("run", negate("n"), "x.wav").error) and "x.wav" in error


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.dictionaries(st.integers(0, 79), st.integers(0, 255)), st.integers(0, 100))
def test_damage_gives_samples_or_a_message(changes, length):
    data = bytes(changes.get(i, x) for i, x in enumerate(wav(STEREO, extensible=True)))
    with suppress(FerruleError):
        samples, rate = parse_wav(data[:length])
        assert rate > 0 and samples.size and np.isfinite(samples).all()


@pytest.mark.parametrize(
    ("shape", "samples", "expected"),
    [
        (["n"], STEREO, STEREO.mean(1)),
        (["batch", "n"], STEREO, STEREO.mean(1)[None]),
        (["batch", 5], MONO, MONO.T),
        (["n", 1], MONO, MONO),
        (["batch", "channels", "n"], MONO, MONO.T[None]),
        ([1, 2, "n"], STEREO, STEREO.T[None]),
        (["batch", "n", 2], STEREO, STEREO[None]),
        ([2, 5], MONO, MONO.T[[0, 0]]),
    ],
)
def test_layouts(cli, negate, shape, samples, expected):
    Path("x.WAV").write_bytes(wav(samples))
    outcome = cli("run", negate(*shape), "x.WAV", "--json", "--engine", "reference")
    assert outcome.values == (-expected).tolist()


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ([1, 80, 3000], "float32", "not one waveform"),
        (["batch", "channels", "n"], "float32", "its 2 channels or one"),
        ([1, 7], "float32", "give --shape x=1,7"),
        (["n"], "int32", "no standard range in int32"),
    ],
)
def test_what_is_ambiguous_is_refused(cli, negate, shape, dtype, message):
    Path("x.wav").write_bytes(wav(STEREO))
    assert message in cli("run", negate(*shape, dtype=dtype), "x.wav").error


@pytest.mark.parametrize(("length", "expected"), [(3, [0, -1, -2]), (6, [0, -1, -2, -3, 0, 0])])
def test_a_shape_cuts_or_pads_pcm(cli, negate, length, expected):
    with wave.open("x.wav", "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(np.arange(4, dtype="<i2").tobytes())
    command = "run", negate("n", dtype="int16"), "x.wav", "--shape", length
    assert cli(*command, "--json").values == expected
    assert f"x.wav, at 8000 Hz, {'cut' if length < 4 else 'padded'}" in cli(*command).out


@pytest.mark.parametrize(
    ("dtype", "scale", "expected"), [("i1", 1 / 64, [32, 64]), ("i2", 1.0, [16384, 32767])]
)
def test_quantized_inputs(dtype, scale, expected):
    info = TensorInfo("x", np.dtype(dtype), (2,), Quantization((scale,), (0,)))
    assert sounds.scaled(np.array([0.5, 1]), info).tolist() == expected


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_resampling_keeps_a_tone_and_drops_what_would_alias(cli, negate, rate):
    def tone(hertz, rate):
        time = np.arange(rate // 5) / rate
        return np.sin(2 * np.pi * hertz * time) * np.sin(5 * np.pi * time) ** 2 / 2

    sound = tone(440, rate) + tone(10000, rate) * (rate > 20000)
    Path("x.wav").write_bytes(wav(sound[:, None], "f4", rate))
    values = cli("run", negate("n"), "x.wav", "--rate", 16000, "--json").values
    np.testing.assert_allclose(values, -tone(440, 16000), atol=1e-5)


def test_a_rate_needs_a_sound(cli, negate):
    assert "--rate applies to .wav" in cli("run", negate(1), "x=1", "--rate", 8000).error

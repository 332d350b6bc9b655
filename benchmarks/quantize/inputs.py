"""Real inputs. Each source is cut in two: half 0 is for quantizing, and half 1 for judging."""

import json
import re
from collections.abc import Iterator
from pydoc_data.topics import topics

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont, ImageOps

from benchmarks.cases import Array, Feeds
from benchmarks.clients.inputs import piper_voice
from benchmarks.engines import Job, judge
from benchmarks.models import CORPUS, MINILM, download

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]  # the mean and deviation of its pixels
RATE, WINDOW, HOP, MELS, SECONDS = 16_000, 400, 160, 80, 30  # of Whisper's spectrogram


def crops(
    name: str, size: int, norm: tuple[object, object], half: int, random: Generator
) -> Iterator[Feeds]:
    """Squares from the left or right halves of five photos, mirrored at random."""
    from sklearn.datasets import load_sample_images

    photos = [Image.open(path).convert("RGB") for path in sorted(CORPUS.glob("images/*.png"))]
    photos += map(Image.fromarray, load_sample_images().images)
    while True:
        photo = photos[random.integers(len(photos))]
        width = photo.width // 2
        side = int(min(width, photo.height) * random.uniform(0.5, 1))
        x = half * width + random.integers(width - side + 1)
        y = random.integers(photo.height - side + 1)
        crop = photo.crop((x, y, x + side, y + side)).resize((size, size))
        yield {name: planes(ImageOps.mirror(crop) if random.integers(2) else crop, *norm)}


def planes(picture: Image.Image, mean: object, deviation: object) -> Array:
    pixels = (np.asarray(picture) / 255 - mean) / deviation
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def passages(words: range, half: int, random: Generator) -> Iterator[str]:
    """From the first or second half of the distinct paragraphs of Python's reference manual."""
    paragraphs = [" ".join(p.split()) for text in topics.values() for p in text.split("\n\n")]
    prose = [p for p in dict.fromkeys(paragraphs) if len(p) > 200 and p.isascii() and "|" not in p]
    text = " ".join(np.array_split(prose, 2)[half]).split()
    while True:
        start = random.integers(len(text) - words.stop)
        yield " ".join(text[start : start + random.choice(words)])


def tokens(half: int, random: Generator) -> Iterator[Feeds]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(download(MINILM, "tokenizer.json"))).compile()
    for text in passages(range(20, 90), half, random):
        ids = np.array([np.trim_zeros(tokenizer.encode(text).ids, "b")], np.int64)
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def lines(half: int, random: Generator) -> Iterator[Feeds]:
    """A few words, in dark ink on light paper."""
    for text in passages(range(2, 5), half, random):
        paper, ink = (tuple(random.integers(low, low + 90, 3)) for low in (166, 0))
        picture, size = Image.new("RGB", (320, 48), paper), int(random.integers(22, 36))
        corner = random.integers(2, 12), random.integers(0, 44 - size)
        ImageDraw.Draw(picture).text(corner, text, ink, ImageFont.load_default(size))
        yield {"x": planes(picture, 0.5, 0.5)}


def speech(half: int, random: Generator) -> Iterator[Feeds]:
    """A Piper voice, which takes the manual's letters as phonemes."""
    from scipy.signal import resample_poly

    voice = piper_voice()
    settings = json.loads(voice.with_suffix(".onnx.json").read_text())
    table, speak = settings["phoneme_id_map"], judge(Job(voice, {}, 1))
    for text in passages(range(15, 60), half, random):
        letters = "^" + re.sub("[^a-z ,.]", "", text.lower()) + "$"
        ids = np.array([[n for letter in letters for n in (*table[letter], 0)]])
        scales = np.array([0, 1, 0], np.float32)
        [sound] = speak({"input": ids, "input_lengths": [ids.size], "scales": scales}).values()
        sound = resample_poly(sound.ravel(), RATE, settings["audio"]["sample_rate"])
        yield {"input_features": spectrogram(sound)}


def spectrogram(sound: Array) -> Array:
    """Whisper's: 30 seconds of log-mel energies, floored 80 dB below the loudest."""
    sound = np.pad(sound, (0, RATE * SECONDS))[: RATE * SECONDS]
    padded = np.pad(sound, WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:-1]
    power = abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters() @ power.T, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)[None]


def mel_filters() -> Array:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz, or 15 mels."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, MELS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(step * (mels - 15)))
    bins, corners = np.fft.rfftfreq(WINDOW, 1 / RATE), (edges[i : i + 3] for i in range(MELS))
    return np.array([np.interp(bins, x, [0, 2 / (x[2] - x[0]), 0]) for x in corners])

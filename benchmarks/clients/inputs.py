"""What the clients are given."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks.models import MINILM, download

SENTENCE = "The quick brown fox jumps over the lazy dog."
TEXTS = [f"Sentence {i} is about {'the weather and ' * (i % 7)}a journey." for i in range(32)]
LINES = ["Ferrule reads this", "Invoice 2048", "Quick brown foxes jump", "Upside down"]
MINILM_FILES = ["onnx/model.onnx", "config.json", "vocab.txt", "tokenizer.json"]
MINILM_FILES += ["tokenizer_config.json", "special_tokens_map.json"]


def strip(text: str, width: int = 480) -> Image.Image:
    picture = Image.new("RGB", (width, 80), "white")
    ImageDraw.Draw(picture).text((20, 16), text, "black", ImageFont.load_default(36))
    return picture


def page() -> Image.Image:
    """The last line is upside down, so that a reader's model of direction matters too."""
    picture = Image.new("RGB", (480, 80 * len(LINES)))
    for i, text in enumerate(LINES):
        picture.paste(strip(text).rotate(180 if text == LINES[-1] else 0), (0, 80 * i))
    return picture


def minilm_folder(folder: Path) -> Path:
    """MiniLM's files side by side, for the clients that would fetch theirs from another host."""
    if not folder.exists():
        folder.mkdir(parents=True)
        for name in MINILM_FILES:
            shutil.copyfile(download(MINILM, name), folder / Path(name).name)
    return folder


def piper_voice() -> Path:
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    download("rhasspy/piper-voices", f"{name}.json")
    return download("rhasspy/piper-voices", name)


def vowels(rate: int = 16_000) -> np.ndarray:
    """Eight seconds in which a made-up voice speaks twice."""
    t = np.arange(8 * rate) / rate
    pitch = 120 + 25 * np.sin(2 * np.pi * 0.7 * t)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    formants = 550 + 220 * np.sin(2 * np.pi * 2.3 * t), 1500 + 500 * np.sin(2 * np.pi * 3.1 * t)
    voice = sum(
        np.sin(k * phase) / (1 + ((k * pitch - formant) / 90) ** 2)
        for k in range(1, 30)
        for formant in (*formants, 2600)
    )
    syllables = np.sin(2 * np.pi * 2 * t) ** 2 * ((t % 4 > 1) & (t % 4 < 3))
    hiss = np.random.default_rng(0).normal(0, 1e-3, t.size)
    return (0.1 * voice * syllables + hiss).astype(np.float32)


def scale(rate: int = 22_050) -> np.ndarray:
    """The notes of C major, half a second each."""
    t = np.arange(rate // 2) / rate
    pitches = 440 * 2 ** ((np.array([60, 62, 64, 65, 67, 69, 71, 72]) - 69) / 12)
    notes = [sum(np.sin(2 * np.pi * k * f * t) / k**2 for k in (1, 2, 3)) for f in pitches]
    sound = np.concatenate([0.4 * note * np.exp(-3 * t) for note in notes])
    return (sound + np.random.default_rng(0).normal(0, 1e-3, sound.size)).astype(np.float32)

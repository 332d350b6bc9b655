"""Seeded streams of calls with mixed batches and lengths, as a server would get."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from benchmarks.cases import Feeds, floats
from benchmarks.models import CORPUS, download, minilm


@dataclass(frozen=True)
class Stream:
    name: str
    path: Callable[[], Path]
    draw: Callable[[Generator], Iterator[Feeds]]

    def calls(self) -> list[Feeds]:
        return list(self.draw(np.random.default_rng(0)))


def sentences(random: Generator) -> Iterator[Feeds]:
    for _ in range(20):
        shape = random.choice([1, 1, 2, 4, 8]), random.integers(4, 129)
        ids = random.integers(1000, 30000, shape)
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def text_lines(random: Generator) -> Iterator[Feeds]:
    for _ in range(12):
        yield {
            "x": floats(int(random.integers(1, 7)), 3, 48, int(random.integers(64, 640)))(random)
        }


def pictures(random: Generator) -> Iterator[Feeds]:
    for _ in range(20):
        height, width = 32 * random.integers(4, 21, 2)
        yield {"input": floats(random.choice([1, 1, 2]), 3, height, width)(random)}


def transcripts(random: Generator) -> Iterator[Feeds]:
    """Whisper tiny's decoder: a prompt, and then steps of one token, each with a longer past."""
    layers, heads, frames, depth = 4, 6, 1500, 64
    for batch, prompt in [(1, 4), (2, 3), (1, 9)]:
        audio = floats(batch, frames, heads * depth)(random)
        heard = floats(batch, heads, frames, depth)(random)
        for past in [0, *range(prompt, prompt + 5)]:
            feeds = {
                "input_ids": random.integers(0, 50000, (batch, 1 if past else prompt)),
                "encoder_hidden_states": audio,
                "use_cache_branch": np.array([past > 0]),
            }
            for name in (f"past_key_values.{i}" for i in range(layers)):
                for part in ("key", "value"):
                    feeds[f"{name}.decoder.{part}"] = floats(batch, heads, past, depth)(random)
                    feeds[f"{name}.encoder.{part}"] = heard if past else heard[:, :, :0]
            yield feeds


def phonemes(random: Generator) -> Iterator[Feeds]:
    for _ in range(5):
        ids = random.integers(1, 150, (1, random.integers(8, 32)))
        style, speed = floats(1, 256)(random) / 5, np.ones(1, np.float32)
        yield {"input_ids": ids, "style": style, "speed": speed}


WHISPER = "Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"
STREAMS = [
    Stream("minilm_quantized", partial(minilm, quantized=True), sentences),
    Stream("ocr", lambda: CORPUS / "onnx/rapidocr_ch_PP-OCRv4_rec_infer.onnx", text_lines),
    Stream("yunet", lambda: CORPUS / "onnx/yunet_n_dynamic.onnx", pictures),
    Stream("whisper", partial(download, *WHISPER), transcripts),
    Stream("kokoro", partial(download, *KOKORO), phonemes),
]

"""The float models that are quantized, each with its inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.random import Generator

from benchmarks.cases import Feeds
from benchmarks.engines import Run
from benchmarks.everyday import MOBILENET, WHISPER, exported
from benchmarks.models import CACHE, CORPUS, minilm, resnet
from benchmarks.quantize import inputs
from benchmarks.text.models import made

FOLDER = CACHE / "quantize"


@dataclass(frozen=True)
class Subject:
    name: str
    title: str
    path: Callable[[], Path]
    draw: Callable[[int, Generator], Iterator[Feeds]]
    counts: tuple[int, int]  # of the samples that quantizers get, and of those that judge them

    def folder(self, half: int) -> Path:
        def write(folder: Path) -> None:
            folder.mkdir()
            drawn = self.draw(half, np.random.default_rng(half))
            for number, feeds in enumerate(islice(drawn, self.counts[half])):
                np.savez(folder / f"{number:03}.npz", **feeds)

        return made(FOLDER / self.name / f"half{half}", write)

    def samples(self, half: int) -> list[Feeds]:
        return [dict(np.load(path)) for path in sorted(self.folder(half).iterdir())]

    def answers(self, run: Run) -> np.ndarray:
        """All that a model gives for the samples that judge it."""
        return np.concatenate([y.ravel() for x in self.samples(1) for y in run(x).values()])


def error(actual: np.ndarray, expected: np.ndarray) -> float:
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def photos(name: str, size: int, norm: tuple[object, object] = (0.5, 0.5)) -> Callable:
    return partial(inputs.crops, name, size, norm)


OCR = CORPUS / "onnx" / "rapidocr_ch_PP-OCRv4_rec_infer.onnx"
RESNET_PHOTOS = photos("input", 224, inputs.IMAGENET)
SUBJECTS = [
    Subject("resnet50", "ResNet-50", partial(resnet, 50), RESNET_PHOTOS, (100, 40)),
    Subject("mobilenet", "MobileNet v2", lambda: MOBILENET, photos("input_1:0", 128), (100, 200)),
    Subject("ocr", "PP-OCRv4", lambda: OCR, inputs.lines, (64, 64)),
    Subject("minilm", "MiniLM", minilm, inputs.tokens, (64, 40)),
    Subject("vit", "ViT-base", exported("vit_base"), photos("pixel_values", 224), (24, 16)),
    Subject("whisper", "Whisper base's encoder", WHISPER, inputs.speech, (8, 4)),
]

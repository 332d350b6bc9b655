"""How time and arena grow with ten times the batch, the image area or the sequence length."""

import statistics
from pathlib import Path

import numpy as np

import ferrule
from benchmarks import report
from benchmarks.cases import Feeds
from benchmarks.models import CORPUS, minilm
from benchmarks.worker import latency
from ferrule.profiling import profile

ROUNDS = 9


def tokens(*shape: int) -> Feeds:
    ones = np.ones(shape, np.int64)
    return {"input_ids": ones * 2000, "attention_mask": ones, "token_type_ids": ones * 0}


def image(name: str, *shape: int) -> Feeds:
    return {name: np.random.default_rng(0).random(shape, np.float32)}


def growth(path: Path, small: Feeds, large: Feeds) -> list[float]:
    """Of the arithmetic, the time and the arena, in one model that has seen both sizes."""
    model = ferrule.load(path, threads=1)
    operations = [profile(model, feeds, 0).operations for feeds in (small, large)]
    arenas = [model.plan(feeds).arena_bytes for feeds in (small, large)]
    rounds = [[latency(model.run, feeds, 0.1) for feeds in (small, large)] for _ in range(ROUNDS)]
    seconds = statistics.median(after / before for before, after in rounds)
    return [operations[1] / operations[0], seconds, arenas[1] / arenas[0]]


def main() -> None:
    yunet = CORPUS / "onnx" / "yunet_n_dynamic.onnx"
    ocr = CORPUS / "onnx" / "rapidocr_ch_PP-OCRv4_rec_infer.onnx"
    cases = {
        "MiniLM, batch 1 to 10": (minilm(), tokens(1, 128), tokens(10, 128)),
        "MiniLM, 50 to 500 tokens": (minilm(), tokens(1, 50), tokens(1, 500)),
        "OCR, batch 1 to 10": (ocr, *(image("x", n, 3, 48, 320) for n in (1, 10))),
        "OCR, width 320 to 3200": (ocr, *(image("x", 1, 3, 48, n) for n in (320, 3200))),
        "YuNet, 320x320 to 800x1280": (
            yunet,
            *(image("input", 1, 3, *size) for size in [(320, 320), (800, 1280)]),
        ),
    }
    print(report.row("Change", "Arithmetic", "Time", "Arena"), "|---|---:|---:|---:|", sep="\n")
    for name, case in cases.items():
        print(report.row(name, *(f"{factor:.1f}x" for factor in growth(*case))), flush=True)
    print(f"\nThreads: 1. Rounds: {ROUNDS}. Hardware: {report.hardware()}.")


if __name__ == "__main__":
    main()

"""Perplexity on Python's own reference manual, beside ONNX Runtime on the same 4-bit file."""

from collections.abc import Iterable
from pydoc_data.topics import topics

import numpy as np
from tokenizers import Tokenizer

import ferrule
from benchmarks import report
from benchmarks.cases import Array
from benchmarks.engines import Job, judge
from benchmarks.text import models

WINDOWS, WINDOW = 3, 1024  # each starts with an empty KV cache
PROMPT = 128  # unscored tokens that start a window, so that the code for prompts counts too


def windows(size: str) -> list[list[int]]:
    tokenizer = Tokenizer.from_file(str(models.int4(size) / "tokenizer.json")).compile()
    ids = tokenizer.encode(topics["compound"]).ids
    return np.reshape(ids[: WINDOWS * WINDOW], (WINDOWS, WINDOW)).tolist()


def losses(logits: Iterable[Array], text: list[int]) -> list[float]:
    """The negative log-likelihood of each token after the prompt."""
    return [
        np.logaddexp.reduce(scores.ravel(), dtype=np.float64) - scores.flat[token]
        for scores, token in zip(logits, text[PROMPT:], strict=True)
    ]


def ours(size: str, texts: list[list[int]], threads: int) -> float:
    decoder = ferrule.Decoder(models.int4(size), threads=threads)
    ends = range(PROMPT, WINDOW)
    return np.exp(np.mean([losses((decoder.logits(t[:n]) for n in ends), t) for t in texts]))


def theirs(size: str, texts: list[list[int]], threads: int) -> float:
    run = judge(Job(models.int4(size) / "model.onnx", {}, threads))
    decoder = models.settings(size)["decoder"]
    empty = np.empty((1, decoder["num_key_value_heads"], 0, decoder["head_size"]), np.float32)
    past = {
        decoder["inputs"][names] % layer: empty
        for names in ("past_key_names", "past_value_names")
        for layer in range(decoder["num_hidden_layers"])
    }

    def logits(text: list[int]) -> Array:
        ids = np.array([text[:-1]], np.int64)
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), **past}
        return run(feeds)["logits"][0, PROMPT - 1 :]

    return np.exp(np.mean([losses(logits(text), text) for text in texts]))


def print_table(sizes: list[str], threads: int) -> None:
    print(report.row("Perplexity", "Ferrule", "ONNX Runtime", "Difference"))
    print("|---|---:|---:|---:|", flush=True)
    for size in sizes:
        a, b = (engine(size, windows(size), threads) for engine in (ours, theirs))
        print(report.row(f"SmolLM2-{size}", f"{a:.3f}", f"{b:.3f}", f"{a / b - 1:+.2%}"))
    print(
        f"\n{WINDOWS * (WINDOW - PROMPT):,} tokens of Python's reference on compound statements:"
        f" {WINDOWS} windows of {WINDOW:,}, less a prompt of {PROMPT} in each."
    )

"""A whole process, from its start to its first token, beside GenAI."""

import statistics
import tempfile

from benchmarks import report
from benchmarks.startup import SCRIPT, process
from benchmarks.text import models
from benchmarks.text.engines import genai_threads

PROMPT = list(range(1000, 1016))
FERRULE = """
import ferrule
next(ferrule.Decoder(sys.argv[1], threads={threads}).generate(feeds, stop=()))
"""
GENAI = """
import onnxruntime_genai as og
config = og.Config(sys.argv[1])
config.overlay({overlay!r})
model = og.Model(config)
options = og.GeneratorParams(model)
options.set_search_options(do_sample=False, max_length=len(feeds) + 1)
generator = og.Generator(model, options)
generator.append_tokens(feeds)
generator.generate_next_token()
"""


def one_round(size: str, threads: int) -> list[float]:
    ours = FERRULE.format(threads=threads), models.int4(size)
    theirs = GENAI.format(overlay=genai_threads(threads)), models.pruned(size)
    with tempfile.TemporaryDirectory() as cache:
        return [
            process(SCRIPT.format(feeds=PROMPT, run=run), path, cache)[0]
            for run, path in (theirs, ours, ours)
        ]


def print_table(size: str, threads: int, count: int) -> None:
    one_round(size, threads)  # brings every file into memory
    rounds = [one_round(size, threads) for _ in range(count)]
    print(report.row("Process", "Seconds to the first token", "Ratio"), "|---|---:|---:|", sep="\n")
    for i, name in enumerate(["GenAI", "Ferrule, empty cache", "Ferrule, warm cache"]):
        seconds = statistics.median(r[i] for r in rounds)
        ratio = statistics.median(r[i] / r[0] for r in rounds)
        print(report.row(name, f"{seconds:.2f}", f"{ratio:.2f}x"))
    print(f"\nSmolLM2-{size}, a prompt of {len(PROMPT)}. Threads: {threads}. Rounds: {count}.")

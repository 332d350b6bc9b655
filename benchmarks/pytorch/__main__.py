"""Export transformers with PyTorch, then run them on Ferrule beside ONNX Runtime.

    python -m benchmarks.pytorch PYTHON_WITH_TORCH [NAME ...]

Decoders generate greedily on each engine, from that engine's own cache. The check fails if a token
differs, if the logits do, or if Ferrule compiles anything after the third token.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import ferrule
from benchmarks.models import CACHE
from ferrule.progress import watching

FOLDER = CACHE / "pytorch"
PROMPT = [464, 3139, 286, 4881, 318]  # "The capital of France is", as GPT-2's tokens
TOKENS = 50
LAST_COMPILED = 3
TOLERANCE = 1e-4  # relative L2


class Watched:
    """A model on Ferrule, and which of its calls compiled something."""

    def __init__(self, path):
        self.model, self.calls, self.compiled = ferrule.load(path, threads=1), 0, set()

    def __call__(self, feeds):
        self.calls += 1
        with watching(lambda *_: self.compiled.add(self.calls)):
            return list(self.model.run(feeds).values())


def peer(path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(str(path), options)
    return lambda feeds: session.run(None, feeds)


def generate(run, inputs):
    """The logits that chose each token."""
    cached = [x for x in inputs if x.name.startswith("past.")]
    past = [np.zeros((1, x.shape[1], 0, x.shape[3]), x.dtype) for x in cached]
    new, rows = PROMPT, []
    for total in range(len(PROMPT), len(PROMPT) + TOKENS):
        feeds = {
            "input_ids": np.array([new]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(total - len(new), total)[None],
        }
        logits, *past = run(feeds | {x.name: array for x, array in zip(cached, past, strict=True)})
        rows.append(logits[0, -1])
        new = [rows[-1].argmax()]
    return rows


def sweep(run, inputs):
    """The first output on random inputs, with every varying axis at each of several sizes."""
    rng, results = np.random.default_rng(0), []
    for size in range(1, 7):
        feeds = {}
        for x in inputs:
            shape = [size if isinstance(dim, str) else dim for dim in x.shape]
            drawn = rng.normal(size=shape) if x.dtype.kind == "f" else rng.integers(100, size=shape)
            feeds[x.name] = drawn.astype(x.dtype)
        results.append(run(feeds)[0])
    return results


def check(path):
    ours = Watched(path)
    inputs = ours.model.inputs
    drive = generate if any(x.name.startswith("past.") for x in inputs) else sweep
    pairs = list(zip(drive(ours, inputs), drive(peer(path), inputs), strict=True))
    error = np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])
    agreed = sum(np.array_equal(a.argmax(-1), b.argmax(-1)) for a, b in pairs)
    passed = error < TOLERANCE and agreed == len(pairs) and max(ours.compiled) <= LAST_COMPILED
    print(
        f"{path.stem:24} {'ok' if passed else 'FAILED':6} same choice in {agreed} of {len(pairs)} "
        f"calls, error {error:.1e}, compiled in calls {sorted(ours.compiled)}"
    )
    return passed


def main(python, *names):
    subprocess.run([python, Path(__file__).with_name("export.py"), FOLDER, *names], check=True)
    paths = [path for name in names or ["*"] for path in sorted(FOLDER.glob(f"{name}-*.onnx"))]
    with tempfile.TemporaryDirectory() as cache:  # a stored program would hide a compilation
        os.environ["FERRULE_CACHE_DIR"] = cache
        results = [check(path) for path in paths]
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)

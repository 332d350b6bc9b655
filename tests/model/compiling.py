"""Counting compiles, and a small model to count them on."""

import subprocess
import sys

import numpy as np
import onnx

import ferrule
from tests.onnx_format.helpers import noise, parse
from tests.support import compilations


def product(seed=0):
    text = "g (float[n, 64] x) => (float[n, 64] y) {y = MatMul(x, w)}"
    return parse(text, w=noise(64, 64, seed=seed))


def broadcast():
    """Equal sizes take one variant, and a size of 1 beside another size takes another."""
    return parse("g (float[n] a, float[m] b) => (float[k] y) {y = Add(a, b)}")


def add(model, n, m):
    """Run a `broadcast`, check its answer, and count the programs compiled."""
    a, b = noise(n), noise(m, seed=1)
    with compilations() as seen:
        np.testing.assert_array_equal(model.run({"a": a, "b": b})["y"], a + b)
    return len(seen)


def saved(model, path, **options):
    onnx.save(model, path, **options)
    return path


def compiles(source, seed=0, rows=(4,), **options):
    """Run a `product`, check its answers, and count the programs compiled."""
    model = source if isinstance(source, ferrule.Model) else ferrule.load(source, **options)
    with compilations() as seen:
        for x in (noise(count, 64) for count in rows):
            expected = x @ noise(64, 64, seed=seed)
            np.testing.assert_allclose(model.run({"x": x})["y"], expected, atol=1e-4)
    return len(seen)


def entries(folder, kind=""):
    return sorted(path for path in folder.glob("*.ferrule") if kind in path.name)


def in_new_process(script, *arguments):
    """What it prints."""
    command = [sys.executable, "-X", "utf8", "-c", script, *map(str, arguments)]
    return subprocess.check_output(command, encoding="utf-8").strip()

"""A sample of the mutations, and proof that the fuzzer notices each kind of fault."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")

FAULTS = """
import os, numpy as np
from tests.fuzz.workers import outcomes

def spin():
    while True: pass

faults = [lambda: "fine", os.abort, spin, lambda: [][0], lambda: np.empty(1 << 28), lambda: "fine"]
for result in outcomes(lambda task: faults[task](), range(len(faults)), seconds=0.5):
    print(result.outcome)
"""

WRONG_ANSWER = """
from ferrule.ops.elementwise import Cast
from tests.fuzz.trial import count_turns, trial
from tests.onnx_format.helpers import f32, parse, single

cast = single("Cast", f32(*range(9)), to=11)[0].SerializeToString()
print(trial(cast, 1))
Cast.evaluate = lambda op, x: x.astype("f8")[::-1]
print(trial(cast, 1))
count_turns()
body = "b (int64 i, bool c, float s) => (bool c, float t) { t = Neg(s) }"
endless = parse(f"g (float x) => (float y) {{ y = Loop<body = {body}>(, go, x) }}", go=True)
print(trial(endless.SerializeToString(), 1))
"""


def python(*arguments):
    """In a process of its own, which may fork and patch as it likes."""
    root = Path(__file__).parents[2]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_sample_of_mutations():
    report = python("-m", "tests.fuzz", "--count", "450")
    assert "450 mutations, 0 findings" in report
    for name in ("onnx", "tensorflow", "tflite"):
        for outcome in ("ran", "refused at load"):
            assert int(re.search(rf"(\d+) +{name} +{outcome}\n", report)[1]) > 15


def test_crashes_hangs_and_exceptions_are_found():
    expected = ["fine", "crash", "hang", "foreign exception", "foreign exception", "fine"]
    assert python("-c", FAULTS).splitlines() == expected


def test_wrong_answers_are_found_and_endless_loops_set_apart():
    expected = ["ran", "the engines disagree", "asks for a long loop"]
    assert python("-c", WRONG_ANSWER).splitlines() == expected

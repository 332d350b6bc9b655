"""Windows under Wine and Arm Linux under QEMU give the answers that this machine does."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.onnx_format.helpers import noise, peer
from tests.support import relative_error, unavailable

FOLDER = Path(__file__).parents[1] / "systems"
SYSTEMS = {
    "windows": ("wine", {"system": "Windows", "cpu": "AMD64"}),
    "arm": ("qemu-aarch64", {"system": "Linux", "cpu": "aarch64"}),
}
FLOAT, INT8 = "onnx/yunet_n_dynamic.onnx", "tflite/mlperf_vww_96_int8.tflite"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the emulators run on Linux")


def python(system, *arguments):
    command = [FOLDER / "python.sh", system, *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def litert(path, image):
    resolver = OpResolverType.BUILTIN_REF
    engine = Interpreter(str(path), experimental_op_resolver_type=resolver)
    engine.allocate_tensors()
    (x,), (y,) = engine.get_input_details(), engine.get_output_details()
    engine.set_tensor(x["index"], image)
    engine.invoke()
    return {x["name"]: image}, [engine.get_tensor(y["index"])]


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_float_and_an_int8_model_on_two_threads_cold_and_warm(corpus, tmp_path, system):
    emulator, expected_facts = SYSTEMS[system]
    if not (shutil.which(emulator) and shutil.which("micromamba")):
        unavailable(f"this needs {emulator} and micromamba")
    python(system, "--install")

    picture = {"input": noise(1, 3, 96, 128) * 60 + 128}
    requests = {
        FLOAT: (picture, peer(corpus / FLOAT, picture)),
        INT8: litert(corpus / INT8, noise(1, 96, 96, 3, dtype=np.int8)),
    }
    for model, (feeds, _) in requests.items():
        shutil.copy(corpus / model, tmp_path)
        np.savez(tmp_path / f"{Path(model).name}.request.npz", **feeds)

    for start in ("cold", "warm"):
        python(system, FOLDER / "serve.py", tmp_path, start)
        facts = json.loads((tmp_path / f"{start}.json").read_text())
        assert facts == expected_facts | {"workers": 1}
        for model, (_, answers) in requests.items():
            results = np.load(tmp_path / f"{Path(model).name}.{start}.npz").values()
            for actual, expected in zip(results, answers, strict=True):
                assert actual.dtype == expected.dtype
                assert relative_error(actual, expected) <= (1e-4 if model == FLOAT else 0)

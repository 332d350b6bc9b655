"""The manual's `python` and `sh` blocks run as written, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks import models
from benchmarks.models import CHECKOUT
from tests.generation.folders import speaking
from tests.support import hub, unavailable

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# A block that starts with this comment quotes the source. It is compared with that, and not run.
QUOTE = re.compile(r"# From (src/\S+)\n")
# Shell lines that match one of these are left out. Every other line must succeed.
LEFT_OUT = [
    r"\bmake \w",  # .ci/run calls make itself
    r"\bpip install\b",  # test_install.py installs Ferrule
    r"python -m (benchmarks|tests)\b",  # downloads, benchmarks and long sweeps
    r"python examples/batch_ray\.py",  # test_ray.py runs it, where only loopback exists
    r"onnxruntime_genai\.models\.builder",  # it needs PyTorch; `folder` has a stand-in for its work
    r"^ferrule selftest *(#|$)",  # every case, which `make test` has just run
]
TOOLS = ["cc", "arm-none-eabi-gcc", "qemu-system-arm"]

# What the examples' file names stand for, in the corpus.
FILES = {
    "frozen.pb": "tf/arm_kws_DS_CNN_S.pb",
    "keywords.tflite": "tflite/mlperf_kws_ref_model.tflite",
    "labels.txt": "images/imagenet_labels.txt",
    "lm.tflite": "tflite/aeq_toy_model_with_kv_cache_multi_signature.tflite",
    "model.onnx": "onnx/yunet_n_dynamic.onnx",
    "model.tflite": "tflite/coral_mobilenet_v1_0.25_128_quant.tflite",
    "ssd.tflite": "tflite/support_coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite",
    "vad.onnx": "onnx/silero_vad.onnx",
}


def examples():
    for page in PAGES:
        for number, (language, code) in enumerate(BLOCK.findall(page.read_text()), 1):
            if language == "sh":
                lines = code.replace("\\\n", "").splitlines()
                code = "\n".join(x for x in lines if not re.search("|".join(LEFT_OUT), x))
            if language in ("python", "sh") and code.strip():
                yield pytest.param(language, code, id=f"{page.stem}-{number}")


@pytest.fixture
def folder(corpus, tmp_path):
    """Copies, not links: an example may write over a file."""
    for name, source in FILES.items():
        shutil.copyfile(corpus / source, tmp_path / name)
    shutil.copytree(corpus / "tf/mlperf_kws_savedmodel", tmp_path / "saved_model_folder")
    shutil.copytree(CHECKOUT / "examples", tmp_path / "examples")
    Image.open(corpus / "images/chelsea.png").convert("RGB").save(tmp_path / "cat.jpg")
    speaking(tmp_path / "smollm2", "?Light.", chat_template="{{ messages[-1].content }}")
    random = np.random.default_rng(0)
    np.save(tmp_path / "input.npy", random.random((1, 3, 224, 224), np.float32))
    np.save(tmp_path / "audio.npy", random.random((1, 576), np.float32))
    np.savez(tmp_path / "samples.npz", input=255 * random.random((5, 3, 64, 64), np.float32))
    shutil.copytree(corpus / "images", tmp_path / "photos")
    with wave.open(str(tmp_path / "speech.wav"), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(random.integers(-9000, 9000, 576, np.int16).tobytes())
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize(("language", "code"), list(examples()))
def test_an_example(language, code, folder):
    if quote := QUOTE.match(code):
        assert code[quote.end() :] in (CHECKOUT / quote[1]).read_text()
        return
    if missing := [tool for tool in TOOLS if tool in code.split() and not shutil.which(tool)]:
        unavailable(f"this needs {missing}: see the packages in .ci/run")
    if "hf://" in code:
        with hub():
            models.minilm()
    if language == "python":
        succeeds([sys.executable, "-c", code], folder)
    else:
        for line in code.splitlines():  # `sh -e` would overlook a failure before an `&&`
            succeeds(["sh", "-c", line], folder)


def succeeds(command, folder):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        command, cwd=folder, env=env, input="", capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"


def prose(page):
    return BLOCK.sub("", page.read_text())


def links(page):
    """Each relative link's file and anchor."""
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert {page.resolve() for page in others} <= {path for path, _ in links(readme)}

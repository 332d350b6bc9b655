"""Real models, exported and run on other machines, against LiteRT's reference kernels."""

import re
import subprocess

import numpy as np
import pytest

import ferrule
from ferrule.export import export
from tests.conformance.test_tflite_corpus import INTEGER, calls, file, noise
from tests.export.machines import MACHINES, MORE_RAM
from tests.support import relative_error
from tests.tflite_format.models import LiteRT, assert_same

TINY = [
    "mlperf_ad01_int8",
    "mlperf_kws_ref_model",
    "mlperf_pretrainedResnet_quant",
    "mlperf_vww_96_int8",
]
MOBILENETS = ["coral_mobilenet_v2_1.0_224_quant", "coral_tf2_mobilenet_v2_1.0_224_ptq"]
OTHERS = [
    "coral_mobilenet_v1_0.25_128_quant",
    "microwakeword_hey_jarvis",
    "tflm_trained_lstm_int8",
    "tflm_keyword_scrambled",
]
FLOATS = ["mlperf_ad01_fp32", "mlperf_pretrainedResnet", "mlperf_vww_96_float"]


def compare(folder, data, machine, samples, *flags):
    """Each call's outputs, with LiteRT's."""
    model, peer = ferrule.load(data, engine="reference"), LiteRT(data)
    inputs = [[x] for x in samples(model.inputs[0])]
    expected = [peer(arrays) for arrays in inputs]
    MACHINES[machine].export(folder, model, {model.inputs[0].name: inputs[0][0]})
    return zip(
        MACHINES[machine].answers(folder, inputs, expected[0], *flags), expected, strict=True
    )


@pytest.mark.parametrize(
    ("name", "machine"),
    [(name, machine) for name in TINY + MOBILENETS for machine in ("host", "neon", "dotprod")]
    + [(name, machine) for name in TINY for machine in ("x86-64", "avx2")]
    + [(name, "cortex-m4") for name in TINY + OTHERS],
)
def test_integer_models_give_the_same_bytes(tmp_path, corpus, name, machine):
    def samples(info):
        return calls(corpus, info, INTEGER[name][:1])[:2]

    for actual, expected in compare(tmp_path, file(corpus, name), machine, samples, MORE_RAM):
        assert_same(actual, expected)


@pytest.mark.parametrize("machine", ["host", "neon", "cortex-m4"])
@pytest.mark.parametrize("name", FLOATS)
def test_float_models(tmp_path, corpus, name, machine):
    def samples(info):
        return [noise(np.random.default_rng(0), info)]

    for actual, expected in compare(tmp_path, file(corpus, name), machine, samples, MORE_RAM):
        assert relative_error(actual[0], expected[0]) <= 1e-4


@pytest.mark.parametrize("machine", ["cortex-m4", "cortex-m4-soft"])
def test_keyword_spotting_fits_in_64_kb(tmp_path, corpus, machine):
    """The board's linker script allows no more, stack included."""
    name = "mlperf_kws_ref_model"

    def samples(info):
        return calls(corpus, info, INTEGER[name])

    for actual, expected in compare(tmp_path, file(corpus, name), machine, samples):
        assert_same(actual, expected)


@pytest.mark.parametrize(
    "name", ["coral_mobilenet_v1_0.25_128_quant", "mediapipe_hand_landmark_lite"]
)
def test_weights_keep_their_stored_width_in_flash(tmp_path, corpus, name):
    """uint8 and float16 weights, which other targets widen."""
    model = ferrule.load(data := file(corpus, name), engine="reference")
    feeds = {info.name: noise(np.random.default_rng(0), info) for info in model.inputs}
    assert MACHINES["cortex-m4"].export(tmp_path, model, feeds)["weight_bytes"] < 1.1 * len(data)


def test_code_for_vnni_holds_its_instructions(tmp_path, corpus):
    model = ferrule.load(file(corpus, "mlperf_kws_ref_model"), engine="reference")
    feeds = {info.name: noise(np.random.default_rng(0), info) for info in model.inputs}
    (tmp_path / "net.o").write_bytes(export(model, feeds, cpu="cascadelake")[0]["net.o"])
    listing = subprocess.check_output(["objdump", "-d", tmp_path / "net.o"], text=True)
    assert re.search(r"vpdpbusd .*%zmm", listing) and "maddubs" not in listing

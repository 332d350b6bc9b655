"""Published float models of each format, quantized and then run in ONNX Runtime."""

from itertools import islice

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule
from benchmarks.quantize import inputs, peer
from ferrule.convert import Converter
from ferrule.formats import Selection, fetch
from ferrule.quantizer.samples import Samples
from tests.quantize.nets import error


def photos(half, name, size, norm=(0.5, 0.5), axes=(0, 1, 2, 3)):
    crops = inputs.crops(name, size, norm, half, np.random.default_rng(half))
    return ({name: feeds[name].transpose(axes)} for feeds in crops)


def coefficients(half):
    random = np.random.default_rng(half)
    return ({"input_1": random.standard_normal((1, 49, 10, 1), np.float32)} for _ in range(99))


MODELS = {
    "onnx/st_mobilenet_v2_128_0.5.onnx": lambda half: photos(half, "input_1:0", 128),
    "onnx/mnist-8.onnx": lambda half: (
        {"Input3": feeds["Input3"][:, :1]} for feeds in photos(half, "Input3", 28)
    ),
    "tflite/mlperf_pretrainedResnet.tflite": lambda half: photos(
        half, "input_1", 32, (0, 1 / 255), (0, 2, 3, 1)
    ),
    "tf/mlperf_kws_savedmodel": coefficients,
}


def interface(model):
    """Converting gives a name to a varying size that had none."""
    return [
        (x.name, x.dtype, [size if isinstance(size, int) else None for size in x.shape])
        for x in (*model.inputs, *model.outputs)
    ]


def answers(run, examples):
    return np.array([[*run(x).values()] for x in examples])


def as_onnx(path, feeds):
    return onnx.load_from_string(Converter(fetch(path), Selection()).convert(feeds).data)


@pytest.mark.parametrize("name", MODELS)
def test_a_published_model(name, corpus, tmp_path):
    samples, unseen = (list(islice(MODELS[name](half), 60)) for half in (0, 1))
    result = ferrule.quantize(corpus / name, samples)
    onnx.checker.check_model(onnx.load_from_string(result.data), full_check=True)
    original, quantized = ferrule.load(corpus / name), ferrule.load(result.data)
    assert interface(quantized) == interface(original)
    assert "static 8-bit" in result.modes()

    held = list(Samples(samples, original.network.interface).held_out(""))
    promised = error(answers(quantized.run, held), answers(original.run, held))
    assert promised == pytest.approx(result.error, rel=1e-3) and promised <= 0.05

    # No bound is promised for the photos' other halves, so there the peer's error is the bound.
    theirs = peer.quantized(
        as_onnx(corpus / name, samples[0]), samples, "MinMax", tmp_path / "m.onnx"
    )
    expected, session = answers(original.run, unseen), onnxruntime.InferenceSession(result.data)
    ours = error(answers(quantized.run, unseen), expected)
    assert ours <= error(answers(theirs, unseen), expected)
    assert error(np.array([session.run(None, x) for x in unseen]), expected) < 1.5 * ours


def test_with_no_samples_a_sensitive_network_survives_photos(corpus):
    """Rounding all of this one's weights to 8 bits leaves its outputs far off."""
    original = ferrule.load(path := corpus / "tflite/support_mobilenet_v1_0.25_224_float.tflite")
    quantized = ferrule.load(ferrule.quantize(path).data)
    unseen = list(islice(photos(1, original.inputs[0].name, 224, axes=(0, 2, 3, 1)), 20))
    assert error(answers(quantized.run, unseen), answers(original.run, unseen)) < 0.05

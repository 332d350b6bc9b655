"""Published float models of each format, quantized and then run in ONNX Runtime."""

from itertools import islice

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule
from benchmarks.quantize import inputs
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


@pytest.mark.parametrize("name", MODELS)
def test_a_published_model(name, corpus):
    samples, unseen = (list(islice(MODELS[name](half), 60)) for half in (0, 1))
    result = ferrule.quantize(corpus / name, samples)
    onnx.checker.check_model(onnx.load_from_string(result.data), full_check=True)
    original, quantized = ferrule.load(corpus / name), ferrule.load(result.data)
    assert interface(quantized) == interface(original)
    assert "static 8-bit" in result.modes()

    session = onnxruntime.InferenceSession(result.data)
    theirs = np.array([session.run(None, x) for x in unseen])
    expected, ours = (
        np.array([[*m.run(x).values()] for x in unseen]) for m in (original, quantized)
    )
    assert result.error <= 0.05
    assert error(ours, expected) < 0.1  # the bound is not promised for the photos' other halves
    assert error(theirs, expected) < 1.5 * error(ours, expected)

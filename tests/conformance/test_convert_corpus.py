"""The corpus's models, converted, in ONNX Runtime against their own formats' engines."""

import math

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import OpResolverType

import ferrule
from ferrule import formats
from ferrule.formats.tflite.reader import read_file
from tests.conformance.test_tflite_corpus import (
    DYNAMIC_RANGE,
    FLOAT,
    SSD,
    file,
    noise,
    sample,
)
from tests.convert.peer import converter, session, stored_bytes
from tests.onnx_format.helpers import peer, photo
from tests.support import corpus, relative_error
from tests.tensorflow_format.recordings import assert_agrees, read
from tests.tflite_format.models import LiteRT

CORPUS = corpus()
PHOTOS = sorted((CORPUS / "images").glob("*.png"))
GRAPHS = sorted(path for path in (CORPUS / "tf").iterdir() if path.suffix != ".npz")
STATEFUL = ("tflm_trained_lstm", "dtln_savedmodel")

CLASSIFIERS = [
    "coral_mobilenet_v1_0.25_128_quant",
    "coral_mobilenet_v2_1.0_224_quant",
    "coral_tf2_mobilenet_v2_1.0_224_ptq",
    "mlperf_pretrainedResnet_quant",
    "mlperf_vww_96_int8",
]
MOST_STEPS = 8  # that a quantized logit may be off: the bound that docs/convert.md states


@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: path.name)
def test_tensorflow_models(path):
    feeds, expected = read(path.with_suffix(".io.npz"))
    if path.name in STATEFUL:
        with pytest.raises(ferrule.FerruleError, match="cannot keep state"):
            converter(path)
        return
    result = converter(path, tuple(feeds), tuple(expected)).convert(feeds)
    actual = session(result.data).run(list(expected), feeds)
    for a, b in zip(actual, expected.values(), strict=True):
        assert_agrees(a, b, 1e-4)


@pytest.mark.parametrize("name", FLOAT)
def test_float_tflite_models(name):
    data, rng = file(CORPUS, name), np.random.default_rng(0)
    if name in STATEFUL:
        with pytest.raises(ferrule.FerruleError, match="cannot keep state"):
            converter(data)
        return
    source = converter(data)
    first, second = ({x.name: noise(rng, x) for x in source.inputs} for _ in range(2))
    result = source.convert(first)
    assert not result.fixed and not result.conditions
    custom = name == "mediapipe_selfie_segmentation"  # only the default resolver has its operator
    original = LiteRT(data, OpResolverType.AUTO if custom else OpResolverType.BUILTIN_REF)
    actual = session(result.data).run(None, second)
    errors = list(map(relative_error, actual, original(list(second.values()))))
    assert max(errors) <= 1e-4


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_quantized_classifiers(name):
    data = file(CORPUS, name)
    operators = read_file(data, formats.fetch(data)).subgraphs[0].operators
    (softmax,) = (op for op in operators if op.kind == "SOFTMAX")
    names = softmax.inputs[0].name, operators[-1].outputs[0].name
    source = converter(data, outputs=names)
    (info,) = source.inputs
    pictures = [sample(path, info) for path in PHOTOS]
    result = source.convert({info.name: pictures[0]})
    assert bool(result.not_qdq) == ("Resnet" in name)  # its softmax magnifies the logits' steps

    weights = sum(math.prod(op.inputs[1].shape) for op in operators if "CON" in op.kind)
    sizes = stored_bytes(result.data)
    assert sizes["int8"] + sizes["uint8"] >= weights > sizes["float32"]
    converted, original = session(result.data), LiteRT(data, experimental_preserve_all_tensors=True)
    for picture in pictures:
        logits, scores = converted.run(None, {info.name: picture})
        (expected,) = original([picture])
        assert scores.argmax() == expected.argmax()
        assert abs(np.int64(logits) - original.tensor(names[0])).max() <= MOST_STEPS


@pytest.mark.parametrize("name", [*DYNAMIC_RANGE, SSD])
def test_models_that_qdq_would_get_wrong(name):
    data, rng = file(CORPUS, name), np.random.default_rng(0)
    source = converter(data)
    first, second = ({x.name: noise(rng, x) for x in source.inputs} for _ in range(2))
    actual = session(source.convert(first).data).run(None, second)
    expected = ferrule.load(data, engine="reference").run(second).values()
    assert max(map(relative_error, actual, expected)) <= 1e-3


def test_a_qlinear_classifier():
    path = CORPUS / "onnx" / "shufflenet-v2-12-int8.onnx"
    source, original = converter(path), onnx.load(path)
    calls = [{source.inputs[0].name: photo(picture)} for picture in PHOTOS]
    result = source.convert(calls[0])
    assert len(result.data) < 1.1 * path.stat().st_size
    converted = session(result.data)
    for feeds in calls:
        (actual,), (expected,) = converted.run(None, feeds), peer(original, feeds)
        assert actual.argmax() == expected.argmax()
        assert relative_error(actual, expected) <= 1e-2


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("yunet_n_dynamic", (1, 3, 64, 64), (2, 3, 96, 160)),
        ("rapidocr_ch_PP-OCRv4_rec_infer", (1, 3, 48, 32), (2, 3, 48, 100)),
    ],
)
def test_onnx_models_serve_other_sizes(name, first, second):
    path, rng = CORPUS / "onnx" / f"{name}.onnx", np.random.default_rng(0)
    source = converter(path)
    example, feeds = ({source.inputs[0].name: rng.random(s, np.float32)} for s in (first, second))
    actual = session(source.convert(example).data).run(None, feeds)
    expected = ferrule.load(path, engine="reference").run(feeds).values()
    assert max(map(relative_error, actual, expected)) <= 1e-4

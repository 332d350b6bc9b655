"""The corpus's real TFLite models against LiteRT's reference kernels."""

import platform
import wave

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from PIL import Image

import ferrule
from ferrule import formats
from ferrule.formats.tflite.reader import read_file
from tests.support import relative_error
from tests.tflite_format.models import LiteRT, assert_same, call

PHOTOS = ["images/chelsea.png", "images/astronaut.png"]
DIGITS = ["samples/mnist/sample3.png", "samples/mnist/sample7.png"]
SPEECH = ["samples/speech/yes_1000ms.wav", "samples/speech/no_1000ms.wav"]
INTEGER = {
    "coral_keras_lstm_mnist_ptq": DIGITS,
    "coral_mobilenet_v1_0.25_128_quant": PHOTOS,
    "coral_mobilenet_v2_1.0_224_quant": PHOTOS,
    "coral_tf2_mobilenet_v2_1.0_224_ptq": PHOTOS,
    "microwakeword_hey_jarvis": SPEECH,
    "mlperf_ad01_int8": SPEECH,
    "mlperf_kws_ref_model": SPEECH,
    "mlperf_pretrainedResnet_quant": PHOTOS,
    "mlperf_vww_96_int8": PHOTOS,
    "tflm_dtln_noise_suppression": SPEECH,
    "tflm_hello_world_int8": [],
    "tflm_keyword_scrambled": SPEECH,
    "tflm_micro_speech_quantized": SPEECH,
    "tflm_trained_lstm_int8": DIGITS,
}
FLOAT = [
    "aeq_toy_model_with_kv_cache_multi_signature",
    "dtln_model_1",
    "litert_torchaudio_conformer",
    "mediapipe_face_detection_full_range_sparse",
    "mediapipe_face_detection_short_range",
    "mediapipe_hand_landmark_lite",
    "mediapipe_selfie_segmentation",
    "mlperf_ad01_fp32",
    "mlperf_pretrainedResnet",
    "mlperf_vww_96_float",
    "support_deeplabv3",
    "support_mobilenet_v1_0.25_224_float",
    "support_movie_review",
    "tflm_hello_world_float",
    "tflm_trained_lstm",
]
DYNAMIC_RANGE = ["dtln_model_quant_1", "mlperf_kws_ref_model_float32"]
PERSON_DETECT = "tflm_person_detect"
SSD = "support_coco_ssd_mobilenet_v1_1.0_quant_2018_06_29"
YAMNET = "support_yamnet"
SETTINGS = {
    "reference": {"engine": "reference"},
    "native-1": {"threads": 1},
    "native-2": {"threads": 2},
    "native-baseline": {"threads": 1, "target": "x86-64"},
}


@pytest.fixture(params=SETTINGS)
def settings(request):
    if request.param == "native-baseline" and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("the baseline target needs an x86 CPU")
    return SETTINGS[request.param]


def file(corpus, name):
    return (corpus / "tflite" / f"{name}.tflite").read_bytes()


def shape_of(info):
    return [1 if dim == "?" else dim for dim in info.shape]


def noise(rng, info):
    if info.quantization:
        limits = np.iinfo(info.dtype)
        return rng.integers(limits.min, limits.max + 1, shape_of(info)).astype(info.dtype)
    if info.dtype.kind == "f":
        return rng.uniform(-1, 1, shape_of(info)).astype(info.dtype)
    if info.dtype.kind == "b":
        return rng.random(shape_of(info)) < 0.2
    return rng.integers(0, 4, shape_of(info)).astype(info.dtype)


def spectrogram(path):
    with wave.open(str(path)) as sound:
        samples = np.frombuffer(sound.readframes(16000), np.int16)
    levels = np.log1p(abs(np.fft.rfft(samples.reshape(50, 320) * np.hanning(320))))
    return Image.fromarray(np.uint8(levels * (255 / levels.max())))


def sample(path, info):
    """A picture, or a picture of a sound, stretched over an input's shape and range."""
    image = spectrogram(path) if path.suffix == ".wav" else Image.open(path)
    sizes = [1, 1, *(dim for dim in shape_of(info) if dim > 1)]
    color = sizes[-1] == 3
    height, width = sizes[-3:-1] if color else sizes[-2:]
    pixels = np.int64(image.convert("RGB" if color else "L").resize((width, height)))
    stored = pixels * 257 ** (info.dtype.itemsize - 1) + np.iinfo(info.dtype).min
    return stored.astype(info.dtype).reshape(shape_of(info))


def calls(corpus, info, samples):
    rng = np.random.default_rng(0)
    return [*(sample(corpus / path, info) for path in samples), noise(rng, info), noise(rng, info)]


def test_every_model_of_the_corpus_is_listed(corpus):
    listed = [*INTEGER, *FLOAT, *DYNAMIC_RANGE, PERSON_DETECT, SSD, YAMNET]
    assert sorted(listed) == sorted(path.stem for path in (corpus / "tflite").iterdir())


@pytest.mark.parametrize("name", INTEGER)
def test_integer_models_give_the_same_bytes(corpus, name, settings):
    model, peer = ferrule.load(file(corpus, name), **settings), LiteRT(file(corpus, name))
    for x in calls(corpus, model.inputs[0], INTEGER[name]):
        assert_same(call(model, [x]), peer([x]))


@pytest.mark.parametrize("name", INTEGER)
def test_every_layer_gives_the_same_bytes(corpus, name):
    """A final softmax would hide most faults."""
    data = file(corpus, name)
    operators = read_file(data, formats.fetch(data)).subgraphs[0].operators
    layers = [x for op in operators for x in op.outputs if x.affine and "#" not in x.name]
    model = ferrule.load(data, engine="reference", outputs=[x.name for x in layers] or None)
    peer = LiteRT(data, experimental_preserve_all_tensors=True)
    for x in calls(corpus, model.inputs[0], INTEGER[name][:1])[:2]:
        expected = peer([x])
        assert_same(call(model, [x]), [peer.tensor(y.name) for y in layers] or expected)


def test_person_detect_tells_its_samples_apart(corpus, settings):
    """LiteRT refuses this file. The scores are for no person and for a person."""
    model = ferrule.load(file(corpus, PERSON_DETECT), **settings)
    for name, label in (("no_person", 0), ("person", 1)):
        pixels = np.asarray(Image.open(corpus / "samples" / "person_detect" / f"{name}.bmp"))
        (scores,) = call(model, [pixels.view(np.int8).reshape(1, 96, 96, 1)])
        assert scores.argmax() == label


def test_the_ssd_is_exact_and_finds_the_same_boxes(corpus, settings):
    data, heads = file(corpus, SSD), ["Squeeze", "convert_scores"]
    results = [x.name for x in ferrule.load(data).outputs]
    model = ferrule.load(data, outputs=results + heads, **settings)
    peer = LiteRT(data, experimental_preserve_all_tensors=True)
    for x in calls(corpus, model.inputs[0], PHOTOS)[:3]:
        expected = [*peer([x]), *map(peer.tensor, heads)]
        assert_same(call(model, [x]), expected, tolerance=0)
    assert [y.shape for y in model.outputs] == [y.shape for y in expected]


def test_yamnet_is_close_before_its_first_quantize_and_exact_from_there(corpus, settings):
    data = file(corpus, YAMNET)
    (result,) = ferrule.load(data).outputs
    whole = ferrule.load(data, outputs=[result.name, "feature_patch"], **settings)
    tail = ferrule.load(data, inputs=["feature_patch"], **settings)
    peer = LiteRT(data, experimental_preserve_all_tensors=True)
    with wave.open(str(corpus / SPEECH[0])) as sound:
        speech = np.frombuffer(sound.readframes(15600), np.int16) / 32768
    for samples in (speech, np.random.default_rng(0).uniform(-1, 1, 15600)):
        (expected,), patch = peer([np.float32(samples)]), peer.tensor("feature_patch")
        scores, features = call(whole, [np.float32(samples)])
        assert relative_error(features, patch) <= 1e-4
        assert scores.argmax() == expected.argmax()
        assert_same(call(tail, [patch]), [expected], tolerance=0)


def errors(data, engine, count, resolver=OpResolverType.BUILTIN_REF):
    """For each of some seeded calls, the error of the worst output."""
    model, peer = ferrule.load(data, engine=engine), LiteRT(data, resolver)
    rng = np.random.default_rng(0)
    feeds = ([noise(rng, info) for info in model.inputs] for _ in range(count))
    return [np.max(list(map(relative_error, call(model, x), peer(x)))) for x in feeds]


@pytest.mark.parametrize("name", DYNAMIC_RANGE)
def test_dynamic_range_models(corpus, name, engine):
    found = errors(file(corpus, name), engine, 100)
    assert np.median(found) <= 1e-5
    assert np.max(found) <= 2e-2


@pytest.mark.parametrize("name", FLOAT)
def test_float_models(corpus, name, engine):
    custom = name == "mediapipe_selfie_segmentation"  # only the default resolver has its operator
    resolver = OpResolverType.AUTO if custom else OpResolverType.BUILTIN_REF
    assert np.max(errors(file(corpus, name), engine, 2, resolver)) <= 1e-4

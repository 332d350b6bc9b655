"""Real float models, end to end in native code, against their formats' own engines."""

import numpy as np
import pytest
from PIL import Image

import ferrule
from benchmarks import models
from benchmarks.cases import CASES
from benchmarks.engines import Job, judge
from examples import search
from ferrule import progress
from tests import support
from tests.support import hub, relative_error

BY_NAME = {case.name: case for case in CASES}
IN_CORPUS = [
    "mlperf_pretrainedResnet",
    "mediapipe_hand_landmark_lite",
    "mediapipe_face_detection_short_range",
    "support_deeplabv3",
]


def assert_close(actual, expected):
    assert list(actual) == list(expected)
    for name in expected:
        assert actual[name].dtype == expected[name].dtype
        assert relative_error(actual[name], expected[name]) <= 1e-4, name


def assert_right_on_any_threads(path, feeds):
    one, two = (ferrule.load(path, threads=threads).run(feeds) for threads in (1, 2))
    assert_close(one, judge(Job(path, feeds))(feeds))
    for name in one:
        assert one[name].tobytes() == two[name].tobytes(), name


def photo(name):
    with Image.open(support.corpus() / "images" / name) as image:
        return image.convert("RGB")


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "minilm"])
def test_hub_model(name):
    with hub():
        path = BY_NAME[name].path()
    assert_right_on_any_threads(path, BY_NAME[name].feeds(seed=0))


@pytest.mark.parametrize("name", IN_CORPUS)
def test_corpus_model(corpus, name):
    assert_right_on_any_threads(BY_NAME[name].path(), BY_NAME[name].feeds(seed=0))


def test_face_detector(corpus):
    # A face for each of its three scales. Where a scale sees none its scores are all near zero,
    # and there ONNX Runtime's own sigmoid has few correct digits.
    face, collage = photo("astronaut.png").crop((145, 40, 305, 200)), Image.new("RGB", (640, 480))
    for size, corner in [(480, (0, 0)), (160, (480, 0)), (48, (520, 300))]:
        collage.paste(face.resize((size, size)), corner)
    bgr = np.asarray(collage, np.float32).transpose(2, 0, 1)[None, ::-1]
    assert_right_on_any_threads(corpus / "onnx/yunet_n_dynamic.onnx", {"input": bgr.copy()})


@pytest.mark.parametrize("folded", [True, False])
def test_resnet18_sees_a_cat(corpus, folded):
    with hub():
        path = models.resnet(18, folded)
    pixels = np.asarray(photo("chelsea.png").resize((224, 224))) / 255
    x = ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)
    logits = ferrule.load(path).run({"input": x.transpose(2, 0, 1)[None]})["logits"]
    labels = (corpus / "images/imagenet_labels.txt").read_text().splitlines()[1:]
    assert labels[logits.argmax()] == "Egyptian cat"


def sentence(length):
    ids = np.random.default_rng(length).integers(1000, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def test_minilm_compiles_nothing_after_three_lengths(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path))  # so no earlier work can hide any
    with hub():
        path = models.minilm()
    model, expected = ferrule.load(path), judge(Job(path, sentence(1)))
    work = []
    with progress.watching(lambda label, done, total: work.append(label)):
        for length in (9, 20, 14):
            model.run(sentence(length))
        assert work, "compilation is not reported, so this test could not see it"
        for length in (2, 5, 16, 33, 128, 257, 512):
            work.clear()
            assert_close(model.run(sentence(length)), expected(sentence(length)))
            assert not work, f"length {length}"


def test_the_demo_ranks_by_meaning(capsys):
    with hub():
        models.minilm()
        search.load_tokenizer()
    search.main("A kitten naps.", "Shares fell sharply on Monday.", "The little cat is asleep.")
    out = capsys.readouterr().out
    assert out.index("The little cat") < out.index("Shares fell")

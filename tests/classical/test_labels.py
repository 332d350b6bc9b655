"""Strings and maps, through `ferrule.load`, the stand-in and the commands."""

import numpy as np
import onnxruntime
import pytest

import ferrule
from benchmarks.classical.agreement import distance
from ferrule import formats, validate
from ferrule.compat import onnxruntime as stand_in
from ferrule.errors import FerruleError
from tests.classical.nodes import graph
from tests.onnx_format.helpers import f32

X = f32([1, 0], [0, 1], [-1, -1])
NAMES = '["oak", "été", "ash"]'
CLASSIFIER = f"""g (float[N, 2] x) => (string[N] label, seq(map(string, float)) scores) {{
    first, p = ai.onnx.ml.LinearClassifier<classlabels_strings = {NAMES},
        coefficients = [1.0, 0.0, 0.0, 1.0, -1.0, -1.0], intercepts = [0.0, 0.0, 0.0]>(x)
    label = Cast<to = 8>(first)
    scores = ai.onnx.ml.ZipMap<classlabels_strings = {NAMES}>(p)
}}"""
OTHERS = [
    """g (float[N, 2] x) => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 8]>(x) }""",
    """g (float[N, 2] x) => (string[N] y) <string[2] names = {"no", "yes"}, int64[1] flat = {-1}> {
        best = ArgMax<axis = 1>(x)
        picked = ai.onnx.ml.ArrayFeatureExtractor(names, best)
        y = Reshape(picked, flat) }""",
    """g (float[N, 2] x) => (string[N, 2] y, int64[N, 2] z, float[N, 2, 2] hot) {
        y = ai.onnx.ml.LabelEncoder<keys_floats = [0.0, 1.0], values_strings = ["a", "b"]>(x)
        z = ai.onnx.ml.CategoryMapper<cats_strings = ["b", "c"], cats_int64s = [4, 5]>(y)
        hot = ai.onnx.ml.OneHotEncoder<cats_strings = ["b", "a"]>(y) }""",
    """g (float[N, 2] x) => (string[N, 2] y, bool[N, 2] z) {
        i = Cast<to = 7>(x)
        y = ai.onnx.ml.CategoryMapper<cats_strings = ["b"], cats_int64s = [1],
            default_string = "?">(i)
        other = Constant<value = string[1] {"?"}>()
        z = Equal(y, other) }""",
]


def test_a_model_gives_strings_and_a_matrix(engine):
    model = ferrule.load(graph(CLASSIFIER).SerializeToString(), engine=engine)
    assert [y.labels for y in model.outputs] == [("oak", "été", "ash")] * 2
    for _ in range(2):  # the second call skips the checks
        label, scores = model.run({"x": X}).values()
        assert label.tolist() == ["oak", "été", "ash"] and label.dtype == model.outputs[0].dtype
        np.testing.assert_array_equal(scores, [[1, 0, -1], [0, 1, -1], [-1, -1, 2]])


def test_a_cut_may_end_at_strings():
    model = ferrule.load(graph(CLASSIFIER).SerializeToString(), outputs=["first"])
    assert model.run({"x": X})["first"].tolist() == ["oak", "été", "ash"]


def assert_like_onnx_runtime(source):
    ours, theirs = stand_in.InferenceSession(source), onnxruntime.InferenceSession(source)
    for a, b in zip(ours.get_outputs(), theirs.get_outputs(), strict=True):
        assert (a.name, a.type, a.shape) == (b.name, b.type, b.shape)
    for x in (X, X[:1]):
        assert distance(ours.run(None, {"x": x}), theirs.run(None, {"x": x})) == 0


@pytest.mark.parametrize("text", OTHERS)
def test_the_stand_in(text):
    assert_like_onnx_runtime(graph(text).SerializeToString())


def test_the_stand_in_on_a_warm_start(tmp_path, monkeypatch):
    (path := tmp_path / "model.onnx").write_bytes(graph(CLASSIFIER).SerializeToString())
    assert_like_onnx_runtime(path)
    monkeypatch.delattr(formats, "read")
    assert_like_onnx_runtime(path)


def test_checking_against_onnx_runtime():
    model = ferrule.load(graph(CLASSIFIER).SerializeToString())
    theirs = validate.run_peer("onnxruntime", model, {"x": X})
    for x, differing in ((X, [0, 0]), (X[[1, 0, 2]], [2, 4])):
        rows = validate.differences(model.run({"x": x}), theirs)
        assert [row["differing"] for row in rows] == differing


TEXT = 'g (int64[1] x) => ({} y) <string[1] s = {{"a"}}> {{ {} }}'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "g (string[1] x) => (string[1] y) { y = Identity(x) }",
            "input 'x': inputs of type STRING",
        ),
        (TEXT.format("string[1]", "y = Cast<to = 8>(x)"), "STRING are not supported"),
        (TEXT.format("int64[1]", "y = Cast<to = 7>(s)"), r"\(Cast\): tensors of type STRING"),
        (TEXT.format("int64[1]", "y = Add(s, x)"), r"\(Add\): tensors of type STRING"),
        (TEXT.format("string[2]", "y = Concat<axis = 0>(s, x)"), "mixes strings and numbers"),
        (
            TEXT.format("int64[1]", 'y = ai.onnx.ml.LabelEncoder<keys_strings = ["a"]>(x)'),
            "only one of its keys and its input",
        ),
        (
            TEXT.format("int64", "m = ai.onnx.ml.ZipMap<classlabels_int64s = [0]>(x) y = Size(m)"),
            "reading maps is not supported",
        ),
    ],
)
def test_what_is_refused(text, message):
    with pytest.raises(FerruleError, match=message):
        ferrule.load(graph(text).SerializeToString())

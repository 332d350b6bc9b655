"""Preprocessing, encoders and counts of n-grams, beside ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

from ferrule.errors import FerruleError
from tests.classical.nodes import ml
from tests.onnx_format.helpers import assert_close, assert_like_peer, f32, run, single

X = f32([1, -2, 0], [0, 0, 0], [-3, -1.5, -4])
GAPS = f32([np.nan, 2, 0], [1, np.nan, np.nan])
CASES = [
    *(("Scaler", [X.astype(t)], {"offset": [1.0, 2, 3], "scale": [0.5, 2, 3]}) for t in "fdq"),
    ("Scaler", [X[0]], {"offset": [1.0], "scale": [0.5]}),
    *(("Normalizer", [x], {"norm": norm}) for norm in ("MAX", "L1", "L2") for x in (X, X[0])),
    ("Imputer", [GAPS], {"imputed_value_floats": [7.0, 8, 9], "replaced_value_float": np.nan}),
    ("Imputer", [GAPS], {"imputed_value_floats": [7.0], "replaced_value_float": 2.0}),
    ("Imputer", [X.astype("i8")], {"imputed_value_int64s": [7, 8, 9], "replaced_value_int64": 0}),
    ("Binarizer", [X], {"threshold": -1.5}),
    *(("OneHotEncoder", [X.astype(t)], {"cats_int64s": [1, -1, 0, 5]}) for t in "fq"),
    *(("ArrayFeatureExtractor", [x, np.array([[2], [0]])], {}) for x in (X, X[0], X[None])),
    ("FeatureVectorizer", [X, X.copy()], {"inputdimensions": [2, 5]}),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes"), CASES)
def test_an_operator(engine, operator, inputs, attributes):
    assert_like_peer(*ml(operator, *inputs, **attributes), engine)


def test_an_unknown_category_is_an_error_if_the_node_says_so(engine):
    options = {"cats_int64s": [1, 2], "zeros": 0}
    assert_like_peer(*ml("OneHotEncoder", np.array([2, 1]), **options), engine)
    with pytest.raises(FerruleError, match="a category is unknown"):
        run(*ml("OneHotEncoder", np.array([2, 3]), **options), engine)


INTEGERS = st.integers(-6, 6) | st.sampled_from([-(2**63), 2**63 - 1, 1000])
FLOATS = st.sampled_from([0.0, 0.5, -1.0, 3.0, 1e30, np.inf, -np.inf, np.nan])


@settings(max_examples=80)
@given(
    st.data(), st.sampled_from([(INTEGERS, "i8"), (FLOATS, "f4")]), st.sampled_from(["i8", "f4"])
)
def test_label_encoders(data, kind, dtype):
    keys, x = (np.array(data.draw(st.lists(kind[0], min_size=1)), kind[1]) for _ in range(2))
    tensors = {"keys": keys, "values": np.arange(len(keys), dtype=dtype)}
    tensors["default"] = np.array([-7], dtype)
    options = {f"{name}_tensor": numpy_helper.from_array(t) for name, t in tensors.items()}
    places = {str(key): i for i, key in enumerate(keys)}  # the standard lets the last one count
    expected = np.array([places.get(str(key), -7) for key in x], dtype)
    assert_close(run(*ml("LabelEncoder", x, version=4, **options)), [expected])


def test_a_label_encoder_with_lists(engine):
    options = {"keys_floats": [2.0, np.nan, 0.0, 9.0], "values_int64s": [5, 6, 7, 8]}
    assert_like_peer(*ml("LabelEncoder", GAPS, version=4, **options), engine)


def grams(size):
    return st.lists(st.tuples(*[st.sampled_from([0, 1, 2, 90])] * size), unique=True, max_size=9)


@settings(max_examples=60)
@given(
    st.tuples(grams(1), grams(2), grams(3)).filter(any),
    st.lists(st.integers(1, 3), min_size=2, max_size=2).map(sorted),
    st.integers(0, 4),
    st.sampled_from(["TF", "IDF", "TFIDF"]),
    st.sampled_from([(2,), (30,), (3, 12)]),
)
def test_n_grams(pool, lengths, skips, mode, shape):
    rng, count = np.random.default_rng(0), sum(map(len, pool))
    flat = [[token for gram in some for token in gram] for some in pool]
    options = {
        "pool_int64s": [token for tokens in flat for token in tokens],
        "ngram_counts": np.cumsum([0, *map(len, flat[:-1])]).tolist(),
        "ngram_indexes": rng.permutation(count).tolist(),
        "weights": rng.random(count).tolist(),
    }
    options |= {"min_gram_length": lengths[0], "max_gram_length": lengths[1]}
    x = rng.choice([0, 1, 2, 90, 5], shape)
    assert_like_peer(*single("TfIdfVectorizer", x, mode=mode, max_skip_count=skips, **options))

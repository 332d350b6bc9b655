"""A real frozen graph and two real SavedModels. The conformance tests run the rest."""

import numpy as np
import pytest

import ferrule
from tests.tensorflow_format.recordings import assert_agrees, read, replay


@pytest.mark.parametrize("name", ["arm_kws_GRU_S.pb", "mlperf_kws_savedmodel"])
def test_model(engine, corpus, name):
    path = corpus / "tf" / name
    for actual, expected in replay(path, path.with_suffix(".io.npz"), engine):
        assert_agrees(actual, expected, 1e-4)


def test_the_batch_may_change(engine, corpus):
    model = ferrule.load(corpus / "tf/dl4j_lenet_frozen.pb", engine=engine)
    feeds, expected = read(corpus / "tf/dl4j_lenet_frozen.io.npz")
    for count in (1, 3, 2):
        result = model.run({"input": np.repeat(feeds["input"], count, 0)})["output"]
        assert result.tolist() == expected["output"].tolist() * count


def test_stateful_layers_remember_until_reset(corpus):
    model = ferrule.load(corpus / "tf/dtln_savedmodel", engine="reference")
    feeds, expected = read(corpus / "tf/dtln_savedmodel.io.npz")
    first, second = (model.run(feeds)["conv1d_1"] for _ in range(2))
    model.reset()
    assert_agrees(first, expected["conv1d_1"], 1e-4)
    assert not np.allclose(first, second, rtol=0.01)
    assert (model.run(feeds)["conv1d_1"] == first).all()


def test_audio_decoding_is_refused_by_name(corpus):
    with pytest.raises(ferrule.FerruleError, match=r"DecodeWav.*AudioSpectrogram.*Mfcc"):
        ferrule.load(corpus / "tf/arm_kws_DNN_S.pb")

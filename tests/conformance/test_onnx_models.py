"""Every ONNX model of the corpus against ONNX Runtime, and tract's suite against its recordings."""

import numpy as np
import pytest

import ferrule
from tests.onnx_format.helpers import assert_agree, noise, peer
from tests.support import corpus, suite

# Inputs whose shapes or contents the file leaves open.
FEEDS = {
    "rapidocr_ch_PP-OCRv4_rec_infer": {"x": noise(1, 3, 48, 96)},
    "silero_vad": {"input": noise(1, 576), "sr": np.array(16000)},
    "yunet_n_dynamic": {"input": noise(1, 3, 96, 128)},
}
# Recordings of the wrong shape, and what makes each right. ONNX Runtime gives that shape too.
WRONGLY_RECORDED = {
    # These give a column.
    "xgboost_regressor_tree": lambda recorded: recorded[:, None],
    "lgbm_regressor_tensor": lambda recorded: recorded[:, None],
    # Its convolution of 3 is VALID, so 10 rows give 8. The recording has one more at each end.
    "qtdnn_10x5_101_i32_biases": lambda recorded: recorded[1:-1],
}


def any_input(info):
    return noise(*(1 if isinstance(dim, str) else dim for dim in info.shape), dtype=info.dtype)


@pytest.mark.parametrize("path", sorted((corpus() / "onnx").iterdir()), ids=lambda path: path.stem)
def test_corpus_model(engine, path):
    model = ferrule.load(path, engine=engine)
    feeds = {x.name: any_input(x) for x in model.inputs} | FEEDS.get(path.stem, {})
    assert_agree(model.run(feeds).values(), peer(path, feeds))


@pytest.mark.parametrize("folder", sorted(suite("tract_onnx").iterdir()), ids=lambda f: f.name)
def test_tract_suite(engine, folder):
    model, recorded = ferrule.load(folder / "model.onnx", engine=engine), np.load(folder / "io.npz")
    feeds = {x.name: recorded[x.name] for x in model.inputs}
    (expected,) = (recorded[key] for key in recorded if key not in feeds)
    *_, result = model.run(feeds).values()  # a classifier's labels are not recorded
    if corrected := WRONGLY_RECORDED.get(folder.name):
        assert_agree([result], [corrected(expected)])
        (theirs,) = peer(folder / "model.onnx", feeds, optimise=False)
        assert theirs.shape == result.shape != expected.shape
        pytest.xfail("the recording is wrong")
    assert_agree([result], [expected])

"""Pickled models. Commit 9bf7a0c wrote those in `pickles/`: users have stored their like."""

import pickle
from pathlib import Path

import pytest

import ferrule
from ferrule import FerruleError
from tests.model.compiling import compiles, product, saved
from tests.model.test_serving import counter
from tests.onnx_format.helpers import f32, noise

RELEASED = Path(__file__).with_name("pickles")


def test_a_pickle_holds_the_model_its_options_and_its_state(engine, tmp_path):
    data, feeds = counter()
    (path := tmp_path / "model.tflite").write_bytes(data)
    model = ferrule.load(path, threads=3, engine=engine)
    model.run(feeds)
    path.unlink()
    copy = pickle.loads(pickle.dumps(model))
    assert [m.run(feeds)["y"].item() for m in (copy, copy, model)] == [2, 3, 2]
    assert copy.threads == 3
    copy.reset()
    assert copy.run(feeds)["y"].item() == 1


def test_a_pickle_of_a_file_starts_warm(path):
    compiles(model := ferrule.load(path))
    assert compiles(pickle.loads(pickle.dumps(model))) == 0


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_pickle_notices_that_its_side_files_changed(path, is_warm):
    saved(product(), path, save_as_external_data=True, location="weights")
    if is_warm:
        compiles(path)
    data = pickle.dumps(ferrule.load(path))
    compiles(pickle.loads(data))
    path.with_name("weights").write_bytes(noise(64, 64, seed=1).tobytes())
    with pytest.raises(FerruleError, match=r"side files in .* have changed since it was pickled"):
        pickle.loads(data)


def test_a_released_pickle_with_state_opens(folder):
    """It is a `counter`, given as bytes, after five calls."""
    model = pickle.loads((RELEASED / "state.pickle").read_bytes())
    assert model.run(counter()[1])["y"].item() == 6
    assert model.threads == 3 and not folder.exists()


def test_a_released_pickle_with_a_side_file_opens(tmp_path, monkeypatch):
    """It is cut at h = x + w. Its folder's name is swapped for one of the same length."""
    monkeypatch.chdir(tmp_path)
    Path("side_folder").mkdir()
    Path("side_folder/weights").write_bytes(f32(2, 3).tobytes())
    data = (RELEASED / "side_file.pickle").read_bytes().replace(b"/tmp/models", b"side_folder")
    assert pickle.loads(data).run({"x": f32([1, 1])})["h"].tolist() == [[3, 4]]

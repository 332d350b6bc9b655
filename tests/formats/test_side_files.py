"""ONNX's external data and TensorFlow's checkpoints: links, and downloads that went wrong."""

import os

import numpy as np
import onnx
import pytest

import ferrule
from ferrule import FerruleError
from tests.formats.test_other_files import PAGE, POINTER
from tests.model.compiling import in_new_process
from tests.onnx_format.helpers import f32, parse
from tests.onnx_format.test_files import with_side_file
from tests.support import posix_only
from tests.tensorflow_format.test_files import counter


def onnx_model(folder):
    return with_side_file(folder, f32(2, 3)), folder / "weights.bin"


def saved_model(folder):
    return counter(folder) / "saved_model.pb", folder / "variables/variables.data-00000-of-00001"


@pytest.fixture(params=[onnx_model, saved_model])
def files(request, tmp_path):
    """A model and its side file, in a folder named as in a Hugging Face cache."""
    (folder := tmp_path / "hub/models--a--b/snapshots/0a1b/inner").mkdir(parents=True)
    return request.param(folder)


def answer(path):
    model = ferrule.load(path, engine="reference", outputs=["y"])
    return model.run({"x": f32(1, 1) * (model.format != "onnx")})["y"].tolist()


def move_and_link(file, target):
    target.parent.mkdir(exist_ok=True)
    file.rename(target)
    file.symlink_to(os.path.relpath(target, file.parent))


@posix_only
def test_links_into_the_blobs_of_a_hub_cache_are_followed(files, tmp_path):
    blobs = tmp_path / "hub/models--a--b/blobs"
    for file in files:
        move_and_link(file, blobs / file.name)
    assert answer(files[0]) == [2, 3]
    move_and_link(blobs / files[1].name, tmp_path / "hub/blobs/shared")
    assert answer(files[0]) == [2, 3]


@posix_only
def test_links_to_the_folder_and_within_it_are_followed(files, tmp_path):
    model, side = files
    move_and_link(side, model.with_name("elsewhere"))
    (tmp_path / "current").symlink_to(model.parent)
    assert answer(tmp_path / "current" / model.name) == [2, 3]


@posix_only
@pytest.mark.parametrize("place", ["private", "hub/token", "blobs/private"])
def test_a_link_out_of_the_folder_is_refused(files, tmp_path, place):
    move_and_link(files[1], tmp_path / place)
    with pytest.raises(FerruleError, match="link to a place outside the model's folder"):
        answer(files[0])


@pytest.mark.parametrize(("data", "message"), [(POINTER, "Git LFS pointer"), (PAGE, "web page")])
def test_a_failed_download_is_not_taken_for_weights(files, data, message):
    files[1].write_bytes(data)
    with pytest.raises(FerruleError, match=f"{files[1].name}.*{message}"):
        answer(files[0])


@posix_only
def test_a_pipe_is_not_waited_for(files):
    files[1].unlink()
    os.mkfifo(files[1])
    with pytest.raises(FerruleError, match="it is missing"):
        answer(files[0])


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "a\0b", "missing"),
        ("location", "x" * 5000, "cannot read the file|it is missing"),
        ("offset", "-4", "cut short"),
        ("offset", "9" * 30, "cut short"),
        ("offset", "first", "damaged"),
        ("length", "12", r"12 bytes of data for the shape \[2\]"),
    ],
)
def test_bad_references(tmp_path, key, value, message):
    path, _ = onnx_model(tmp_path)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data.add(key=key, value=value)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(FerruleError, match=message):
        answer(path)


@posix_only
def test_more_side_files_than_a_process_may_open(tmp_path):
    count, weights = 100, np.eye(520, dtype="f4")
    steps = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(count))
    text = f"g (float[1, 520] x0) => (float[1, 520] x{count}) {{ {steps} }}"
    model = parse(text, **{f"w{i}": weights for i in range(count)})
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    script = """import ferrule, numpy, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (90, 90))
(y,) = ferrule.load(sys.argv[1], cache=False).run({"x0": numpy.ones((1, 520), "f4")}).values()
print(y.sum())"""
    assert in_new_process(script, tmp_path / "m.onnx") == "520.0"

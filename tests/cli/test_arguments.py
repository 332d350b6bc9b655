"""Lists of numbers, awkward names, and the options that all commands share."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ferrule import TensorInfo
from ferrule.cli.feeds import Feeds
from ferrule.cli.manual import pages
from ferrule.formats.custom import HELP


@pytest.mark.parametrize(
    ("shape", "text", "expected"),
    [
        ([3], "x=1,2.5,-3e1", [1, 2.5, -30]),
        ([2, 2], "1,2,3,4", [[1, 2], [3, 4]]),
        (["batch", "n"], "x=[1, 2, 3]", [[1, 2, 3]]),
        (["batch", 2], "x=1,2,3,4", [[1, 2], [3, 4]]),
        (["batch", "n"], "x=7,", [[7]]),
    ],
)
def test_a_list(cli, negate, shape, text, expected):
    assert cli("run", negate(*shape), text, "--json").values == (-np.array(expected)).tolist()


@pytest.mark.parametrize(
    ("shape", "text", "message"),
    [
        ([3], "x=1,2", "2 numbers were given, and the shape [3] takes 3"),
        (["n", 2], "x=1,2,3", "takes a multiple of 2"),
        (["batch", "a", "b"], "x=1,2,3,4", "in several ways: give a --shape"),
        ([2], "x=1,2.5", "do not fit in int64"),
        ([2], "x=1," + "9" * 5000, "do not fit in int64"),
    ],
    ids=range(5),
)
def test_a_list_that_does_not_fit(cli, negate, shape, text, message):
    assert message in cli("run", negate(*shape, dtype="int64"), text).error


def test_a_list_settles_the_size_of_a_number(cli, onnx_file):
    inputs = dict.fromkeys(["ids", "mask"], ("int64", ["batch", "tokens"]))
    model = onnx_file(inputs, ("Add", "ids", "mask", "y"))
    assert cli("run", model, "mask=1", "ids=101,7,102", "--json").values == [[102, 8, 103]]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.text("a1=,:/\\ []", min_size=1),
    st.lists(st.integers(-(2**63), 2**63 - 1), min_size=2, max_size=5),
)
def test_any_name_takes_any_integers(name, numbers):
    inputs = [TensorInfo(each, np.dtype(np.int64), ("?",)) for each in (name, name[:-1] or "b")]
    feeds = Feeds(inputs, [f"{name}={','.join(map(str, numbers))}"], None)
    assert {key: x.tolist() for key, x in feeds.arrays.items()} == {name: numbers}


@pytest.mark.parametrize("path", [r"C:\data\x.npy", r"\\server\a,b\x.npy"])
def test_a_windows_path(path):
    feeds = Feeds([TensorInfo(name, np.dtype("f4"), ()) for name in ("C", "x:0")], None, None)
    assert (feeds.split(path), feeds.split(f"x:0={path}")) == ((None, path), ("x:0", path))


def test_a_path_with_an_equals_sign(cli, negate):
    np.save("lr=1,2.npy", np.float32([3]))
    for argument in ("lr=1,2.npy", "x=lr=1,2.npy"):
        assert cli("run", negate(1), argument, "--json").values == [-3]


@pytest.mark.parametrize(
    "command", ["bench", "profile", "inspect", "check", "compile", "export -o c", "convert -o c"]
)
def test_mean_and_scale_reach_the_image(cli, negate, command):
    """Halves do not fit an integer input, and that shows without running the model."""
    Image.new("L", (3, 2), 5).save("x.png")
    arguments = negate(2, 3, dtype="int32"), "x.png", "--mean", 4, "--scale", 2
    assert "do not fit in int32" in cli(*command.split(), *arguments).error


def test_help_lists_every_page_and_prints_links_as_commands(cli):
    names = sorted(path.stem for path in (Path(__file__).parents[2] / "docs").glob("*.md"))
    assert [line.split()[0] for line in cli("help").out.splitlines()[1:]] == list(pages())
    assert sorted(pages()) == names
    assert "add one (`ferrule help custom-operators`)" in cli("help", "errors").out
    assert "choose from accuracy" in cli("help", "../README").error


def test_the_page_that_an_error_names_is_shown_on_a_terminal(cli, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    text = cli(*HELP.split("`")[1].split()[1:]).out
    assert "Custom operators" in text and "```" not in text

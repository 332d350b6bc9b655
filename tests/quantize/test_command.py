from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import ferrule
from tests.quantize.nets import cnn, mlp, net, noise


@pytest.fixture
def quantize(cli):
    Path("m.onnx").write_bytes(mlp())
    np.savez("x.npz", x=noise(20, 128))
    return lambda line: cli("quantize", *line.split())


def test_it_writes_what_the_function_gives(quantize):
    report = quantize("m.onnx --data x.npz -o q.onnx --json").json
    expected = ferrule.quantize("m.onnx", "x.npz")
    assert Path("q.onnx").read_bytes() == expected.data
    assert report["sizes"] == [len(mlp()), len(expected.data)]
    assert report["error"] == report["errors"]["y"] == expected.error
    assert min(report["seconds"]) > 0
    assert [layer["weights"] for layer in report["layers"]] == [128 * 192, 192 * 96]


def test_it_lists_float_layers_and_keeps_their_names_text(quantize):
    model = onnx.load("m.onnx")
    for node in model.graph.node:
        node.name = f"<script>\x1b{node.op_type}"
    onnx.save(model, "m.onnx")
    text = quantize("m.onnx --data x.npz -o q.onnx --max-error 0.007 --html q.html").out
    for words in ("of the size", "the speed", "at most 0.7%", "Left in float", "<script>\\x1b"):
        assert words in text
    assert "16 to calibrate, and 4 held out" in text
    page = Path("q.html").read_text()
    assert page.count("<rect") == 2 and "<script>" not in page


def test_it_says_when_inputs_are_made_up(quantize):
    assert "The error is on made-up inputs" in quantize("m.onnx --weights 4 -o q.onnx").out


def test_a_model_that_refuses_made_up_inputs_is_still_quantized(quantize):
    signature = "(float[n] x) => (float[?, 100] y)"
    constants = {"shape": np.array([-1, 100]), "w": noise(100, 100)}
    Path("m.onnx").write_bytes(
        net(signature, "r = Reshape(x, shape) y = MatMul(r, w)", **constants)
    )
    report = quantize("m.onnx -o q.onnx --json").json
    assert report["error"] is None and "--shape" in report["notes"][0]
    assert quantize("m.onnx -o q.onnx --shape 300 --json").json["error"] > 0


def test_images_are_read_as_run_reads_them(quantize):
    Path("m.onnx").write_bytes(cnn())
    Path("photos/cats").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), np.uint8)
    for number, picture in enumerate(pixels):
        Image.fromarray(picture).save(f"photos/cats/{number}=.PNG")
    Path("photos/Thumbs.db").touch()
    done = quantize("m.onnx --data photos --mean 128 --scale 64 --shape 1,3,8,8 -o q.onnx")
    assert done.status == 0, done.err
    expected = ferrule.quantize(cnn(), (pixels.transpose(0, 3, 1, 2) - 128.0) / 64)
    assert Path("q.onnx").read_bytes() == expected.data


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--data x.npz --max-error 1e-6 -o q.onnx --html q.html", "the least reached"),
        ("-o m.onnx", "same file as the input"),
        ("--data x.npz -o x.npz", "same file as the input"),
        ("--data . -o q.onnx --html x.npz", "same file as the input"),
        ("-o nowhere/q.onnx", "its folder does not exist"),
        ("--shape 1,5 -o q.onnx", "128"),
        ("--data absent -o q.onnx", "No such file"),
        ("--data x.npz --mean 1 -o q.onnx", "apply to a folder of images"),
    ],
)
def test_a_refusal_writes_nothing(quantize, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in quantize(f"m.onnx {line}").error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before

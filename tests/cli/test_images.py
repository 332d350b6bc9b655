"""Pictures as people save them, in the layouts that models take."""

import numpy as np
import pytest
from PIL import Image

from ferrule import FerruleError, Quantization, TensorInfo
from ferrule.cli.images import Normalization, read_image

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = RGB[..., 0]


@pytest.fixture
def read(tmp_path):
    def call(image, shape, dtype="float32", normalization=None, quantization=None, **saving):
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(tmp_path / "image.png", **saving)
        info = TensorInfo("x", np.dtype(dtype), shape, quantization)
        array = read_image(tmp_path / "image.png", info, normalization)
        assert array.dtype == dtype
        return array

    return call


@pytest.mark.parametrize(
    ("image", "shape", "expected"),
    [
        (RGB, (1, 6, 8, 3), RGB[None]),
        (RGB, (1, 3, 6, 8), RGB.transpose(2, 0, 1)[None]),
        (RGB, ("n", 3, "h", "w"), RGB.transpose(2, 0, 1)[None]),
        (RGB, ("h", "w", 3), RGB),
        (GREY, (1, 6, 8, 3), np.dstack([GREY] * 3)[None]),
        (np.dstack([GREY] * 3), (1, 1, 6, 8), GREY[None, None]),
        (GREY, ("n", 6, 8), GREY[None]),
        (GREY, (6, 8), GREY),
        (GREY.astype(np.uint16) * 257, (1, 6, 8, 1), GREY[None, ..., None]),
        (np.dstack([RGB, np.full_like(GREY, 255)]), (6, 8, 3), RGB),
        (np.dstack([RGB, np.zeros_like(GREY)]), (6, 8, 3), np.full_like(RGB, 255)),
        (np.dstack([RGB, GREY]), (6, 8, 4), np.dstack([RGB, GREY])),
    ],
)
def test_layouts_and_modes(read, image, shape, expected):
    assert read(image, shape).tolist() == expected.tolist()


def test_a_palette_gives_its_colours(read):
    image = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8))
    image.putpalette(RGB.tobytes())
    assert read(image, (6, 8, 3)).tolist() == RGB.tolist()


def test_a_photo_taken_sideways_is_turned_upright(read):
    exif = Image.Exif()
    exif[0x0112] = 6  # orientation: turn clockwise to view
    assert read(np.rot90(RGB), ("h", "w", 3), exif=exif).tolist() == RGB.tolist()


def test_resizes_to_fit(read):
    left_half_white = np.tile(np.repeat(np.uint8([255, 0]), 50), (30, 1))
    array = read(left_half_white, (1, 1, 5, 10))
    assert array.shape == (1, 1, 5, 10)
    assert (array[..., :4] == 255).all() and (array[..., 6:] == 0).all()


def test_8_bit_inputs_take_the_pixels_unless_told_the_real_values(read):
    q = Quantization((0.25,), (3,))
    assert read(RGB, (6, 8, 3), "uint8", None, q).tolist() == RGB.tolist()
    assert read(RGB, (6, 8, 3), "int8", None, q).tolist() == (RGB - 128.0).tolist()
    stored = read(RGB, (6, 8, 3), "int8", Normalization((100,), (4,)), q)
    assert stored.tolist() == np.minimum(RGB - 97.0, 127).tolist()


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 3, 8, 3), "channels first or last"),
        ((1, 640), "not one picture"),
        ((2, 6, 8, 3), "not one picture"),
        (("n", "c", "h", "w"), "--shape"),
        (None, "--shape"),
    ],
)
def test_an_input_that_is_not_plainly_a_picture_is_refused(read, shape, message):
    with pytest.raises(FerruleError, match=message):
        read(RGB, shape)


def test_mean_and_scale(cli, negate):
    Image.fromarray(RGB).save("image.png")
    options = "--mean", "10,20,30", "--scale", "2", "--json"
    expected = -((RGB - [10, 20, 30]) / 2).transpose(2, 0, 1)[None]
    assert cli("run", negate(1, 3, 6, 8), "image.png", *options).values == expected.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["image.png", "--scale", "0"], "cannot be 0"),
        (["image.png", "--mean", "nan"], "takes numbers"),
        (["image.png", "--mean", "1,2"], "3 channels"),
        (["model.onnx"], "cannot read model.onnx as an image"),
    ],
)
def test_bad_images_and_options_are_named(cli, negate, arguments, message):
    Image.fromarray(RGB).save("image.png")
    assert message in cli("run", negate(1, 3, 6, 8), *arguments).error

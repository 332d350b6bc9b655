"""Weights stay at their stored width, and are held once."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
from tests.convert.peer import convert, session, stored_bytes
from tests.model.compiling import entries
from tests.onnx_format.helpers import assert_agree, noise, parse, run
from tests.support import compilations
from tests.weights.stored import COLUMNS, FEEDS, FORMATS, ROWS, USES, narrow, using

SLACK = 4096  # bytes, for alignment, headers and a model's small constants


def cached_bytes(folder):
    return sum(path.stat().st_size for path in entries(folder, "weights"))


def assert_held_once(model, feeds, size, folder, copied=0):
    assert size <= model.plan(feeds).weight_bytes <= size + copied + SLACK
    assert size <= cached_bytes(folder) <= size + copied + SLACK


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("format", FORMATS)
def test_stored_width(format, use, tmp_path):
    source, expected = using(format, use)
    model = ferrule.load(source.SerializeToString(), 1, cache=tmp_path)
    assert_agree(model.run(FEEDS).values(), expected)
    _, constants, _, size = FORMATS[format]
    # A table's scales and zero points are too few to be worth looking up in a product's panels.
    parameters = sum(x.nbytes for name, x in constants.items() if name != "c")
    assert_held_once(model, FEEDS, size, tmp_path, parameters if use == "tied" else 0)


def test_a_float16_model_with_tied_embeddings(tmp_path):
    text = (
        "g (int64[n] i) => (float16[n, m] y) {x = Gather(w, i) t = Transpose(w) y = MatMul(x, t)}"
    )
    w, feeds = noise(ROWS, COLUMNS, dtype=np.float16), {"i": FEEDS["i"]}
    model = ferrule.load(parse(text, w=w).SerializeToString(), 1, cache=tmp_path)
    expected = np.float32(w[feeds["i"]]) @ np.float32(w).T
    np.testing.assert_allclose(model.run(feeds)["y"], expected, rtol=2**-10, atol=1e-4)
    assert_held_once(model, feeds, w.nbytes, tmp_path)


def assert_variants_share(source, x, size, folder):
    """Pinned sizes give a program each. So do later processes, which find the weights stored."""
    with compilations() as seen:
        for rows in (1, 3, 64):
            shapes, feeds = {"x": (rows, COLUMNS)}, FEEDS | {"x": x[:rows]}
            model = ferrule.load(source.SerializeToString(), 1, cache=folder, shapes=shapes)
            assert_agree(model.run(feeds).values(), run(source, feeds))
    assert len(seen) == 3
    assert size <= cached_bytes(folder) < 1.25 * size


@pytest.mark.parametrize("format", ["float32", "float16", "int4 blocks"])
def test_variants_share_one_copy(format, tmp_path):
    source, size = using(format, "product")[0], FORMATS[format][-1]
    assert_variants_share(source, noise(64, COLUMNS), size, tmp_path)


def test_variants_of_an_integer_product_share_one_copy(tmp_path):
    text = f"g (uint8[n, {COLUMNS}] x, int64[k] i) => (int32[n, m] y) {{y = MatMulInteger(x, w)}}"
    w = narrow(COLUMNS, ROWS, dtype=np.int8) >> 1  # which every dot product holds exactly
    assert_variants_share(parse(text, w=w), noise(64, COLUMNS, dtype=np.uint8), w.nbytes, tmp_path)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("format", [name for name in FORMATS if "blocks" in name])
def test_converted_blocks_stay_integers(format, use):
    source, expected = using(format, use)
    data = convert(source, FEEDS).data
    assert_agree(session(data).run(None, FEEDS), expected)
    codes = FORMATS[format][1]["c"]
    bits, copies = max(ml_dtypes.iinfo(codes.dtype).bits, 4), len(USES[use])
    assert stored_bytes(data)["float32"] <= copies * FORMATS[format][1]["s"].nbytes
    assert len(data) < copies * codes.size * (bits + 2) / 8

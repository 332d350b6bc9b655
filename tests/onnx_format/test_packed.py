"""`DequantizePacked`, against the standard's reference code."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import ferrule
from ferrule.formats.onnx.packed import LAYOUTS
from ferrule.ops.weight_formats import stored_bytes
from tests.onnx_format.helpers import imported, noise, parse, run, single
from tests.support import relative_error


def packed(name, rows, blocks, seed=0):
    weights, fields, *_ = LAYOUTS[name]
    data = noise(rows * blocks * sum(fields), dtype=np.uint8, seed=seed)
    return data, {"format": name, "shape": [rows, blocks * weights]}


def standard(model, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)[0]


def assert_exact(data, engine="reference", **options):
    model, feeds = single("DequantizePacked", data, opset=29, **options)
    np.testing.assert_array_equal(*run(model, feeds, engine), standard(model, feeds), strict=True)


@pytest.mark.parametrize("name", LAYOUTS)
def test_any_bytes_decode_exactly(engine, name):
    data, options = packed(name, 3, 2)
    assert_exact(data, engine, **options)


@settings(max_examples=40)
@given(st.sampled_from([*LAYOUTS]), st.integers(0, 3), st.integers(0, 3), st.sampled_from([10, 11]))
def test_sizes_and_types(name, rows, blocks, dtype):
    data, options = packed(name, rows, blocks)
    assert_exact(data, output_dtype=dtype, **options)


@pytest.mark.parametrize(("name", "size"), [("gguf:mxfp4", 17), ("gguf:nvfp4", 36)])
def test_every_scale_of_one_byte(name, size):
    data, options = packed(name, 256, 1)
    data[::size] = range(256)
    assert_exact(data, **options)


@pytest.mark.parametrize("name", ["gguf:q4_0", "gguf:q4_k", "gguf:q2_k", "gguf:iq4_xs"])
def test_weights_stay_narrow(name):
    data, options = packed(name, 200, 512 // LAYOUTS[name].weights)
    model = parse(
        f"""g (float[3,512] x) => (float[3,200] y) {{
            w = DequantizePacked<format="{name}", shape={options["shape"]}>(data)
            y = Gemm<transB=1>(x, w)
        }}""",
        29,
        data=data & 0xBB,  # no half is then infinite
    )
    (product,) = (node for node in imported(model).nodes if node.op.name == "matmul")
    assert stored_bytes(product.inputs[1]) <= 200 * 512 * 3 / 4
    feeds = {"x": noise(3, 512)}
    assert relative_error(*run(model, feeds, "native"), standard(model, feeds)) < 1e-5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "gguf:iq1_s"}, "format is 'gguf:iq1_s'"),
        ({"shape": [4, 16]}, "whole blocks of 32"),
        ({"shape": [3, 32]}, "a list of 54 bytes"),
        ({"output_dtype": 6}, "output_dtype is 6"),
    ],
)
def test_refusals(change, message):
    data, options = packed("gguf:q4_0", 2, 1)
    with pytest.raises(ferrule.FerruleError, match=message):
        run(*single("DequantizePacked", data, opset=29, **options | change))

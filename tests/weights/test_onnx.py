"""ONNX's operators on weights in blocks, beside ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import ferrule
from ferrule import FerruleError
from tests.convert.peer import convert, session
from tests.onnx_format.helpers import (
    apply,
    assert_agree,
    assert_like_peer,
    noise,
    parse,
    peer,
    run,
    single,
)
from tests.support import relative_error
from tests.weights.stored import codes, narrow, packed, spread
from tests.weights.test_widths import assert_held_once


def n_bits(bits, zeros, depth, columns=21, dtype=np.float32, bias=None):
    """A model, its feeds, and the answer in float32."""
    blocks = -(-depth // 32)
    stored, scales = codes(columns, blocks * 32, bits=bits), noise(columns, blocks, dtype=dtype) / 8
    points = codes(columns, blocks, bits=bits, seed=1)
    zero, given = {
        "absent": (np.full_like(points, 2 ** (bits - 1)), None),
        "packed": (points, packed(points, bits)),
        "float": (points + 0.25, (points + 0.25).astype(dtype)),
    }[zeros]
    w = (stored - spread(zero, stored, 1, 32)) * spread(scales, stored, 1, 32)
    x, b = noise(2, 3, depth, dtype=dtype), packed(stored, bits).reshape(columns, blocks, -1)
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": 32}
    model, feeds = single("com.microsoft:MatMulNBits", x, b, scales, given, None, bias, **sizes)
    return model, feeds, np.float32(x) @ w[:, :depth].T + (0 if bias is None else bias)


@pytest.mark.parametrize("depth", [64, 70])
@pytest.mark.parametrize("zeros", ["absent", "packed", "float"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_n_bits(engine, bits, zeros, depth):
    model, feeds, expected = n_bits(bits, zeros, depth, bias=noise(21))
    assert_agree(actual := run(model, feeds, engine), [expected])
    if zeros != "float" or bits == 4:  # ONNX Runtime has no others
        assert_agree(actual, peer(model, feeds))


@pytest.mark.parametrize("zeros", ["packed", "float"])
def test_matmul_n_bits_in_float16(engine, zeros):
    model, feeds, expected = n_bits(4, zeros, 70, dtype=np.float16)
    (actual,) = run(model, feeds, engine)
    assert actual.dtype == np.float16
    np.testing.assert_allclose(actual, expected, rtol=2**-10, atol=1e-5)
    assert relative_error(actual, peer(model, feeds)[0]) < 2**-10


def test_matmul_n_bits_with_no_weights_gives_the_bias(engine):
    inputs = noise(3, 32), np.zeros(0, np.uint8), np.zeros(0, np.float32), None, None, noise(5)
    y = apply(engine, "com.microsoft:MatMulNBits", *inputs, K=32, N=5, block_size=32)
    assert_array_equal(y, [noise(5)] * 3)


@pytest.mark.parametrize("short", ["weights", "scales", "zero points"])
def test_matmul_n_bits_with_too_little_data(short):
    parts = {
        "weights": codes(4, 4, 16, bits=8),
        "scales": noise(4, 4),
        "zero points": codes(4, 2, bits=8),
    }
    parts[short] = parts[short][:, :1]
    sizes = {"K": 128, "N": 4, "block_size": 32}
    with pytest.raises(FerruleError, match="node 'n'"):
        apply("native", "com.microsoft:MatMulNBits", noise(1, 128), *parts.values(), **sizes)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_n_bits_keeps_its_width(bits, tmp_path):
    source, feeds, expected = n_bits(bits, "packed", 256, 512)
    model = ferrule.load(source.SerializeToString(), 1, cache=tmp_path)
    assert_agree(model.run(feeds).values(), [expected])
    assert_held_once(model, feeds, 512 * (256 * bits // 8 + 8 * 5), tmp_path)


@pytest.mark.parametrize("zeros", ["absent", "packed", "float"])
def test_matmul_n_bits_converts(zeros):
    model, feeds, expected = n_bits(4, zeros, 70)
    assert_agree(session(convert(model, feeds).data).run(None, feeds), [expected])


def gathering(table, indices, scales, zeros, **attributes):
    operator = "com.microsoft:GatherBlockQuantized"
    model, _ = single(operator, indices, table, scales, zeros, block_size=16, **attributes)
    model.graph.node[0].input[:2] = ["x1", "x0"]  # only the indices are fed
    return model, {"x0": indices}


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("axis", "blocked"), [(0, 2), (0, 0), (1, 0), (-1, -1)])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_gather_of_4_bit_types(engine, dtype, axis, blocked, has_zeros):
    table, shape = narrow(35, 3, 19, dtype=dtype), [35, 3, 19]
    shape[blocked] = -(-shape[blocked] // 16)
    zeros = narrow(*shape, dtype=dtype, seed=1) if has_zeros else None
    indices, axes = np.array([[0, -1], [2, -3]]), {"gather_axis": axis, "quantize_axis": blocked}
    assert_like_peer(*gathering(table, indices, noise(*shape), zeros, **axes), engine)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_of_packed_bytes(engine, bits, has_zeros):
    table, indices = packed(codes(9, 48, bits=bits), bits), np.int32([8, 0, -2])
    zeros = packed(codes(9, 3, bits=bits), bits) if has_zeros else None
    assert_like_peer(*gathering(table, indices, noise(9, 3), zeros, bits=bits), engine)


def test_gather_with_float16_scales(engine):
    table, scales = narrow(9, 32, dtype=ml_dtypes.int4), noise(9, 2, dtype=np.float16)
    assert_like_peer(*gathering(table, np.array([8, 0]), scales, None), engine, 2**-10)


def test_gather_out_of_range_gives_zeros(engine):
    table = narrow(9, 32, dtype=ml_dtypes.int4)
    model, feeds = gathering(table, np.array([9, 1, -10, 2**40]), noise(9, 2), None)
    assert run(model, feeds, engine)[0].any(1).tolist() == [False, True, False, False]
    assert_like_peer(model, feeds, engine)


def test_a_gathered_table_keeps_its_width(tmp_path):
    table = packed(codes(512, 256, bits=4), 4)
    source, feeds = gathering(table, np.array([511, 3]), scales := noise(512, 16), None)
    model = ferrule.load(source.SerializeToString(), 1, cache=tmp_path)
    assert_agree(model.run(feeds).values(), peer(source, feeds))
    assert_held_once(model, feeds, table.nbytes + scales.nbytes, tmp_path)


def test_a_table_that_matmul_n_bits_also_reads_is_held_once(tmp_path):
    text = """g (int64[n] i) => (float[n, 1088] y) {
        table = Reshape(w, shape)
        x = com.microsoft.GatherBlockQuantized<block_size=32>(table, i, s)
        y = com.microsoft.MatMulNBits<K=256, N=1088, block_size=32>(x, w, s)
    }"""
    w, scales, feeds = codes(1088, 8, 16, bits=8), noise(1088, 8), {"i": np.array([1087, 3])}
    source = parse(text, w=w, s=scales, shape=[1088, 128])
    model = ferrule.load(source.SerializeToString(), 1, cache=tmp_path)
    assert_agree(model.run(feeds).values(), peer(source, feeds))
    assert_held_once(model, feeds, w.nbytes + scales.nbytes, tmp_path, copied=scales.nbytes)


def bnb4(x, stored, largest, columns, depth, **attributes):
    sizes = {"K": depth, "N": columns, "block_size": 16}
    return single("com.microsoft:MatMulBnb4", x, stored, largest, **sizes, **attributes)


@pytest.mark.parametrize("kind", [0, 1])
def test_bnb4_levels(engine, kind):
    every = np.arange(0, 16, 2, np.uint8) * 17 + 1  # the high half of a byte comes first
    model, feeds = bnb4(np.eye(16, dtype="f4"), every, np.ones(1, "f4"), 1, 16, quant_type=kind)
    assert_like_peer(model, feeds, engine, 1e-7)


@pytest.mark.parametrize(("columns", "depth"), [(20, 32), (20, 24), (7, 9)])
def test_bnb4_blocks_run_on_from_row_to_row(engine, columns, depth):
    count, x = columns * depth, noise(3, columns)
    weights = codes(-(-count // 2), bits=8), abs(noise(-(-count // 16))), columns, depth
    model, feeds = bnb4(np.eye(depth, dtype="f4"), *weights, quant_type=1)
    assert_like_peer(model, feeds, engine)
    # ONNX Runtime's CPU kernel transposes the weights even with transB=0, and reads past them.
    plain = run(*bnb4(x, *weights, quant_type=1, transB=0), engine)
    assert_agree(plain, [x @ peer(model, feeds)[0].T])


def test_bnb4_keeps_its_width(tmp_path):
    stored, largest = codes(512 * 128, bits=8), abs(noise(512 * 16))
    source, feeds = bnb4(noise(3, 256), stored, largest, 512, 256, quant_type=0)
    model = ferrule.load(source.SerializeToString(), 1, cache=tmp_path)
    assert_agree(model.run(feeds).values(), peer(source, feeds))
    assert_held_once(model, feeds, stored.nbytes + largest.nbytes, tmp_path)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("dtype", "fed"), [(ml_dtypes.int4, 0), (ml_dtypes.uint4, 0), (np.int8, 0), (np.uint8, 1)]
)
def test_dequantize_with_a_short_last_block(engine, dtype, fed, axis):
    shape = [3, 21] if axis == 0 else [37, 2]
    inputs = narrow(37, 21, dtype=dtype), noise(*shape), narrow(*shape, dtype=dtype)
    assert_like_peer(
        *single("DequantizeLinear", *inputs, fed=fed, axis=axis, block_size=16), engine
    )


@pytest.mark.parametrize("pair", ["f4 i4", "u4 f4", "f8 u8", "i8 f8", "f2 u2", "i2 f2"])
def test_bitcast_at_run_time(engine, pair):
    source, result = map(np.dtype, pair.split())
    numbers = np.array([1.5, -0.0, np.inf, np.nan, 6e-8], f"f{source.itemsize}").view(source)
    y = apply(engine, "BitCast", numbers, opset=26, to=helper.np_dtype_to_tensor_dtype(result))
    assert (y.dtype, y.tobytes()) == (result, numbers.tobytes())

"""Operators whose edge cases the conformance suite does not reach."""

import math

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal

from ferrule import formats, ops
from ferrule.errors import FerruleError
from ferrule.graph import Graph as Traced
from ferrule.graph import placeholder
from tests.tensorflow_format.graphs import Graph, Type, f32, i32, run_op, type_of

INF, NAN = math.inf, math.nan
LRN = {"depth_radius": 1, "bias": 1.0, "alpha": 1.0}
MATRIX, TENS = f32([[1, 2], [3, 4]]), f32([[10, 20], [30, 40]])
IMAGE = np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1)
ONES = [1, 1, 1, 1]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


# fmt: off
EXAMPLES = {
    "infinite logits": ("Softmax", [f32([[0, -INF, 0], [-INF] * 3])], {}, [[.5, 0, .5], [NAN] * 3]),
    "log-softmax far apart": ("LogSoftmax", [f32([[0, -200, -1000]])], {}, [[0, -200, -1000]]),
    "log-softmax far down": ("LogSoftmax", [f32([[-1e7] * 3])], {}, [[-1.098612] * 3]),
    "LRN's window": ("LRN", [f32([[[[1, 2, 3, 4]]]])], LRN | {"beta": 1.0},
                     [[[[1 / 6, 2 / 15, 3 / 30, 4 / 26]]]]),
    "LRN after a large value": ("LRN", [f32([[[[1e4, 1, 1, 1, 1, 1]]]])], LRN,
                                [[[[1, 1e-4, .5, .5, .5, .57735]]]]),
    "rsqrt of a subnormal": ("Rsqrt", [f32([1e-40])], {}, [1e20]),
    "shrinking ignores end": (
        "StridedSlice", [f32([10, 20, 30, 40]), i32([-1]), i32([0]), i32([1])],
        {"shrink_axis_mask": 1}, 40),
    "mask bits count entries": (
        "StridedSlice", [IMAGE.reshape(2, 2, 4), i32([0, 0, 2]), i32([0, 1, 0]), i32([1, 1, 1])],
        {"ellipsis_mask": 1, "begin_mask": 2, "end_mask": 4}, [[[2, 3]], [[10, 11]]]),
    "SAME pads for the dilated width": (
        "Conv2D", [f32([1, 2, 3, 4, 5]).reshape(1, 1, 5, 1), f32([1, 10, 100]).reshape(1, 3, 1, 1)],
        {"strides": ONES, "dilations": [1, 1, 2, 1], "padding": "SAME"},
        [[[[310], [420], [531], [42], [53]]]]),
    "explicit pads, channels first": (
        "Conv2D", [MATRIX[None, None], f32([1, 10]).reshape(1, 2, 1, 1)],
        {"strides": ONES, "padding": "EXPLICIT", "explicit_paddings": [0, 0, 0, 0, 0, 0, 1, 0],
         "data_format": "NCHW"}, [[[[10, 21], [30, 43]]]]),
    "pooling by inputs": ("MaxPoolV2", [IMAGE, i32([1, 2, 2, 1]), i32([1, 2, 2, 1])],
                          {"padding": "VALID"}, [[[[5], [7]], [[13], [15]]]]),
    "batch norm without scale": (
        "BatchNormWithGlobalNormalization", [IMAGE[:, :1, 3:], *f32([[1], [3], [5], [9]])],
        {"variance_epsilon": 1.0, "scale_after_normalization": False}, [[[[6]]]]),
    "floor division": ("FloorDiv", [i32([7, -7, 7, -7]), i32([2, 2, -2, -2])], {}, [3, -4, -4, 3]),
    "an empty reshape": ("Reshape", [np.zeros((0, 6), np.float32), i32([0, -1, 3])], {},
                         np.zeros((0, 2, 3))),
    "xlogy": ("Xlogy", [f32([0, 2]), f32([0, math.e])], {}, [0, 2]),
    "scatter by max": ("TensorScatterMax", [f32([1, 5]), i32([[0], [1], [0]]), f32([3, 2, 2])], {},
                       [3, 5]),
    "sparse to dense": ("SparseToDense", [i32([2, 0]), i32([3]), f32(5), f32(1)],
                        {"T": Type("float")}, [5, 1, 5]),
    "list difference": ("ListDiff", [i32([4, 1, 3, 1]), i32([3])], {}, [4, 1, 1]),
    "lower bound": ("LowerBound", [f32([[1, 2, 2]]), f32([[2, 9]])], {}, [[1, 3]]),
    "upper bound": ("UpperBound", [f32([[1, 2, 2]]), f32([[2, 0]])], {}, [[3, 0]]),
    "einsum": ("Einsum", [MATRIX, TENS], {"equation": "ab,cb->ca"}, TENS @ MATRIX.T),
    "a wider diagonal": ("MatrixDiagV3", [f32([1, 2]), i32(0), i32(-1), i32(3), f32(9)], {},
                         [[1, 9, 9], [9, 2, 9]]),
    "a third of a turn": ("AdjustHue", [f32([[[1, 0, 0]]]), f32(1 / 3)], {}, [[[0, 1, 0]]]),
    "bytes from the minimum": ("Dequantize", [np.int8([-128, 127]), f32(-1.25), f32(253.75)], {},
                               [-1.25, 253.75]),
    "bytes on whole steps": ("Dequantize", [np.uint8([0, 255]), f32(-1.25), f32(253.75)],
                             {"mode": "MIN_FIRST"}, [-1, 254]),
    "scaled bytes": ("Dequantize", [np.int8([-2, 3]), f32(-256), f32(127)], {"mode": "SCALED"},
                     [-4, 6]),
}
# fmt: on


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(engine, name):
    op, inputs, attributes, expected = EXAMPLES[name]
    actual = run_op(engine, op, *inputs, **attributes)
    assert actual.shape == np.shape(expected)
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-6 * (op == "AdjustHue"))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_rsqrt_folded_and_run(engine, dtype):
    x, expected = np.tile(np.array([0, -0.0, -1, INF, 4], dtype), 7), [INF, -INF, NAN, 0, 0.5] * 7
    g = Graph()
    assert_array_equal(g.run(engine, [g.Rsqrt(x)])[0], expected)
    assert_array_equal(run_op(engine, "Rsqrt", x), expected)


def test_select_picks_rows_and_v2_broadcasts(engine):
    inputs = np.array([True, False]), MATRIX, TENS
    assert run_op(engine, "Select", *inputs, T=Type("float")).tolist() == [[1, 2], [30, 40]]
    assert run_op(engine, "SelectV2", *inputs, T=Type("float")).tolist() == [[1, 20], [3, 40]]


def test_booleans_are_zero_or_one(engine):
    g = Graph()
    y = g.LogicalNot(g.Cast(g.input("x"), DstT=Type("bool")))
    (result,) = g.run(engine, [y], x=f32([0, -0.0, 0.5, 256, NAN]))
    assert result.view(np.uint8).tolist() == [1, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("FloorDiv", [i32([1]), i32([0])], "division by zero"),
        ("Gather", [i32([1, 2]), i32([2])], "out of range"),
        ("InvertPermutation", [i32([1, 1])], "not a permutation"),
        ("MatrixInverse", [f32([[1, 2], [2, 4]])], "not invertible"),
        ("CheckNumerics", [f32([1, INF])], "NaN or infinite"),
    ],
)
def test_bad_values_name_the_node(engine, op, inputs, message):
    with pytest.raises(FerruleError, match=f"{op}_.*{message}"):
        run_op(engine, op, *inputs, Tparams=Type("int32"))


@given(st.data())
@settings(max_examples=60)
def test_strided_slice_is_numpy_indexing(data):
    shape = data.draw(arrays.array_shapes(max_dims=3, max_side=4))
    index = np.index_exp[data.draw(arrays.basic_indices(shape, allow_newaxis=True))]
    rows = [
        (i.start or 0, i.stop or 0, i.step or 1) if isinstance(i, slice) else (0, 0, 1)
        for i in index
    ]
    rows = [(i, 0, 1) if isinstance(i, int) else row for i, row in zip(index, rows, strict=True)]
    tests = {
        "begin": lambda i: isinstance(i, slice) and i.start is None,
        "end": lambda i: isinstance(i, slice) and i.stop is None,
        "ellipsis": lambda i: i is ...,
        "new_axis": lambda i: i is None,
        "shrink_axis": lambda i: isinstance(i, int),
    }
    masks = {f"{k}_mask": sum(f(i) << n for n, i in enumerate(index)) for k, f in tests.items()}
    x = normal(*shape)
    actual = run_op("reference", "StridedSlice", x, *i32(rows).reshape(-1, 3).T, **masks)
    assert_array_equal(actual, x[index], strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_bitcast_keeps_every_bit(engine, dtype):
    info, words = np.finfo(dtype), np.dtype(f"i{np.dtype(dtype).itemsize}")
    powers = np.ldexp(dtype(1), np.arange(info.minexp - info.nmant, info.maxexp))
    random = np.frombuffer(np.random.default_rng(0).bytes(8000), dtype)
    x = np.concatenate([powers, np.nextafter(powers, 0), [info.max, INF], random], dtype=dtype)
    x = np.concatenate([x, -x, [NAN]], dtype=dtype)
    bits = run_op(engine, "Bitcast", x, type=type_of(words.type(0)))
    assert_array_equal(bits, x.view(words))
    assert run_op(engine, "Bitcast", bits, type=type_of(x)).tobytes() == x.tobytes()


@pytest.mark.parametrize("lengths", [(4, 6), (7, 3), (2, 5, 4)])
def test_transforms_of_several_axes(engine, lengths):
    g, x, axes = Graph(), normal(3, 5, 4), range(-len(lengths), 0)
    forward, back, again, undo = (
        getattr(g, f"{name}{len(lengths)}D") for name in ("RFFT", "IRFFT", "FFT", "IFFT")
    )
    z = forward(g.input("x"), i32(lengths))
    outputs = [g.Imag(z), g.Real(again(z)), back(undo(again(z)), i32(lengths))]
    spectrum = np.fft.rfftn(x, lengths, axes)
    twice, restored = np.fft.fftn(spectrum, axes=axes), np.fft.irfftn(spectrum, lengths, axes)
    for actual, expected in zip(
        g.run(engine, outputs, x=x), (spectrum.imag, twice.real, restored), strict=True
    ):
        assert_allclose(actual, expected, atol=1e-5 * abs(expected).max())


def test_printing_is_skipped(engine):
    def noisy(f, x):
        text = f.StringFormat(x, template="x is {}", T=[Type("float")])
        return [f.Neg(x), "^" + f.PrintV2(text, output_stream="stderr", end="\n")]

    g = Graph()
    y = g.StatefulPartitionedCall(g.input("x"), f=g.function("f", "x", noisy), Tout=[Type("float")])
    g.PrintV2(np.array(b"not an output"))
    assert g.load(engine).run({"x": f32(2)}) == {y: -2}


@pytest.mark.parametrize(
    ("op", "function", "points"),
    [
        ("Erfc", mpmath.erfc, [-3, 0, 1.9, 2.1, 5, 9]),
        ("Lgamma", lambda x: mpmath.loggamma(x).real, [-2.5, 1e-9, 0.5, 1, 2, 9.9, 10.1, 1e30]),
        ("Digamma", mpmath.digamma, [-2.25, 1e-9, 0.5, 3, 1e30]),
    ],
)
@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 2e-5), (np.float64, 1e-12)])
def test_special_functions(engine, op, function, points, dtype, bound):
    x = np.array(points, dtype)
    assert_allclose(run_op(engine, op, x), [float(function(float(v))) for v in x], rtol=bound)


@given(arrays.arrays(np.int32, st.integers(0, 12), elements=st.integers(-3, 3)))
@settings(max_examples=30)
def test_unique_keeps_first_appearances(x):
    values, ids, counts = run_op("reference", "UniqueWithCounts", x, count=3)
    assert values.tolist() == list(dict.fromkeys(x.tolist()))
    assert_array_equal(values[ids], x)
    assert counts.tolist() == [(x == value).sum() for value in values]


def test_solving_pivots(engine):
    a, b = normal(3, 5, 5), normal(3, 5, 2, seed=1)
    a[:, 0, 0] = 0
    assert_allclose(run_op(engine, "MatrixSolve", a, b), np.linalg.solve(a, b), rtol=1e-3)
    assert_allclose(run_op(engine, "MatrixDeterminant", a), np.linalg.det(a), rtol=1e-4)


@pytest.mark.parametrize("length", [6, 7, 12])
def test_fourier_transforms(engine, length):
    g, x, size = Graph(), normal(2, 9), i32([length])
    spectrum = g.RFFT(g.input("x"), size)
    squared = g.Mul(spectrum, g.Conj(g.Exp(spectrum)))
    there_and_back = g.IFFT(g.Div(g.FFT(spectrum), g.Complex(f32(1), f32(2))))
    outputs = [g.Imag(g.Transpose(spectrum, i32([1, 0]))), g.IRFFT(squared, size)]
    results = g.run(engine, [*outputs, g.Real(there_and_back)], x=x)
    z = np.fft.rfft(x, length)
    expected = [z.T.imag, np.fft.irfft(z * np.exp(z).conj(), length), (z / (1 + 2j)).real]
    for actual, wanted in zip(results, expected, strict=True):
        assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)


def blocked_convolution(op, weights, rates, pads, crops, folds):
    """A Snapshot of the block shape is seen through. A sum is not, which keeps the three nodes."""
    g, is_line = Graph(), len(rates) == 1
    blocks = g.Snapshot(i32(rates)) if folds else g.Add(i32(rates), i32(0))
    y = g.SpaceToBatchND(g.input("x"), blocks, i32(pads))
    y = g.ExpandDims(y, i32(-3)) if is_line else y
    y = getattr(g, op)(y, weights, strides=ONES, padding="VALID")
    g.BatchToSpaceND(
        g.Squeeze(y, squeeze_dims=[-3]) if is_line else y, blocks, i32(crops), name="y"
    )
    return g


@given(st.data(), st.sampled_from(["Conv2D", "DepthwiseConv2dNative"]), st.integers(1, 2))
@settings(max_examples=30)
def test_dilation_is_folded(data, op, rank):
    def numbers(low, high):
        return [data.draw(st.integers(low, high)) for _ in range(rank)]

    rates, before, after, early, late = numbers(2, 3), *(numbers(0, 2) for _ in range(4))
    x = normal(2, *(6 * r - a - b for r, a, b in zip(rates, before, after, strict=True)), 3)
    weights = normal(2 * rank - 1, 2, 3, 2)
    pads, crops = np.transpose([before, after]), np.transpose([early, late])
    folded, plain = (blocked_convolution(op, weights, rates, pads, crops, f) for f in (True, False))
    assert_allclose(*(g.run("reference", ["y"], x=x)[0] for g in (folded, plain)), atol=1e-5)

    source = formats.read(formats.fetch(folded.data), formats.Selection())
    nodes = Traced((), source.build({"x": placeholder(x.dtype, x.shape, "x")})).nodes
    (conv,) = [node.op for node in nodes if isinstance(node.op, ops.products.Conv)]
    assert conv.window.dilations[-rank:] == tuple(rates)

"""Float, integer and boolean operators without weights."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ferrule import FerruleError
from tests.tflite_format.models import LiteRT, Net, Op, T, check, fed, options, run, serialize

RNG = np.random.default_rng(0)
INF, NAN = np.inf, np.nan


def floats(*shape, low=-4, high=4):
    return fed(RNG.uniform(low, high, shape).astype(np.float32))


def ints(*shape, low=-9, high=9, dtype=np.int32):
    return fed(RNG.integers(low, high, shape).astype(dtype))


def bools(*shape):
    return fed(RNG.random(shape) < 0.5)


def op(kind, *inputs, out=None, count=1, table=None, **fields):
    """The outputs have the type of the first fed input, unless `out` is given."""
    dtype = out or next(x for x in inputs if isinstance(x, T)).dtype
    outputs = [T(dtype) for _ in range(count)]
    return Op(kind, inputs, outputs, table and options(table, **fields))


UNARY = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1"
UNARY += " ROUND SIGN SIN SQUARE TANH LOG_SOFTMAX ZEROS_LIKE"
BINARY = "ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM SQUARED_DIFFERENCE"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
REDUCTIONS = "SUM MEAN REDUCE_PROD REDUCE_MAX REDUCE_MIN"
DIVISORS = fed([3, -3, 1, -1, 7, -4, 2])
TIES = fed([-2.5, -1.5, -0.5, 0.0, 0.5, 1.5, 2.5, 6.5])

GROUPS = {
    "unary": [op(kind, x) for x in (floats(3, 11), TIES) for kind in UNARY.split()],
    "positive": [op(kind, floats(19, low=0.01)) for kind in ("LOG", "SQRT", "RSQRT")],
    "unary_int": [op(kind, ints(19)) for kind in ("ABS", "NEG", "SIGN")],
    "activations": [
        op("GELU", floats(19), table="Gelu"),
        op("GELU", floats(19), table="Gelu", approximate=True),
        op("LEAKY_RELU", floats(19), table="LeakyRelu", alpha=1.5),
        op("PRELU", floats(2, 3, 5), floats(1, 5)),
        op("SOFTMAX", floats(3, 7, low=-1, high=1), table="Softmax", beta=0.7),
        op("SOFTMAX", floats(3, 7, low=-1000, high=1000), table="Softmax", beta=1),
        op("L2_NORMALIZATION", fed([[3.0, 4.0], [0.0, 0.0]]), table="L2Norm"),
        op("FAKE_QUANT", floats(99), table="FakeQuant", min=-1.3, max=3.1, numBits=6),
    ],
    "binary": [op(kind, floats(2, 1, 7), floats(3, 1)) for kind in BINARY.split()]
    + [
        op("ATAN2", floats(9), floats(9)),
        op("POW", floats(9, low=0.1), floats(9)),
        op("ADD", floats(9), floats(9), table="Add", fusedActivationFunction=3),
        op("ADD_N", floats(9), floats(9), floats(9)),
    ],
    "binary_int": [op(kind, ints(5, 7), DIVISORS) for kind in BINARY.split()]
    + [
        op("POW", ints(9), ints(9, low=0, high=5)),
        op("BITWISE_XOR", ints(9), ints(9)),
        op("RIGHT_SHIFT", ints(9, low=-999, high=999), ints(9, low=0)),
        op("MUL", ints(9, dtype=np.int64), ints(9, dtype=np.int64), table="Mul"),
    ],
    "comparisons": [op(kind, ints(5, 7), DIVISORS, out=bool) for kind in COMPARISONS.split()]
    + [op(kind, fed([NAN, 1, 2]), fed([1.0, 1, NAN]), out=bool) for kind in COMPARISONS.split()],
    "logic": [
        op("LOGICAL_AND", bools(3, 5), bools(5)),
        op("LOGICAL_OR", bools(3, 5), bools(5)),
        op("LOGICAL_NOT", bools(19)),
        op("REDUCE_ANY", bools(9, 2), [1], table="Reducer"),
        op("REDUCE_ALL", bools(9, 2), [1], table="Reducer"),
        op("SELECT", bools(3, 4), floats(3, 4), floats(3, 4), out=np.float32),
        op("SELECT_V2", bools(3, 1), ints(4), ints(2, 1, 1), out=np.int32),
    ],
    "casts": [
        op("CAST", x, out=dtype)
        for x in (floats(9, low=0), ints(9, low=0), bools(9))
        for dtype in (np.float32, np.int64, np.uint8, bool)
    ],
    "reductions": [
        op(kind, x, axes, table="Reducer", keepDims=keep)
        for kind in REDUCTIONS.split()
        for x, axes, keep in [(floats(2, 3, 4), [0, -1, 2], True), (ints(2, 3, 4), [1], False)]
    ],
    "ranking": [
        op("ARG_MAX", ints(5, 30), [-1], table="ArgMax", outputType=2),
        op("ARG_MIN", floats(5, 3), 0, out=np.int64, table="ArgMin", outputType=4),
        Op("TOPK_V2", [ints(3, 30), 7], [T(np.int32), T(np.int32)]),
        Op("TOPK_V2", [fed([-INF, 1, -INF, 3]), 4], [T(), T(np.int32)]),
        op("CUMSUM", floats(3, 5), 1, table="Cumsum"),
        op("CUMSUM", ints(3, 5), 0, table="Cumsum", exclusive=True, reverse=True),
    ],
    "shapes": [
        op("RESHAPE", floats(2, 6), [3, -1]),
        op("RESHAPE", floats(2, 6), table="Reshape", newShape=[4, 3]),
        op("RESHAPE", floats(1, 1), table="Reshape", newShape=[0]),
        op("SQUEEZE", floats(1, 3, 1), table="Squeeze"),
        op("SQUEEZE", floats(1, 3, 1), table="Squeeze", squeezeDims=[-1]),
        op("EXPAND_DIMS", floats(2, 3), -1),
        op("TRANSPOSE", floats(2, 3, 4), [2, 0, 1]),
        op("BROADCAST_TO", floats(3, 1), [2, 3, 4]),
        op("BROADCAST_ARGS", fed([3, 1]), [2, 1, 4]),
        op("TILE", floats(2, 3), [2, 3]),
        op("FILL", [2, 3], floats()),
        op("SHAPE", floats(2, 3), out=np.int32, table="Shape", outType=2),
        op("RANK", floats(2, 3), out=np.int32),
        op("RANGE", fed(10), 1, -4),
        op("RANGE", fed(0.5), 3.0, 0.75),
    ],
    "joining": [
        op("CONCATENATION", floats(2, 3), floats(2, 1), table="Concatenation", axis=-1),
        op("PACK", floats(2, 3), floats(2, 3), table="Pack", valuesCount=2, axis=-1),
        op("UNPACK", floats(2, 3), count=3, table="Unpack", num=3, axis=1),
        op("SPLIT", -1, floats(2, 6), count=3, table="Split", numSplits=3),
        op("SPLIT_V", floats(7, 2), [1, -1, 2], 0, count=3, table="SplitV", numSplits=3),
        op("PAD", floats(2, 3), [[1, 0], [2, 3]]),
        op("PADV2", floats(2, 3), [[1, 0], [2, 3]], floats(1)),
        op("MIRROR_PAD", floats(3, 4), [[2, 0], [1, 3]], table="MirrorPad", mode=0),
        op("MIRROR_PAD", floats(3, 4), [[3, 0], [1, 4]], table="MirrorPad", mode=1),
    ],
    "blocks": [
        op("SPACE_TO_DEPTH", floats(2, 4, 6, 3), table="SpaceToDepth", blockSize=2),
        op("DEPTH_TO_SPACE", floats(2, 2, 3, 12), table="DepthToSpace", blockSize=2),
        op("SPACE_TO_BATCH_ND", floats(2, 3, 4, 2), [2, 3], [[1, 0], [1, 1]]),
        op("SPACE_TO_BATCH_ND", floats(2, 5, 2), [3], [[1, 0]]),
        op("BATCH_TO_SPACE_ND", floats(12, 2, 3, 2), [2, 3], [[1, 0], [1, 2]]),
    ],
    "picking": [
        op("SLICE", floats(3, 5), [1, 2], [-1, 2]),
        op("SLICE", floats(3, 5), fed([1, 2]), [2, 2]),
        op("REVERSE_V2", floats(2, 3, 4), [1, 2]),
        op("REVERSE_SEQUENCE", floats(4, 3), fed([0, 4, 2]), table="ReverseSequence", batchDim=1),
        op("GATHER", floats(3, 5, 2), ints(2, 4, low=0, high=5), table="Gather", axis=1),
        op("GATHER", floats(2, 3, 5, 2), fed([[4], [1]]), table="Gather", axis=2, batchDims=1),
        op("GATHER_ND", floats(3, 3, 2), ints(4, 2, low=0, high=3)),
    ],
    "placing": [
        op("ONE_HOT", fed([[0, -1], [2, 7]]), 3, 5.0, 1.0, out=np.float32, table="OneHot", axis=1),
        op("ONE_HOT", fed([0, 2]), 3, 1, 0, table="OneHot", axis=-1),
        op("DYNAMIC_UPDATE_SLICE", floats(2, 5, 4), floats(2, 2, 3), fed([0, 2, 3])),
        op("SCATTER_ND", fed([[1, 2], [0, 0], [1, 2]]), floats(3, 2), [2, 3, 2], out=np.float32),
        op("MATRIX_DIAG", floats(2, 3)),
        op("MATRIX_SET_DIAG", floats(2, 3, 4), floats(2, 3)),
        op("MATRIX_SET_DIAG", floats(4, 3), floats(3)),
    ]
    + [
        op(f"UNSORTED_SEGMENT_{kind}", floats(4, 2), fed([2, 0, -1, 2]), [3])
        for kind in ("SUM", "PROD", "MAX", "MIN")
    ],
    "data_dependent_sizes": [
        op("WHERE", bools(3, 5), out=np.int64),
        op("WHERE", ints(19, low=-1, high=2), out=np.int64),
        Op("UNIQUE", [ints(30)], [T(np.int32), T(np.int32)], options("Unique", idxOutType=2)),
        op("SEGMENT_SUM", floats(5, 2), fed([0, 0, 1, 2, 2])),
    ],
    "spreading": [
        op("SPARSE_TO_DENSE", fed([[0, 1], [2, 0]]), [3, 2], floats(2), 7.0, out=np.float32),
        op("SPARSE_TO_DENSE", fed([1, 3]), [5], 2, fed(-1)),
        Op("DILATE", [floats(2, 3), [2, 3], 7.0], T(), options("Dilate")),
        op("BUCKETIZE", TIES, out=np.int32, table="Bucketize", boundaries=[-1.5, 0, 2]),
    ],
    "bits": [
        op("BITCAST", floats(9), out=np.int32),
        op("BITCAST", ints(9), out=np.uint8),
        op("BITCAST", ints(9, 2, dtype=np.int16), out=np.uint32),
    ],
    "resizing": [
        op(kind, floats(1, 5, 7, 3), size, table=table, **mode)
        for kind, table in [
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        ]
        for size in ([11, 3], [1, 14])
        for mode in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
    ],
}


@pytest.mark.parametrize("group", GROUPS)
def test_matches_litert(group, engine):
    check(engine, *GROUPS[group])


def strided_slice(x, begin, end, strides=None, **masks):
    bounds = [np.int32(part) for part in (begin, end, strides or [1] * len(begin))]
    return op("STRIDED_SLICE", fed(x), *bounds, table="StridedSlice", **masks)


BOUND = st.none() | st.integers(-6, 6)
ENTRY = st.integers(-3, 2) | st.builds(slice, BOUND, BOUND, st.sampled_from([1, 2, -1, -3]))


@settings(max_examples=300)
@given(st.lists(ENTRY, max_size=3), st.sampled_from([[], [...], [None], [None, ...]]), st.randoms())
def test_strided_slice_is_pythons_indexing(entries, extras, random):
    index = [*entries, *extras]
    random.shuffle(index)

    def mask(test):
        return sum(1 << i for i, entry in enumerate(index) if test(entry))

    x = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
    operator = strided_slice(
        x,
        [entry if isinstance(entry, int) else getattr(entry, "start", 0) or 0 for entry in index],
        [getattr(entry, "stop", 0) or 0 for entry in index],
        [getattr(entry, "step", 1) for entry in index],
        beginMask=mask(lambda entry: getattr(entry, "start", 0) is None),
        endMask=mask(lambda entry: getattr(entry, "stop", 0) is None),
        ellipsisMask=mask(lambda entry: entry is ...),
        newAxisMask=mask(lambda entry: entry is None),
        shrinkAxisMask=mask(lambda entry: isinstance(entry, int)),
    )
    np.testing.assert_array_equal(run("reference", operator), x[tuple(index)], strict=True)


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (op("GATHER", floats(3), fed([3]), table="Gather"), "out of range"),
        (op("GATHER", floats(3), fed([-1]), table="Gather"), "out of range"),
        (op("SLICE", floats(3), fed([2]), [2]), "out of range|do not fit"),
        (op("DIV", ints(2), fed([1, 0])), "division by zero"),
        (op("FLOOR_MOD", ints(2), fed([1, 0])), "division by zero"),
    ],
)
def test_bad_values_are_errors_that_name_the_node(operator, message, engine):
    with pytest.raises(FerruleError, match=rf"node 't\d'.*({message})"):
        run(engine, operator)


def test_bfloat16_casts_round(engine):
    x, narrow = np.float32([1.00390625, 1.01171875, -7e20, 3.4e38]), T(ml_dtypes.bfloat16)
    net = Net(Op("CAST", [fed(x)], narrow), Op("CAST", [narrow], T()))
    assert_array_equal(run(engine, *net.operators), LiteRT(serialize(net))([x])[0])
    stored = x.astype(ml_dtypes.bfloat16)
    assert run(engine, net.operators[0]).tobytes() == stored.tobytes()
    assert_array_equal(run(engine, Op("BITCAST", [fed(stored)], T(np.int16))), stored.view("i2"))

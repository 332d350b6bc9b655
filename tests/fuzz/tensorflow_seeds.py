"""Tiny valid TensorFlow graphs: one node each, and a few with control flow and functions."""

import numpy as np

from tests.onnx_format.helpers import noise
from tests.tensorflow_format.graphs import FLOAT, INT32, Graph, Type, f32, i32, type_of
from tests.tensorflow_format.test_control import frame, running_sums
from tests.tensorflow_format.test_files import old_control_flow

X, SQUARE, IMAGE = noise(2, 3), f32([[2, 1], [1, 3]]), noise(1, 4, 4, 2)
IDS, ONE = i32([0, 1]), f32(1)


def node(op, *inputs, fed=(0,), **attributes):
    """The inputs at the places in `fed` are fed. Lists and Python's integers are int32."""
    g = Graph()
    arrays = [i32(x) if isinstance(x, int | list) else x for x in inputs]
    for i in fed:
        arrays[i] = g.input(f"x{i}", type_of(arrays[i]), arrays[i].shape)
    getattr(g, op)(*arrays, **attributes)
    return g


def single_nodes():
    for op in ("Relu", "Erfc", "Softmax", "L2Loss", "Shape", "RGBToHSV", "MatrixDiag", "Where"):
        yield node(op, X)
    for op in ("AddV2", "FloorDiv", "TruncateMod", "Pow", "LeftShift", "Less", "ListDiff"):
        yield node(op, [4, 7], [2, 3], fed=(0, 1))
    for op in ("MatrixInverse", "MatrixDeterminant", "Cholesky", "Lu", "DiagPart"):
        yield node(op, SQUARE)
    yield node("Cast", X, DstT=INT32)
    yield node("Bitcast", [1, 2], type=Type("uint8"))
    yield node("Select", IDS > 0, X, X, T=FLOAT)
    yield node("AdjustContrastv2", IMAGE, ONE)
    for op in ("ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic", "ResizeArea"):
        yield node(op, IMAGE, [3, 5], align_corners=False)
    yield node("CropAndResize", IMAGE, f32([[0, 0, 1, 1]]), [0], [2, 2])
    yield node("NonMaxSuppressionV4", noise(2, 4), noise(2), 2, ONE, -ONE, fed=(0, 1))
    yield node("Slice", X, [0, 1], [-1, 2])
    yield node("StridedSlice", X, [0, 2], [1, 0], [1, -1], shrink_axis_mask=1, end_mask=2)
    yield node("ReverseV2", X, [1])
    yield node("ReverseSequence", X, [1, 2], seq_dim=1, fed=(0, 1))
    yield node("GatherV2", X, [[0], [1]], 1, batch_dims=1, fed=(0, 1), Tparams=FLOAT)
    yield node("GatherNd", X, [[0, 1]], fed=(0, 1), Tparams=FLOAT)
    yield node("OneHot", IDS, 3, ONE, -ONE, axis=0, T=FLOAT)
    yield node("Roll", X, [1], [1])
    yield node("InvertPermutation", IDS)
    yield node("TensorScatterAdd", X, [[1]], noise(1, 3), fed=(0, 1))
    yield node("ScatterNd", [[1]], noise(1, 3), [2, 3], T=FLOAT)
    yield node("SparseToDense", [[0, 1]], [2, 2], f32([1]), ONE, T=FLOAT)
    yield node("MatrixSetDiagV3", X, noise(2), 0)
    yield node("MatrixDiagV3", X, 0, -1, -1, ONE)
    yield node("MatrixDiagPartV3", X, 0, ONE)
    yield node("MatrixBandPart", X, 0, 1)
    yield node("TopKV2", X, 2)
    yield node("NthElement", X, 1)
    yield node("InTopKV2", X, IDS, 1, fed=(0, 1))
    window = {"strides": [1, 1, 2, 1], "padding": "SAME"}
    yield node("Conv2D", IMAGE, noise(2, 2, 2, 3), dilations=[1, 1, 1, 1], **window)
    yield node("DepthwiseConv2dNative", IMAGE, noise(2, 2, 2, 1), **window)
    yield node(
        "Conv2DBackpropInput", [1, 4, 8, 1], noise(2, 2, 1, 2), IMAGE, fed=(2,), T=FLOAT, **window
    )
    for op in ("MaxPool", "AvgPool", "MaxPoolWithArgmax"):
        yield node(op, IMAGE, ksize=[1, 2, 2, 1], **window)
    yield node("ExtractImagePatches", IMAGE, ksizes=[1, 2, 2, 1], rates=[1, 1, 1, 1], **window)
    yield node("BiasAdd", IMAGE, noise(2), data_format="NHWC")
    yield node("FusedBatchNormV3", IMAGE, *[f32([1, 2])] * 4, is_training=False)
    yield node("LRN", IMAGE, depth_radius=1)
    yield node("Einsum", X, X, equation="ij,kj->ik")
    yield node("MatMul", X, X, transpose_b=True)
    yield node("BatchMatMulV2", IMAGE, X)
    yield node("MatrixSolve", SQUARE, X)
    yield node("FakeQuantWithMinMaxVars", X, -ONE, ONE, num_bits=8)
    yield node("Dequantize", np.uint8([1, 200]), -ONE, ONE, mode="MIN_FIRST")
    cell = noise(1, 1), noise(1, 1), noise(2, 4), *[noise(1)] * 3, noise(4)
    yield node("LSTMBlockCell", noise(1, 1), *cell)
    yield node("BlockLSTM", np.int64(2), noise(2, 1, 1), *cell, fed=(1,), T=FLOAT)
    yield node("Mean", IMAGE, [1, 2], keep_dims=True)
    yield node("ArgMax", X, 1)
    yield node("Cumsum", X, 1, exclusive=True)
    yield node("SparseSoftmaxCrossEntropyWithLogits", X, IDS, fed=(0, 1))
    yield node("UnsortedSegmentSum", X, IDS, 2, fed=(0, 1))
    yield node("SegmentMax", X, IDS)
    yield node("Bincount", IDS, 3, noise(2), T=FLOAT)
    yield node("HistogramFixedWidth", X, f32([0, 1]), 3)
    yield node("DynamicPartition", X, IDS, num_partitions=2)
    yield node("DynamicStitch", IDS, X, T=FLOAT)
    yield node("Unique", IDS)
    yield node("LowerBound", X, X)
    yield node("Fill", [2, 3], ONE, fed=(1,), T=FLOAT)
    yield node("LinSpace", ONE, ONE + 1, 3)
    yield node("Range", 0, 6, 2, fed=(), Tidx=INT32)
    yield node("Reshape", X, [3, -1])
    yield node("BroadcastTo", X, [2, 2, 3])
    yield node("Squeeze", IMAGE, squeeze_dims=[0])
    yield node("ExpandDims", X, 1)
    yield node("Transpose", X, [1, 0])
    yield node("Tile", X, [2, 1])
    yield node("ConcatV2", X, X, 1)
    yield node("Pack", X, X, axis=1)
    yield node("Unpack", X, num=2)
    yield node("Split", 1, X, num_split=3, fed=(1,), T=FLOAT)
    yield node("SplitV", X, [1, -1], 1)
    yield node("PadV2", X, [[1, 0], [0, 2]], ONE)
    yield node("MirrorPad", X, [[1, 0], [0, 2]], mode="REFLECT")
    yield node("SpaceToDepth", IMAGE, block_size=2)
    yield node("SpaceToBatchND", IMAGE, [2, 2], [[0, 0], [1, 1]])
    yield node("BatchToSpaceND", noise(2, 2, 1), [2], [[0, 1]])


def branches():
    g = Graph()
    paths = [g.function(op, "x", lambda f, x, op=op: [getattr(f, op)(x)]) for op in ("Neg", "Abs")]
    x = g.PartitionedCall(g.input("x", shape=[2]), f=paths[0], Tout=[FLOAT])
    y = g.Case(g.input("i", INT32, []), x, branches=paths, Tout=[FLOAT])
    g.If(g.input("c", "bool", []), y, then_branch=paths[0], else_branch=paths[1], Tout=[FLOAT])
    return g


def tensor_array():
    g = Graph()
    array = g.TensorArrayV3(i32(2), dtype=FLOAT)

    def body(i, flow, handle, x):
        return [g.Add(i, i32(1)), g.TensorArrayWriteV3(handle, i, x, flow)]

    firsts, fixed = [i32(0), f"{array}:1"], [array, g.input("x", shape=[2])]
    _, flow = frame(g, "w", firsts, fixed, lambda i, *_: g.Less(i, i32(2)), body)
    g.TensorArrayGatherV3(array, IDS, flow, dtype=FLOAT)
    return g


def spectrum():
    g = Graph()
    g.ComplexAbs(g.RFFT(g.input("x", shape=[2, 4]), i32([4])), Tout=FLOAT)
    return g


def dilated():
    g, block = Graph(), i32([2, 2])
    x = g.SpaceToBatchND(g.input("x", shape=[1, 4, 4, 1]), block, i32([[2, 0], [0, 2]]))
    y = g.Conv2D(x, noise(2, 2, 1, 1), strides=[1, 1, 1, 1], padding="VALID")
    g.BatchToSpaceND(y, block, i32([[0, 0], [0, 0]]))
    return g


def models():
    larger = branches, tensor_array, spectrum, dilated, running_sums, old_control_flow
    return [g.data for g in (*single_nodes(), *(make() for make in larger))]

"""Tiny valid ONNX models: one node each, and a few with control flow and functions."""

import numpy as np

from tests.onnx_format.helpers import f32, noise, parse, single

X, IMAGE, ROWS = noise(2, 3), noise(1, 2, 4, 4), noise(1, 2, 4)
BYTES, SCALE, ZERO = noise(2, 3, dtype=np.uint8), np.float32(0.5), np.uint8(3)
Q, QIMAGE = (SCALE, ZERO), noise(1, 2, 4, 4, dtype=np.uint8)
MS = "com.microsoft:"


def node(operator, *inputs, **settings):
    return single(operator, *inputs, **settings)[0]


def single_nodes():
    for name in ("Relu", "Exp", "Gelu", "Softmax", "Hardmax", "Shape", "NonZero", "EyeLike"):
        yield node(name, X)
    for name in ("Add", "Div", "Mod", "Pow", "Max", "Less"):
        yield node(name, np.int32([[4, -7, 9]]), np.int32([[2], [3]]), fed=2)
    yield node("PRelu", X, noise(3))
    yield node("BitShift", BYTES, ZERO, direction="LEFT")
    yield node("Where", X > 0, X, noise(3))
    yield node("Clip", X, SCALE, SCALE + 1)
    yield node("Cast", X, to=6)
    yield node("Dropout", X, SCALE, outputs=2)
    yield node("BatchNormalization", IMAGE, *[f32(1, 2)] * 4)
    yield node("InstanceNormalization", IMAGE, f32(1, 2), f32(3, 4))
    yield node("GroupNormalization", IMAGE, f32(1, 2), f32(3, 4), num_groups=2)
    yield node("LayerNormalization", X, noise(3), noise(3), axis=-1)
    yield node("LRN", IMAGE, size=3)
    yield node("ConstantOfShape", [2, 3], fed=0)
    yield node("Range", 0, 6, 2, fed=0)
    yield node("Range", SCALE, SCALE + 3, SCALE)
    yield node("Reshape", X, [3, -1])
    yield node("Flatten", IMAGE, axis=2)
    yield node("Squeeze", IMAGE, [0])
    yield node("Unsqueeze", X, [0, 2])
    yield node("Transpose", ROWS, perm=[2, 0, 1])
    yield node("Expand", X, [2, 1, 3])
    yield node("Tile", X, [2, 1])
    yield node("Concat", X, X, axis=1)
    yield node("Split", X, [1, 2], axis=1, outputs=2)
    yield node("Split", X, num_outputs=2, outputs=2)
    yield node("Slice", X, [2], [0], [1], [-1])
    for mode in ("constant", "reflect", "wrap"):
        yield node("Pad", X, [1, 0, 0, 2], mode=mode)
    yield node("SpaceToDepth", IMAGE, blocksize=2)
    yield node("DepthToSpace", noise(1, 4, 1, 2), blocksize=2)
    yield node("MatMul", ROWS, noise(4, 3))
    yield node("Gemm", X, X, noise(2), transB=1, alpha=0.5)
    yield node("Einsum", X, X, equation="ij,kj->ik")
    yield node("Det", noise(2, 2))
    window = {"strides": [1, 2], "pads": [1, 0, 1, 1], "dilations": [1, 1]}
    yield node("Conv", IMAGE, noise(3, 2, 2, 2), noise(3), **window)
    yield node("Conv", IMAGE, noise(2, 1, 2, 2), group=2, auto_pad="SAME_UPPER")
    yield node("ConvTranspose", IMAGE, noise(2, 1, 2, 2), output_padding=[0, 1], **window)
    yield node("MaxPool", IMAGE, kernel_shape=[2, 2], outputs=2, **window)
    yield node("AveragePool", IMAGE, kernel_shape=[2, 2], ceil_mode=1, **window)
    yield node("LpPool", ROWS, kernel_shape=[2], p=2)
    yield node("GlobalAveragePool", IMAGE)
    yield node("ReduceMean", ROWS, [0, 2], keepdims=0)
    yield node("ReduceMax", ROWS, axes=[1], opset=13)
    yield node("ArgMax", X, axis=1)
    yield node("CumSum", X, 1, reverse=1)
    yield node("Gather", X, [[0, -1]], axis=1, fed=2)
    yield node("GatherElements", X, [[0, 1, 0]], fed=2)
    yield node("GatherND", X, [[0, 1]], fed=2)
    yield node("OneHot", [0, 2], 3, f32(0, 1))
    yield node("Trilu", X, 1)
    yield node("TopK", X, [2], outputs=2)
    yield node("ReverseSequence", X, [1, 2, 1], fed=2)
    yield node("ScatterElements", X, [[0, 1, 0]], noise(1, 3), reduction="add", fed=2)
    yield node("ScatterND", X, [[1]], noise(1, 3), fed=2)
    yield node("MaxUnpool", noise(1, 1, 2), [[[0, 3]]], kernel_shape=[2], strides=[2], fed=2)
    yield node("Col2Im", noise(1, 4, 4), [3, 3], [2, 2], strides=[1, 1])
    yield node("Compress", X, [True, False], axis=0, fed=2)
    yield node("Unique", np.int32([2, 1, 2]), outputs=2)
    yield node("NonMaxSuppression", ROWS, noise(1, 1, 2), [2], f32(0.5), fed=2)
    yield node("Resize", ROWS, None, f32(1, 1, 2), mode="linear")
    yield node("Resize", ROWS, None, None, [3], axes=[2], mode="cubic", antialias=1)
    yield node("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 2.0], opset=7)
    yield node("GridSample", IMAGE, noise(1, 1, 2, 2), fed=2)
    yield node("DeformConv", noise(1, 1, 2, 2), noise(1, 1, 1, 1), noise(1, 2, 2, 2))
    yield node("RoiAlign", IMAGE, f32([0, 0, 2, 2]), [0], sampling_ratio=1, output_width=2)
    yield node("RNN", noise(2, 1, 2), noise(1, 2, 2), noise(1, 2, 2), hidden_size=2)
    yield node("GRU", noise(2, 1, 2), noise(1, 3, 2), noise(1, 3, 1), noise(1, 6), hidden_size=1)
    yield node("LSTM", noise(2, 1, 2), noise(1, 4, 2), noise(1, 4, 1), None, np.int32([2]))
    yield node("DFT", noise(1, 4, 1), 4, 1, onesided=1)
    yield node("STFT", noise(1, 8, 1), 2, noise(4), 4)
    yield node("MelWeightMatrix", 2, 8, 100, SCALE, SCALE * 80, fed=0)
    yield node("HannWindow", 4, fed=0)
    yield node("CenterCropPad", X, [3, 2])
    yield node("QuantizeLinear", X, f32(1, 2, 3), np.int8([0, 1, 2]))
    yield node("DequantizeLinear", BYTES, abs(noise(2, 2)), block_size=2)
    yield node("DynamicQuantizeLinear", X, outputs=3)
    yield node("MatMulInteger", BYTES, BYTES.T, ZERO, ZERO)
    yield node("QLinearMatMul", BYTES, *Q, BYTES.T, *Q, *Q)
    yield node("QLinearConv", QIMAGE, *Q, QIMAGE[..., :2, :2], *Q, *Q, np.int32([1]), **window)
    yield node(MS + "QLinearAdd", BYTES, *Q, BYTES, *Q, *Q)
    yield node(MS + "QLinearAveragePool", QIMAGE, *Q, *Q, kernel_shape=[2, 2])
    yield node(MS + "QLinearConcat", *Q, BYTES, *Q, BYTES, *Q, axis=0, fed=3)
    yield node(MS + "QGemm", BYTES, *Q, BYTES, *Q, transB=1)
    packed = noise(2, 1, 8, dtype=np.uint8)
    yield node(MS + "MatMulNBits", noise(1, 16), packed, f32(1, 2), K=16, N=2, block_size=16)
    yield node(MS + "FusedConv", ROWS, noise(1, 2, 2), activation="Relu")
    yield node(MS + "FusedMatMul", X, X, transA=1)
    yield node(MS + "SkipLayerNormalization", ROWS, ROWS, noise(4))
    tables = noise(3, 2), noise(2, 2), None, noise(2), noise(2)
    yield node(MS + "EmbedLayerNormalization", np.int32([[0, 2]]), None, *tables)
    yield node(MS + "MultiHeadAttention", ROWS, ROWS, ROWS, num_heads=2)
    yield node(MS + "Attention", ROWS, noise(4, 6), noise(6), np.int32([2]), num_heads=1)
    yield node(MS + "RotaryEmbedding", ROWS, [0], noise(2, 2), noise(2, 2))
    lengths = None, None, np.int32([1]), np.int32(2)
    yield node(MS + "GroupQueryAttention", *[ROWS] * 3, *lengths, num_heads=1, kv_num_heads=1)


GRAPHS = [
    """g (bool c, float[2] x) => (float[2] y) {
        y = If<then_branch = a () => (float[2] p) { p = Neg(x) },
               else_branch = b () => (float[2] q) { q = Abs(x) }>(c)
    }""",
    """g (float[2] x) => (float[2] y, float[?,2] all) <int64 n = {3}, bool c = {1}> {
        y, all = Loop<body = b (int64 i, bool go, float[2] s) => (bool on, float[2] t, float[2] e) {
            on = Identity(go) t = Add(s, x) e = Neg(t)
        }>(n, c, x)
    }""",
    """g (float[1] x) => (float[?] y) <int64 n = {2}> {
        y = Loop<body = b (int64 i, bool go, float[?] s) => (bool on, float[?] t) {
            on = Identity(go) t = Concat<axis=0>(s, x)
        }>(n, , x)
    }""",
    """g (float[2] s, float[3,2] x) => (float[2] y, float[3,2] all) {
        y, all = Scan<num_scan_inputs=1, scan_input_axes=[0], body =
            b (float[2] a, float[2] e) => (float[2] t, float[2] u) { t = Add(a, e) u = Neg(t) }
        >(s, x)
    }""",
    """g (float[4] x) => (float[?] y) <int64 n = {2}, int64 i = {1}> {
        a = SplitToSequence(x, n) e = SequenceAt(a, i) b = SequenceInsert(a, e, i)
        c = SequenceErase(b) y = ConcatFromSequence<axis=0>(c)
    }""",
    """g (float[n,2] x) => (float[?] y) <int64[1] i = {0}, int64[1] two = {2}> {
        s = Shape(x) n = Gather(s, i) m = Mul(n, two) y = Reshape(x, m)
    }""",
    """g (float[2] x) => (float[2] y) { y = local.Leak<slope=0.25>(x) }
    <domain: "local", opset_import: ["": 21]>
    Leak <slope: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }""",
    """g (float[1,2] x) => (float[1,2] y) <float s = {0.5}, int8[2,2] w = {1, -2, 3, 4}> {
        q = QuantizeLinear(x, s) a = DequantizeLinear(q, s) b = DequantizeLinear(w, s)
        p = MatMul(a, b) r = QuantizeLinear(p, s) y = DequantizeLinear(r, s)
    }""",
]


def models():
    return [model.SerializeToString() for model in (*single_nodes(), *map(parse, GRAPHS))]

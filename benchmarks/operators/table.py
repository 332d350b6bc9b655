"""The operators of the sweep, at sizes that real models have."""

import json

import numpy as np

from benchmarks.operators.model import Operator, Tensors

Named = dict[str, object]
BYTES = {"s": 0.02, "z": np.uint8(128), "t": 0.001, "w0": np.int8(0), "u": 0.2}


def tokens(t: Tensors) -> Named:
    return {"x": t.floats(128 * t.n, 768)}


def positive(t: Tensors) -> Named:
    return {"x": t.floats(128 * t.n, 768, low=0.1, high=8)}


def two(t: Tensors) -> Named:
    return tokens(t) | {"x2": t.floats(128 * t.n, 768, low=0.5)}


def image(t: Tensors) -> Named:
    return {"x": t.floats(t.n, 64, 56, 56)}


def planes(t: Tensors) -> Named:
    return {"x": t.floats(t.n, 21, 128, 128)}


def vocabulary(t: Tensors) -> Named:
    return {"x": t.floats(8, 32000 * t.n)}


def heads(t: Tensors) -> Named:
    return {name: t.floats(1, 128 * t.n, 768) for name in ("x", "x2", "x3")}


def detections(t: Tensors) -> Named:
    """A detector's boxes, of which about one in two thousand passes in each class."""
    count = 2520 * t.n
    corners = t.floats(1, count, 2, low=0, high=600)
    boxes = np.concatenate([corners, corners + t.floats(1, count, 2, low=10, high=200)], -1)
    return {
        "x": boxes,
        "x2": t.floats(1, 80, count, low=0) ** 2000,
        "k": [100],
        "o": 0.5,
        "s": 0.25,
    }


def recurrent(gates: int, t: Tensors) -> Named:
    w, r = (t.floats(1, gates * 256, 256) / 16 for _ in "wr")
    return {"x": t.floats(50 * t.n, 1, 256), "w": w, "r": r}


def forest(trees: int = 50, depth: int = 5) -> str:
    """Full trees on 20 features, whose node i has the children 2i + 1 and 2i + 2."""
    random, size = np.random.default_rng(0), 2 ** (depth + 1) - 1
    tree, node = np.divmod(np.arange(trees * size), size)
    is_leaf = node >= size // 2
    lists = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_featureids": random.integers(20, size=node.size),
        "nodes_values": random.uniform(-1, 1, node.size).round(3),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_truenodeids": (2 * node + 1) * ~is_leaf,
        "nodes_falsenodeids": (2 * node + 2) * ~is_leaf,
        "target_treeids": tree[is_leaf],
        "target_nodeids": node[is_leaf],
        "target_ids": 0 * node[is_leaf],
        "target_weights": random.uniform(1, 2, is_leaf.sum()).round(3),
    }
    attributes = ", ".join(f"{name}={json.dumps(x.tolist())}" for name, x in lists.items())
    return f"y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, {attributes}>(x)"


def in_blocks(name: str, rows: int, level: int) -> Operator:
    def tensors(t: Tensors) -> Named:
        codes = t.integers(256, columns := 768 * t.n, 24, 16, dtype="uint8")
        return {"x": t.floats(rows, 768), "w": codes, "s": t.floats(columns, 24)}

    sizes = f"K=768, N=$768, bits=4, block_size=32, accuracy_level={level}"
    return Operator(name, f"y = com.microsoft.MatMulNBits<{sizes}>(x, w, s)", tensors)


def on(source, name: str, nodes: str = "", **constants: object) -> Operator:
    """By default, the operator of that name with no attributes. A function draws a constant."""

    def tensors(t: Tensors) -> Named:
        return source(t) | {key: x(t) if callable(x) else x for key, x in constants.items()}

    return Operator(name, nodes or f"y = {name}(x)", tensors)


def drawn(*shape: int):
    return lambda t: t.floats(*shape)


def shaped(*shape: int):
    """An input whose first axis grows."""
    return lambda t: {"x": t.floats(shape[0] * t.n, *shape[1:])}


def in_bytes(*shape: int):
    return lambda t: {"x": t.integers(256, shape[0] * t.n, *shape[1:], dtype="uint8")} | BYTES


UNARY = "Relu Sigmoid Tanh Erf Gelu Exp Sin Abs Round HardSwish LeakyRelu Elu Softplus Mish"
POINTWISE = [
    *(on(tokens, name) for name in UNARY.split()),
    *(on(positive, name) for name in ("Log", "Sqrt", "Reciprocal")),
    *(on(two, name, f"y = {name}(x, x2)") for name in ("Add", "Mul", "Div", "Max", "Less")),
    on(positive, "Pow", "y = Pow(x, e)", e=1.7),
    on(tokens, "Clip", "y = Clip(x, a, b)", a=0.0, b=0.5),
    on(image, "Add, by channel", "y = Add(x, b)", b=drawn(64, 1, 1)),
    on(image, "PRelu", "y = PRelu(x, b)", b=drawn(64, 1, 1)),
    on(two, "Where", "y = Where(x3, x, x2)", x3=lambda t: t.floats(128 * t.n, 768) > 0),
    on(tokens, "Cast to float16", "y = Cast<to=10>(x)"),
    on(positive, "Cast to int64", "y = Cast<to=7>(x)"),
]
NORM = {"g": drawn(64), "b": drawn(64)}
ROWS = [
    *(on(shaped(1536, 128), name) for name in ("Softmax", "LogSoftmax")),
    *(on(vocabulary, f"{f}, long rows", f"y = {f}(x)") for f in ("Softmax", "LogSoftmax")),
    on(planes, "Softmax, by channel", "y = Softmax<axis=1>(x)"),
    on(tokens, "LayerNormalization", "y = LayerNormalization(x, g, g)", g=drawn(768)),
    on(image, "InstanceNormalization", "y = InstanceNormalization(x, g, b)", **NORM),
    on(image, "GroupNormalization", "y = GroupNormalization<num_groups=8>(x, g, b)", **NORM),
    on(image, "BatchNormalization", "y = BatchNormalization(x, g, b, b, v)", v=[2.0] * 64, **NORM),
    on(image, "LRN", "y = LRN<size=5>(x)"),
    on(tokens, "LpNormalization"),
    *(on(tokens, f, f"y = {f}(x, a)", a=[1]) for f in ("ReduceMean", "ReduceMax", "ReduceL2")),
    on(tokens, "ReduceSum, down columns", "y = ReduceSum(x, a)", a=[0]),
    on(tokens, "ReduceMean, of all", "y = ReduceMean(x)"),
    on(image, "GlobalAveragePool"),
    on(vocabulary, "ArgMax", "y = ArgMax<axis=1>(x)"),
    on(planes, "ArgMax, by channel", "y = ArgMax<axis=1>(x)"),
    on(tokens, "CumSum", "y = CumSum(x, a)", a=1),
]
SELECTING = [
    on(shaped(100_000), "TopK, 10 of many", "y, y2 = TopK(x, k)", k=[10]),
    on(shaped(24_000), "TopK, 300 of many", "y, y2 = TopK(x, k)", k=[300]),
    on(shaped(64, 1000), "TopK, 5 of each row", "y, y2 = TopK(x, k)", k=[5]),
    on(shaped(512, 8), "TopK, 2 of 8", "y, y2 = TopK(x, k)", k=[2]),
    on(shaped(8400), "TopK, of all", "y, y2 = TopK(x, k)", k=lambda t: [8400 * t.n]),
    on(detections, "NonMaxSuppression", "y = NonMaxSuppression(x, x2, k, o, s)"),
    on(lambda t: {"x": t.floats(128 * t.n, 768) > 0.8}, "NonZero"),
]
PLACES = {"x2": lambda t: t.integers(768, 128 * t.n, 768)}
MOVING = [
    on(tokens, "Transpose"),
    on(shaped(1, 128, 12, 64), "Transpose of heads", "y = Transpose<perm=[0, 2, 1, 3]>(x)"),
    on(image, "Transpose to channels last", "y = Transpose<perm=[0, 2, 3, 1]>(x)"),
    on(two, "Concat", "y = Concat<axis=1>(x, x2)"),
    on(tokens, "Split", "y, y2, y3 = Split<axis=1, num_outputs=3>(x)"),
    on(image, "Slice", "y = Slice(x, b, e, a, s)", b=[0, 0], e=[56, 56], a=[2, 3], s=[2, 2]),
    on(image, "Pad", "y = Pad(x, p)", p=[0, 0, 1, 1] * 2),
    on(image, "Pad by reflection", 'y = Pad<mode="reflect">(x, p)', p=[0, 0, 1, 1] * 2),
    on(shaped(128, 1), "Expand", "y = Expand(x, s)", s=[1, 768]),
    on(shaped(128, 64), "Tile", "y = Tile(x, s)", s=[2, 6]),
    on(image, "DepthToSpace", 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
    on(tokens, "Trilu"),
    on(
        lambda t: {"x": t.integers(30000, 128 * t.n)},
        "Gather",
        "y = Gather(w, x)",
        w=drawn(30000, 384),
    ),
    on(tokens, "GatherElements", "y = GatherElements<axis=1>(x, x2)", **PLACES),
    on(tokens, "GatherND", "y = GatherND(x, x2)", x2=lambda t: t.integers(128, 4096 * t.n, 2)),
    on(
        tokens,
        "ScatterElements",
        'y = ScatterElements<axis=1, reduction="add">(x, x2, x)',
        **PLACES,
    ),
    on(
        tokens,
        "ScatterND",
        "y = ScatterND(x, x2, x3)",
        x2=lambda t: np.arange(16 * t.n)[:, None] * 8,
        x3=lambda t: t.floats(16 * t.n, 768),
    ),
    on(
        lambda t: {"x": t.integers(100, 512 * t.n)},
        "OneHot",
        "y = OneHot(x, d, v)",
        d=100,
        v=[0, 1.0],
    ),
    on(lambda t: {"x": np.int64(10_000 * t.n)}, "Range", "y = Range(a, x, b)", a=0, b=1),
    *(
        on(image, f"Resize, {mode}", f'y = Resize<mode="{mode}">(x, , s)', s=[1, 1, 2, 2.0])
        for mode in ("nearest", "linear", "cubic")
    ),
    on(image, "GridSample", "y = GridSample(x, x2)", x2=lambda t: t.floats(t.n, 56, 56, 2)),
]
SAME, HALVING = "pads=[1, 1, 1, 1]", "strides=[2, 2]"
WINDOWS = [
    on(image, "Conv, 1x1", "y = Conv(x, w)", w=drawn(256, 64, 1, 1)),
    on(image, "Conv, 3x3", f"y = Conv<{SAME}>(x, w)", w=drawn(64, 64, 3, 3)),
    on(image, "Conv, stride 2", f"y = Conv<{SAME}, {HALVING}>(x, w)", w=drawn(128, 64, 3, 3)),
    on(image, "Conv, dilated", "y = Conv<dilations=[2, 2]>(x, w)", w=drawn(64, 64, 3, 3)),
    on(image, "Conv, grouped", f"y = Conv<{SAME}, group=4>(x, w)", w=drawn(64, 16, 3, 3)),
    on(image, "Conv, depthwise", f"y = Conv<{SAME}, group=64>(x, w)", w=drawn(64, 1, 3, 3)),
    on(image, "Conv, depthwise 7x7", "y = Conv<group=64>(x, w)", w=drawn(64, 1, 7, 7)),
    on(shaped(1, 3, 224, 224), "Conv, 7x7", f"y = Conv<{HALVING}>(x, w)", w=drawn(64, 3, 7, 7)),
    on(shaped(1, 128, 1000), "Conv, 1-D", "y = Conv<pads=[3, 3]>(x, w)", w=drawn(128, 128, 7)),
    on(image, "ConvTranspose", f"y = ConvTranspose<{HALVING}>(x, w)", w=drawn(64, 32, 4, 4)),
    on(
        shaped(1, 256, 200),
        "ConvTranspose, 1-D",
        "y = ConvTranspose<strides=[8], pads=[4, 4]>(x, w)",
        w=drawn(256, 128, 16),
    ),
    on(image, "MaxPool", f"y = MaxPool<kernel_shape=[3, 3], {SAME}, {HALVING}>(x)"),
    on(image, "MaxPool, stride 3", "y = MaxPool<kernel_shape=[3, 3], strides=[3, 3]>(x)"),
    on(image, "AveragePool, stride 4", "y = AveragePool<kernel_shape=[4, 4], strides=[4, 4]>(x)"),
    on(shaped(1, 512, 20, 20), "MaxPool, 5x5", "y = MaxPool<kernel_shape=[5, 5]>(x)"),
    on(shaped(1, 512, 8, 8), "MaxPool, small planes", "y = MaxPool<kernel_shape=[2, 2]>(x)"),
    on(shaped(1, 32, 8, 28, 28), "MaxPool, 3-D", "y = MaxPool<kernel_shape=[2, 2, 2]>(x)"),
    on(
        image,
        "Conv and MaxPool",
        f"c = Conv(x, w) y = MaxPool<kernel_shape=[3, 3], {HALVING}>(c)",
        w=drawn(64, 64, 2, 2),
    ),
    on(image, "AveragePool", f"y = AveragePool<kernel_shape=[2, 2], {HALVING}>(x)"),
]
PRODUCTS = [
    on(tokens, "MatMul", "y = MatMul(x, w)", w=drawn(768, 768)),
    on(tokens, "Relu and MatMul", "r = Relu(x) y = MatMul(r, w)", w=drawn(768, 768)),
    on(shaped(1, 2048), "Gemm, few rows", "y = Gemm<transB=1>(x, w)", w=drawn(1000, 2048)),
    on(
        shaped(12, 128, 64),
        "MatMul of inputs",
        "y = MatMul(x, x2)",
        x2=lambda t: t.floats(12 * t.n, 64, 128),
    ),
    on(shaped(12, 128, 64), "Einsum", 'y = Einsum<equation="bid,bjd->bij">(x, x)'),
    on(
        heads, "MultiHeadAttention", "y = com.microsoft.MultiHeadAttention<num_heads=12>(x, x2, x3)"
    ),
    on(
        lambda t: heads(t) | {"x": t.floats(1, 1, 768)},
        "MultiHeadAttention, one token",
        "y = com.microsoft.MultiHeadAttention<num_heads=12>(x, x2, x3)",
    ),
    on(shaped(100, 20), "TreeEnsembleRegressor", forest()),
    on(lambda t: recurrent(4, t), "LSTM", "y = LSTM<hidden_size=256>(x, w, r)"),
    on(lambda t: recurrent(3, t), "GRU", "y = GRU<hidden_size=256>(x, w, r)"),
    on(shaped(1, 16000, 1), "STFT", "y = STFT(x, h, w)", h=160, w=np.hanning(400)),
]
QUANTIZED = [
    in_blocks("MatMulNBits, one row", 1, 4),
    in_blocks("MatMulNBits, 64 rows", 64, 4),
    in_blocks("MatMulNBits, in floats", 64, 0),
    on(tokens, "QuantizeLinear", "y = QuantizeLinear(x, s, z)", **BYTES),
    on(in_bytes(128, 768), "DequantizeLinear", "y = DequantizeLinear(x, s, z)"),
    on(tokens, "DynamicQuantizeLinear", "y, y2, y3 = DynamicQuantizeLinear(x)"),
    on(
        in_bytes(128, 768),
        "MatMulInteger",
        "y = MatMulInteger(x, w, z)",
        w=lambda t: t.weights(768, 768),
    ),
    on(
        in_bytes(1, 64, 56, 56),
        "QLinearConv",
        f"y = QLinearConv<{SAME}>(x, s, z, w, t, w0, u, z)",
        w=lambda t: t.weights(64, 64, 3, 3),
    ),
    on(in_bytes(128, 768), "QLinearAdd", "y = com.microsoft.QLinearAdd(x, s, z, x, u, z, u, z)"),
    on(
        in_bytes(128, 768),
        "QLinearSigmoid",
        "y = com.microsoft.QLinearSigmoid(x, s, z, v, z)",
        v=0.008,
    ),
]
OPERATORS = POINTWISE + ROWS + SELECTING + MOVING + WINDOWS + PRODUCTS + QUANTIZED

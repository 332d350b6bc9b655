"""Small float models with random weights, and judges for their quantized forms."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import ferrule


def noise(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype("f4")


def net(signature, body, opset=17, **constants):
    """`signature` and `body` are in ONNX's text form."""
    header = f'<ir_version: 8, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} net {signature} {{ {body} }}")
    model.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in constants.items())
    return model.SerializeToString()


def mlp(opset=17, first=None):
    return net(
        "(float[batch, 128] x) => (float[batch, 96] y)",
        "a = Gemm<transB = 1>(x, u, b)  r = Relu(a)  y = MatMul(r, v)",
        opset,
        u=noise(192, 128, scale=0.1) if first is None else first,
        b=noise(192),
        v=noise(192, 96, scale=0.1),
    )


def cnn():
    return net(
        "(float[batch, 3, height, width] x) => (float[batch, 64, ?, ?] y)",
        """a = Conv<pads = [1, 1, 1, 1]>(x, u)
        n = BatchNormalization(a, gain, shift, mean, variance)
        r = Relu(n)
        d = Conv<group = 32, pads = [1, 1, 1, 1], strides = [2, 2]>(r, v, shift)
        y = Conv(d, w)""",
        u=noise(32, 3, 3, 3),
        v=noise(32, 1, 3, 3),
        w=noise(64, 32, 1, 1),
        gain=noise(32, seed=1),
        shift=noise(32, seed=2),
        mean=noise(32, seed=3),
        variance=1 + noise(32) ** 2,
    )


def in_ferrule(data, feeds):
    return next(iter(ferrule.load(data, 1).run(feeds).values()))


def in_onnxruntime(data, feeds):
    """With its default settings, under which it saturates if the weights let it."""
    return onnxruntime.InferenceSession(data).run(None, feeds)[0]


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def judged(source, result, feeds):
    """The larger of two engines' errors, for a valid file with the source's inputs and outputs."""
    before, after = (onnx.load_from_string(data) for data in (source, result.data))
    onnx.checker.check_model(after, full_check=True)
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    assert {node.domain for node in after.graph.node} == {""}
    expected = in_onnxruntime(source, feeds)
    return max(error(run(result.data, feeds), expected) for run in (in_ferrule, in_onnxruntime))


def modes(result):
    return [layer.mode for layer in result.layers]


def convolution(weights, **attributes):
    infos = [helper.make_tensor_value_info(name, 1, [None] * weights.ndim) for name in "xy"]
    node = helper.make_node("Conv", ["x", "w"], ["y"], **attributes)
    constants = [numpy_helper.from_array(weights, "w")]
    graph = helper.make_graph([node], "net", infos[:1], infos[1:], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model.SerializeToString()

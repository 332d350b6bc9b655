"""Quantized networks against ONNX Runtime: published ones, and those its quantizer makes here."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import ferrule
from benchmarks import models
from tests.onnx_format.helpers import (
    declared,
    f32,
    imported,
    noise,
    parse,
    peer,
    photo,
    run,
    tokens,
)
from tests.support import hub, relative_error

PHOTOS = ["astronaut.png", "chelsea.png", "coffee.png"]


def integer_tensors(model, feeds):
    """The peer's values for the 8-bit and int32 tensors that the model computes from its inputs."""
    varying = set(feeds)
    for node in model.graph.node:
        varying.update(node.output if varying.intersection(node.input) else ())
    makers = ("Q", "DynamicQuantize", "MatMulInteger", "ConvInteger")
    nodes = [node for node in model.graph.node if node.op_type.startswith(makers)]
    names = [name for node in nodes for name in node.output if name in varying]
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    probe.graph.ClearField("output")
    probe.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    return {n: x for n, x in zip(names, peer(probe, feeds), strict=True) if x.dtype.kind in "iu"}


def layer_errors(path, feeds, engine):
    """How many outputs are how many steps off, when every layer is fed the peer's integers."""
    model = onnx.load(path)
    expected = integer_tensors(model, feeds)
    for node in model.graph.node:
        node.input[:] = [f"fed {name}" if name in expected else name for name in node.input]
    fed = {f"fed {name}": x for name, x in expected.items()}
    model.graph.input.extend(declared(name, x) for name, x in fed.items())
    model.graph.ClearField("output")
    model.graph.output.extend(declared(name, x) for name, x in expected.items())
    errors = Counter()
    for actual, x in zip(run(model, feeds | fed, engine), expected.values(), strict=True):
        assert (actual.dtype, actual.shape) == (x.dtype, x.shape)
        errors.update(dict(enumerate(np.bincount(abs(np.int64(actual) - x).ravel()).tolist())))
    return +errors


def assert_within_a_step(path, feeds, engine):
    errors = layer_errors(path, feeds, engine)
    assert max(errors) <= 1
    assert errors[1] < errors[0] / 100  # a step off is a near tie, not a bias


def quantize_static(source, target, samples, **options):
    class Samples(quantization.CalibrationDataReader):
        left = iter(samples)

        def get_next(self):
            return next(self.left, None)

    quantization.quantize_static(source, target, Samples(), **options)
    return target


def product_types(path):
    nodes = imported(path).nodes
    return {node.output.dtype.name for node in nodes if node.op.name in ("conv", "matmul")}


NETWORK = """g (float[1,4,12,12] x) => (float[1,5] y) {
    a = Conv<pads=[1,1,1,1]>(x, w1, b1)
    b = Relu(a)
    c = Conv<group=8, pads=[1,1,1,1]>(b, w2, b1)
    d = LeakyRelu<alpha=0.1>(c)
    e = Sigmoid(c)
    f = Mul(d, e)
    g = Add(f, b)
    h = MaxPool<kernel_shape=[2,2], strides=[2,2]>(g)
    i = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(d)
    j = Concat<axis=1>(h, i)
    k = Resize(j, , scales)
    l = GlobalAveragePool(k)
    m = Flatten(l)
    n = MatMul(m, w3)
    o = Gemm<transB=1>(n, w4, b4)
    y = Softmax(o)
}"""


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    weights = {"w1": noise(8, 4, 3, 3) / 6, "w2": noise(8, 1, 3, 3) / 3, "b1": noise(8) / 4}
    weights |= {"w3": noise(16, 9) / 4, "w4": noise(5, 9) / 3, "b4": noise(5)}
    model = parse(NETWORK, 19, scales=f32(1, 1, 2, 2), **weights)
    for node in model.graph.node:
        node.name = node.output[0]
    del model.opset_import[1:]
    onnx.save(model, path := tmp_path_factory.mktemp("network") / "float.onnx")
    return path


@pytest.mark.parametrize(
    ("form", "kind", "per_channel"),
    [
        (QuantFormat.QDQ, QuantType.QUInt8, False),
        (QuantFormat.QDQ, QuantType.QInt8, True),
        (QuantFormat.QOperator, QuantType.QUInt8, False),
        (QuantFormat.QOperator, QuantType.QUInt8, True),  # the peer has no exact path for int8
    ],
)
def test_statically_quantized_network(engine, network, tmp_path, form, kind, per_channel):
    samples = [{"x": noise(1, 4, 12, 12, seed=seed)} for seed in range(4)]
    options = {"quant_format": form, "activation_type": kind, "per_channel": per_channel}
    path = quantize_static(network, tmp_path / "static.onnx", samples, **options)
    assert_within_a_step(path, samples[0], engine)
    assert product_types(path) == {"int32"}
    assert relative_error(run(path, samples[1], engine), peer(path, samples[1])) < 0.02


def test_dynamically_quantized_network(engine, network, tmp_path):
    path = tmp_path / "dynamic.onnx"
    quantization.quantize_dynamic(network, path, weight_type=QuantType.QUInt8)
    assert_within_a_step(path, {"x": noise(1, 4, 12, 12)}, engine)
    assert product_types(path) == {"int32"}


@pytest.fixture(scope="module")
def photos(corpus):
    return [{"input": photo(corpus / "images" / name)} for name in PHOTOS]


@pytest.fixture(scope="module", params=["shufflenet", "resnet"])
def classifier(request, corpus, photos, tmp_path_factory):
    if request.param == "shufflenet":
        return corpus / "onnx" / "shufflenet-v2-12-int8.onnx"
    with hub():
        source = models.resnet(18)
    target = tmp_path_factory.mktemp("resnet") / "qdq.onnx"
    return quantize_static(source, target, photos, per_channel=True)


def test_classifier_layers_are_within_a_step(engine, classifier, photos):
    assert_within_a_step(classifier, photos[1], engine)


def test_classifier_keeps_its_top_labels(engine, classifier, photos):
    model = ferrule.load(classifier, engine=engine)
    for feeds in photos:
        (scores,) = model.run(feeds).values()
        assert scores.argmax() == peer(classifier, feeds)[0].argmax()
    assert product_types(classifier) == {"int32"}


@pytest.fixture(scope="module")
def minilm():
    with hub():
        return models.minilm(quantized=True)


def test_minilm_layers_are_within_a_step(engine, minilm):
    assert_within_a_step(minilm, tokens(1, 16), engine)


def test_minilm_embeddings(engine, minilm):
    feeds = tokens(1, 24)
    a, b = (y[0][0].mean(0) for y in (run(minilm, feeds, engine), peer(minilm, feeds)))
    assert a @ b / np.linalg.norm(a) / np.linalg.norm(b) >= 0.99

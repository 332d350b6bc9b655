"""What ONNX Runtime's optimisers and quantizers make of published models, beside ONNX Runtime."""

import onnx
import onnxruntime
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model

import ferrule
from benchmarks import models
from tests.onnx_format.helpers import assert_agree, noise, peer, photo, run, tokens
from tests.support import hub, relative_error


def optimised(source, target):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(target)
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.log_severity_level = 4
    onnxruntime.InferenceSession(source, options, disabled_optimizers=["NchwcTransformer"])
    return target


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node if node.domain == "com.microsoft"}


def test_a_float_network(corpus, tmp_path):
    source = corpus / "onnx" / "rapidocr_ch_PP-OCRv4_rec_infer.onnx"
    path, feeds = optimised(source, tmp_path / "model.onnx"), {"x": noise(1, 3, 48, 96)}
    assert {"FusedConv", "FusedMatMul"} <= operators(path)
    assert_agree(run(path, feeds, "native"), peer(source, feeds))


def test_a_quantized_network_with_its_channels_last(corpus, tmp_path):
    source = corpus / "onnx" / "shufflenet-v2-12-int8.onnx"
    path = optimised(source, tmp_path / "model.onnx")
    assert {"QLinearConv", "NhwcMaxPool"} <= operators(path)
    feeds = {"input": photo(corpus / "images" / "chelsea.png")}
    assert_agree(run(path, feeds, "native"), peer(source, feeds))


def test_a_quantized_lstm(corpus, tmp_path):
    path = tmp_path / "model.onnx"
    quantize_dynamic(corpus / "onnx" / "dtln_model_1.onnx", path, weight_type=QuantType.QUInt8)
    assert "DynamicQuantizeLSTM" in operators(path)
    model = ferrule.load(path)
    feeds = {x.name: noise(*x.shape) for x in model.inputs}
    assert_agree(model.run(feeds).values(), peer(path, feeds))


def test_a_fused_bert_before_and_after_quantizing(tmp_path):
    with hub():
        source = models.minilm()
    fused, quantized = tmp_path / "fused.onnx", tmp_path / "quantized.onnx"
    optimize_model(str(source), opt_level=0).save_model_to_file(str(fused))
    untyped = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(fused, quantized, per_channel=True, reduce_range=True, extra_options=untyped)
    assert {"Attention", "EmbedLayerNormalization"} <= operators(fused)
    assert {"QAttention", "QEmbedLayerNormalization"} <= operators(quantized)

    feeds = tokens(2, 12)
    exact, rounded = peer(fused, feeds), peer(quantized, feeds)
    assert_agree(run(fused, feeds, "native"), exact)
    # A tie that rounds the other way spreads, but stays well below what quantizing itself costs.
    error = relative_error(run(quantized, feeds, "native"), rounded)
    assert error < relative_error(rounded, exact) / 2

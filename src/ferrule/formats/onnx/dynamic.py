"""The layers that ONNX Runtime's dynamic quantizer writes whole: LSTM, attention and embeddings."""

from dataclasses import dataclass

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.onnx.attention import self_attention
from ferrule.formats.onnx.fused import embed_layer_normalization
from ferrule.formats.onnx.microsoft import dynamic_quantize_matmul, matmul_integer_to_float
from ferrule.formats.onnx.quantized import dequantize, spread
from ferrule.formats.onnx.recurrent import LSTM_ACTIVATIONS, Layer, entry, lstm_cell
from ferrule.formats.onnx.registry import Floats, Strings, importer
from ferrule.graph import Value


@dataclass(frozen=True)
class QuantizedLayer(Layer):
    """The whole input is quantized at one scale, and each step's state at its own."""

    w_parameters: tuple[Value, Value]
    r_parameters: tuple[Value, Value]

    def project(self, d: int, steps: Value) -> Value:
        return self._product(d, steps, self.w, self.w_parameters)

    def recur(self, d: int, h: Value) -> Value:
        return self._product(d, h, self.r, self.r_parameters)

    def _product(self, d: int, x: Value, weights: Value, parameters: tuple[Value, Value]) -> Value:
        fits = all(p.shape in (weights.shape[:1], weights.shape[:2]) for p in parameters)
        ops.expect(fits, "it needs a scale and a zero point for each direction, or for each column")
        scale, zero = (entry(p, d) for p in parameters)
        matrix = ops.transpose(entry(weights, d), [1, 0])
        return dynamic_quantize_matmul(x, matrix, scale, zero, None)


@importer("com.microsoft:DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    lengths: Value | None,
    first_h: Value | None,
    first_c: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Value]:
    ops.expect(w.rank == r.rank == 3, "its weights must have three axes")
    w, r = (ops.transpose(weights, [0, 2, 1]) for weights in (w, r))  # as `LSTM` has them
    layer = QuantizedLayer(w, r, b, 4, direction, 0, clip, (w_scale, w_zero), (r_scale, r_zero))
    layer.check(x, hidden_size)
    functions = layer.functions(activations, LSTM_ACTIVATIONS, activation_alpha, activation_beta)
    cell = lstm_cell(layer, functions, peepholes, input_forget)
    return layer.run(cell, x, lengths, [first_h, first_c])


@importer("com.microsoft:QAttention", defaults={"do_rotary": 0, "past_present_share_buffer": 0})
def quantized_attention(
    x: Value,
    w: Value,
    bias: Value,
    x_scale: Value,
    w_scale: Value,
    mask: Value | None,
    x_zero: Value | None,
    w_zero: Value | None,
    past: Value | None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    """Only the projection is in integers."""
    ops.expect(w.rank == 2, f"expected a matrix of weights, not {list(w.shape)}")
    x_scale = spread(x_scale, x, None)
    projected = matmul_integer_to_float(x, w, x_scale, w_scale, x_zero, w_zero, bias)
    y, present = self_attention(
        *(projected, [w.shape[1] // 3] * 3, mask, past, None),
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return [y, ops.stack(present, 0)]


@importer("com.microsoft:QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    ids: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    word_scale: Value,
    position_scale: Value,
    segment_scale: Value | None,
    gamma_scale: Value,
    beta_scale: Value,
    word_zero: Value,
    position_zero: Value,
    segment_zero: Value | None,
    gamma_zero: Value,
    beta_zero: Value,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # the quantizer copies it from `EmbedLayerNormalization`
) -> list[Value]:
    if segment_table is not None:
        if segment_scale is None:
            raise FerruleError("its table of segments has no scale")
        segment_table = dequantize(segment_table, segment_scale, segment_zero)
    return embed_layer_normalization(
        *(ids, segments, dequantize(word_table, word_scale, word_zero)),
        *(dequantize(position_table, position_scale, position_zero), segment_table),
        *(dequantize(gamma, gamma_scale, gamma_zero), dequantize(beta, beta_scale, beta_zero)),
        *(mask, None),
        epsilon=epsilon,
    )[:2]

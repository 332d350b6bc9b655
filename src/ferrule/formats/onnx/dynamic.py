"""The layers that ONNX Runtime's dynamic quantizer writes whole: LSTM, attention and embeddings."""

from dataclasses import dataclass

from ferrule import ops
from ferrule.formats.onnx.microsoft import dynamic_quantize_matmul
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
    w_scales: Value,
    w_zero: Value,
    r_scales: Value,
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
    layer = QuantizedLayer(w, r, b, 4, direction, 0, clip, (w_scales, w_zero), (r_scales, r_zero))
    layer.check(x, hidden_size)
    functions = layer.functions(activations, LSTM_ACTIVATIONS, activation_alpha, activation_beta)
    cell = lstm_cell(layer, functions, peepholes, input_forget)
    return layer.run(cell, x, lengths, [first_h, first_c])

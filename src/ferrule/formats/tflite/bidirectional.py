"""Recurrent layers that run once forwards and once backwards."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ferrule import ops
from ferrule.formats.tflite.lstm import lstm
from ferrule.formats.tflite.recurrent import rnn
from ferrule.formats.tflite.table import on_tensors
from ferrule.formats.tflite.tensors import Tensor, expect_rank
from ferrule.graph import Value


def _both_ways(
    layer: Callable[..., list[Value]],
    x: Tensor,
    operands: tuple[Sequence[Any], Sequence[Any]],
    auxiliary: Sequence[Tensor | None],
    time_major: bool,
    merge: bool,
) -> list[Value]:
    """An auxiliary input with no weights of its own is what the backward layer reads."""

    def mirrored(x: Value) -> Value:
        return ops.slice_axis(x, 0 if time_major else 1, None, None, -1)

    expect_rank(x.value, 3)
    other, *weights = (y if y and y.value.size else None for y in auxiliary)
    ops.expect(not any(weights), "weights for an auxiliary input are not supported")
    second = replace(other or x, value=mirrored((other or x).value))
    forward, *first_states = layer(x, *operands[0], time_major=time_major)
    backward, *second_states = layer(second, *operands[1], time_major=time_major)
    results = [forward, mirrored(backward)]
    return [*([ops.concat(results, 2)] if merge else results), *first_states, *second_states]


@on_tensors("BIDIRECTIONAL_SEQUENCE_RNN", updates=[4, 8])
def bidirectional_rnn(
    *inputs: Any,
    fused_activation_function: int,
    time_major: bool,
    merge_outputs: bool,
    asymmetric_quantize_inputs: bool,
) -> list[Value]:
    ops.expect(len(inputs) == 12, f"it needs 12 inputs, not {len(inputs)}")
    layer = partial(
        rnn,
        fused_activation_function=fused_activation_function,
        asymmetric_quantize_inputs=asymmetric_quantize_inputs,
    )
    operands = inputs[1:5], inputs[5:9]
    return _both_ways(layer, inputs[0], operands, inputs[9:], time_major, merge_outputs)


@on_tensors("BIDIRECTIONAL_SEQUENCE_LSTM", updates=[35, 36, 37, 38])
def bidirectional_lstm(
    *inputs: Any,
    fused_activation_function: int,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    merge_outputs: bool,
    asymmetric_quantize_inputs: bool,
) -> list[Value]:
    ops.expect(len(inputs) == 48, f"it needs 48 inputs, not {len(inputs)}")
    layer = partial(
        lstm,
        intermediates=(),
        fused_activation_function=fused_activation_function,
        cell_clip=cell_clip,
        proj_clip=proj_clip,
        asymmetric_quantize_inputs=asymmetric_quantize_inputs,
    )
    operands = inputs[1:18] + inputs[35:37], inputs[18:35] + inputs[37:39]
    return _both_ways(layer, inputs[0], operands, inputs[39:], time_major, merge_outputs)

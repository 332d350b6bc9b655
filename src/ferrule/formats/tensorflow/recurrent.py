"""The fused recurrent cells. Other recurrent layers arrive as loops of plain operators."""

import numpy as np

from ferrule import ops
from ferrule.formats.tensorflow.registry import importer
from ferrule.graph import Value

GATES = dict.fromkeys(("i", "cs", "f", "o", "ci", "co", "h"), "T")


def _lstm_step(
    sums: Value, cell: Value, peepholes: list[Value], forget_bias: float, cell_clip: float
) -> list[Value]:
    """`sums` has the input, candidate, forget and output gates side by side."""
    i, candidate, f, o = ops.split(sums, 1, [cell.shape[1]] * 4)
    if peepholes:
        i, f = i + cell * peepholes[0], f + cell * peepholes[1]
    i, candidate, f = ops.sigmoid(i), ops.tanh(candidate), ops.sigmoid(f + forget_bias)
    cell = candidate * i + cell * f
    if cell_clip > 0:
        cell = ops.clip(cell, -cell_clip, cell_clip)
    o, squashed = ops.sigmoid(o + cell * peepholes[2] if peepholes else o), ops.tanh(cell)
    return [i, cell, f, o, candidate, squashed, squashed * o]


@importer("LSTMBlockCell", gives=GATES)
def lstm_cell(
    x: Value,
    cell: Value,
    h: Value,
    weights: Value,
    *rest: Value,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> list[Value]:
    *peepholes, bias = rest
    sums = ops.matmul(ops.concat([x, h], 1), weights) + bias
    return _lstm_step(sums, cell, peepholes if use_peephole else [], forget_bias, cell_clip)


@importer("BlockLSTM", gives=GATES)
def lstm(
    length: Value,
    xs: Value,
    cell: Value,
    h: Value,
    weights: Value,
    *rest: Value,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> list[Value]:
    """Every output is zero from `length` on."""
    *peepholes, bias = rest
    forward, recurrent = ops.split(weights, 0, [xs.shape[2], h.shape[1]])

    def step(states: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        sums = entries[0] + ops.matmul(states[1], recurrent)
        used = peepholes if use_peephole else []
        gates = _lstm_step(sums, states[0], used, forget_bias, cell_clip)
        return [gates[1], gates[-1]], gates

    _, stacks = ops.scan(step, [cell, h], [ops.matmul(xs, forward) + bias])
    running = ops.positions(xs.shape)[0] < ops.cast(length, np.int64)
    return [ops.where(running, stack, 0) for stack in stacks]


@importer("GRUBlockCell", gives=dict.fromkeys("ruch", "T"))
def gru_cell(
    x: Value, h: Value, gate_weights: Value, weights: Value, gate_bias: Value, bias: Value
) -> list[Value]:
    gates = ops.sigmoid(ops.matmul(ops.concat([x, h], 1), gate_weights) + gate_bias)
    reset, update = ops.split(gates, 1, [h.shape[1]] * 2)
    candidate = ops.tanh(ops.matmul(ops.concat([x, h * reset], 1), weights) + bias)
    return [reset, update, candidate, update * (h - candidate) + candidate]

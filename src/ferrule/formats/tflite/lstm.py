"""LSTM layers: float, with float or integer weights, and wholly integer with a 16-bit cell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.tflite import fixed_math
from ferrule.formats.tflite.fixed_math import SHORT
from ferrule.formats.tflite.layers import dense
from ferrule.formats.tflite.lookup import every_int16, look_up
from ferrule.formats.tflite.products import ProductKind
from ferrule.formats.tflite.recurrent import over_time
from ferrule.formats.tflite.rounding import (
    activate,
    float32_ratio,
    power_of_two,
    requantize,
    rescale_by,
    saturate,
    store,
)
from ferrule.formats.tflite.table import on_tensors
from ferrule.formats.tflite.tensors import Affine, Spec, Tensor
from ferrule.graph import Array, Value

INPUT, FORGET, CANDIDATE, OUTPUT = range(4)


class Gate(NamedTuple):
    weights: Tensor
    recurrent: Tensor
    bias: Tensor
    peephole: Tensor | None
    norm: Tensor | None


@dataclass(frozen=True)
class Layer:
    """What a step does in any number format. Subclasses supply the arithmetic."""

    gates: dict[int, Gate]  # without an input gate, one minus the forget gate serves
    projection: Tensor | None
    projection_bias: Tensor | None
    cell_clip: float
    proj_clip: float

    def step(self, states: list[Value], entry: Value) -> list[Value]:
        hidden, cell = states
        mixed = self.mix(entry, hidden)
        parts = ops.split(mixed, -1, [cell.shape[-1]] * len(self.gates))
        sums = dict(zip(self.gates, parts, strict=True))
        gates = {i: self.gate(i, x, cell) for i, x in sums.items() if i != OUTPUT}
        cell = self.update(cell, gates)
        return [self.emit(self.gate(OUTPUT, sums[OUTPUT], cell), cell), cell]

    def joined(self, field: str) -> Tensor:
        """All gates' matrices as one, so that a step needs one product."""
        parts: list[Tensor] = [getattr(gate, field) for gate in self.gates.values()]
        value, spec = ops.concat([x.value for x in parts], 0), parts[0].spec
        if not spec.is_quantized:
            return Tensor(value, spec)
        scales = self.per_unit([x.scale for x in parts]).astype(np.float32)
        return Tensor(value, replace(spec, affine=Affine(scales, np.zeros(scales.shape, int), 0)))

    def per_unit(self, numbers: Sequence[float]) -> Array:
        return np.repeat(numbers, int(self.gates[FORGET].weights.value.shape[0]))

    def biased(self, sums: Value) -> Value:
        if self.gates[FORGET].norm:
            return sums  # the bias comes after the normalization
        return sums + ops.concat([gate.bias.value for gate in self.gates.values()], 0)

    def project(self, x: Tensor) -> Value:
        """The input's share of every gate, for all steps at once."""
        raise NotImplementedError

    def mix(self, entry: Value, hidden: Value) -> Value:
        raise NotImplementedError

    def gate(self, index: int, x: Value, cell: Value) -> Value:
        raise NotImplementedError

    def update(self, cell: Value, gates: dict[int, Value]) -> Value:
        raise NotImplementedError

    def emit(self, gate: Value, cell: Value) -> Value:
        raise NotImplementedError


def _clipped(x: Value, limit: float) -> Value:
    return ops.clip(x, -limit, limit) if limit > 0 else x


@dataclass(frozen=True)
class FloatLayer(Layer):
    product: ProductKind
    activation: int

    def project(self, x: Tensor) -> Value:
        return self.biased(self.product.real(x.value, self.joined("weights")))

    def mix(self, entry: Value, hidden: Value) -> Value:
        return entry + self.product.real(hidden, self.joined("recurrent"))

    def gate(self, index: int, x: Value, cell: Value) -> Value:
        _, _, bias, peephole, norm = self.gates[index]
        if peephole:
            x = x + cell * peephole.signed().real()
        if norm:
            x = x - ops.mean(x, -1, keepdims=True)
            x = x * ops.rsqrt(ops.mean(x * x, -1, keepdims=True) + 1e-8) * norm.value + bias.value
        return activate(x, self.activation) if index == CANDIDATE else ops.sigmoid(x)

    def update(self, cell: Value, gates: dict[int, Value]) -> Value:
        admitted = gates[INPUT] if INPUT in gates else 1 - gates[FORGET]
        return _clipped(cell * gates[FORGET] + admitted * gates[CANDIDATE], self.cell_clip)

    def emit(self, gate: Value, cell: Value) -> Value:
        y = gate * activate(cell, self.activation)
        if not self.projection:
            return y
        y = self.product.real(y, self.projection)
        return _clipped(
            y + self.projection_bias.value if self.projection_bias else y, self.proj_clip
        )


@cache
def _table(function: str, integer_bits: int) -> Value:
    y = getattr(SHORT, function)(ops.cast(every_int16(), np.int32), integer_bits)
    return ops.cast(y, np.int16)


def _squashed(function: str, x: Value, integer_bits: int) -> Value:
    return ops.cast(look_up(_table(function, integer_bits), x), np.int32)


def _short(x: Value) -> Value:
    return ops.clip(x, -32768, 32767)


@dataclass(frozen=True)
class IntegerLayer(Layer):
    """Gates are Q3 in 16 bits before their sigmoid or tanh, and Q0 after. See `fixed_math`."""

    hidden: Spec
    cell: Spec
    inner: Sequence[Spec]  # each gate before its normalization, then the input of the projection

    @property
    def cell_bits(self) -> int:
        power = power_of_two(self.cell.scale)
        if self.cell.dtype != np.int16 or power is None or not -15 <= power <= -9:
            raise FerruleError(f"{self.cell.name!r} must be int16, scaled by 2^-15 to 2^-9")
        return 15 + power

    def gate_scale(self, index: int) -> float:
        return self.inner[index].scale if self.gates[index].norm else 2**-12

    def ratios(self, field: str, scale: float) -> Array:
        gates = self.gates.items()
        return self.per_unit(
            [
                float32_ratio([getattr(g, field).scale, scale], [self.gate_scale(i)])
                for i, g in gates
            ]
        )

    def project(self, x: Tensor) -> Value:
        sums = self.biased(dense(x.centered(), self.joined("weights").centered()))
        return _short(requantize(sums, self.ratios("weights", x.scale)))

    def mix(self, entry: Value, hidden: Value) -> Value:
        sums = dense(Tensor(hidden, self.hidden).centered(), self.joined("recurrent").centered())
        return _short(entry + requantize(sums, self.ratios("recurrent", self.hidden.scale)))

    def gate(self, index: int, x: Value, cell: Value) -> Value:
        _, _, bias, peephole, norm = self.gates[index]
        if peephole:
            scales = [2.0 ** (self.cell_bits - 15), peephole.scale]
            seen = ops.cast(cell, np.int32) * peephole.centered()
            x = _short(x + requantize(seen, float32_ratio(scales, [self.gate_scale(index)])))
        if norm:
            x = _normalized(x, norm, bias.value)
        return _squashed("tanh" if index == CANDIDATE else "sigmoid", x, 3)

    def update(self, cell: Value, gates: dict[int, Value]) -> Value:
        admitted = gates[INPUT] if INPUT in gates else SHORT.most - gates[FORGET]
        kept = ops.round_shift(ops.cast(cell, np.int32) * gates[FORGET], 15)
        cell = _short(kept + ops.round_shift(admitted * gates[CANDIDATE], 15 + self.cell_bits))
        limit = int(min(float32_ratio([self.cell_clip], [self.cell.scale]), SHORT.most))
        return ops.cast(_clipped(cell, limit), np.int16)

    def emit(self, gate: Value, cell: Value) -> Value:
        inner, y = self.inner[4], gate * _squashed("tanh", cell, self.cell_bits)
        y = requantize(y, float32_ratio([2.0**-30], [inner.scale]))
        if not self.projection:
            return saturate(y + inner.zero, self.hidden)
        # Before a projection, LiteRT stores this with the zero point's sign turned.
        y = ops.cast(saturate(y - inner.zero, self.hidden), np.int32) + inner.zero
        y = dense(y, self.projection.centered())
        y = y + self.projection_bias.value if self.projection_bias else y
        ratio = float32_ratio([self.projection.scale, inner.scale], [self.hidden.scale])
        limit = int(min(float32_ratio([self.proj_clip], [self.hidden.scale]), 127))
        return _clipped(store(requantize(y, ratio), self.hidden), limit)


def _normalized(x: Value, norm: Tensor, bias: Value) -> Value:
    """Layer normalization, with ten more fraction bits inside."""
    count, wide = x.shape[-1], ops.cast(x, np.int64)
    mean = (ops.reduce("add", wide, -1, keepdims=True) << 10) / count
    squares = ops.reduce("add", wide * wide, -1, keepdims=True) * (2**20 // count)
    variance = ops.cast((squares - mean * mean) / 2**20, np.int32)
    fallback = max(1, int(np.float32(10000) * np.float32(norm.scale)))
    q, exponent = fixed_math.inverse_sqrt(ops.where(variance < 1, fallback, variance))
    y = rescale_by((x << 10) - ops.cast(mean, np.int32), q, exponent) * norm.centered() + bias
    return _short(requantize(ops.round_shift(y, 10), norm.scale * 2**12))


def _gates(inputs: Sequence[Any]) -> dict[int, Gate]:
    peepholes = [*inputs[9:11], None, inputs[11]]
    parts = zip(inputs[1:5], inputs[5:9], inputs[12:16], peepholes, inputs[20:24], strict=True)
    gates = {index: Gate(*part) for index, part in enumerate(parts) if index or part[0]}
    complete = all(gate.weights and gate.recurrent and gate.bias for gate in gates.values())
    ops.expect(complete, "a gate lacks its weights or its bias")
    return gates


@on_tensors("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", updates=[18, 19])
def lstm(
    *inputs: Any,
    intermediates: Sequence[Spec],
    fused_activation_function: int,
    cell_clip: float,
    proj_clip: float,
    asymmetric_quantize_inputs: bool,
    time_major: bool = True,
) -> list[Value]:
    ops.expect(len(inputs) in (20, 24), f"it needs 20 or 24 inputs, not {len(inputs)}")
    given = [x if x and x.value.size else None for x in (*inputs, None, None, None, None)]
    x, hidden, cell = inputs[0], inputs[18], inputs[19]
    shared = (_gates(given), given[16], given[17], cell_clip, proj_clip)
    layer: Layer
    if x.spec.is_quantized:
        ops.expect(len(intermediates) == 5, "only the integer LSTM with 16-bit gates is supported")
        layer = IntegerLayer(*shared, hidden.spec, cell.spec, intermediates)
    else:
        product = ProductKind(dense, asymmetric=asymmetric_quantize_inputs)
        layer = FloatLayer(*shared, product, fused_activation_function)
    return over_time(layer.step, [hidden, cell], layer.project(x), time_major)

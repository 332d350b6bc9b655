"""A product with weights, then a bias and an activation, in each of the file's number formats."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.formats.tflite.rounding import Rule, activate, requantize, store
from ferrule.formats.tflite.tensors import Spec, Tensor, collapsed
from ferrule.graph import Array, Value


@dataclass(frozen=True)
class ProductKind:
    """What tells one kind of layer from another. Its output channels come last."""

    multiply: Callable[[Value, Value], Value]
    channel_axis: int = 0  # the axis of the weights that becomes the output channels
    rule: Rule = "double"
    row_axes: tuple[int, ...] = (-1,)  # float inputs to integer weights share a scale over these
    asymmetric: bool = False  # and get a zero point too

    def __call__(
        self, x: Tensor, weights: Tensor, bias: Tensor | None, out: Spec, activation: int = 0
    ) -> Value:
        if x.spec.is_quantized:
            return self._integer(x, weights, bias, out, activation)
        weights.expect_no_unsigned_zero()
        y = self.real(x.value, weights)
        return activate(y + _flat(bias.real()) if bias else y, activation)

    def real(self, x: Value, weights: Tensor) -> Value:
        """The product alone, for float inputs."""
        if not weights.spec.is_quantized:
            return self.multiply(x, ops.as_type(weights.value, x.dtype))
        steps, scale = (_asymmetric if self.asymmetric else _symmetric)(x, self.row_axes)
        sums = self.multiply(ops.cast(steps, np.int32), weights.signed().centered())
        return ops.as_type(sums, x.dtype) * (scale * self._scales(weights))

    def _integer(
        self, x: Tensor, weights: Tensor, bias: Tensor | None, out: Spec, activation: int
    ) -> Value:
        is_wide = x.dtype == np.int16 and (bias is None or bias.dtype == np.int64)
        wide = np.int64 if is_wide else np.int32
        sums = self.multiply(x.centered(wide), weights.centered(wide))
        if bias:
            ops.expect_kind("the bias of a quantized layer", bias.value, "i")
            sums = sums + _flat(ops.cast(bias.value, wide))
        ratio = x.scale * self._scales(weights).astype(np.float64) / out.scale
        rule = "q15" if is_wide and self.rule == "double" else self.rule
        return store(requantize(sums, ratio, rule), out, activation)

    def _scales(self, weights: Tensor) -> Array:
        scales, _, axis = weights.spec.parameters
        ops.expect(
            axis in (None, self.channel_axis % weights.value.rank),
            f"tensor {weights.spec.name!r} has scales on axis {axis}, not on its output channels",
        )
        return collapsed(scales)


def _flat(bias: Value) -> Value:
    return ops.reshape(bias, [bias.size])


def _symmetric(x: Value, axes: tuple[int, ...]) -> tuple[Value, Value]:
    """Each row as 8-bit steps, and the size of its step."""
    reach = ops.reduce("max", abs(x), axes, keepdims=True)
    reach = ops.where(ops.equal(reach, 0), 127, reach)
    return ops.cast(ops.round_away(x * (127 / reach)), np.int8), reach / 127


def _asymmetric(x: Value, axes: tuple[int, ...]) -> tuple[Value, Value]:
    """Each row as 8-bit steps less their zero point, and the size of its step."""
    low = ops.cast(ops.minimum(ops.reduce("min", x, axes, keepdims=True), 0), np.float64)
    high = ops.cast(ops.maximum(ops.reduce("max", x, axes, keepdims=True), 0), np.float64)
    exact = ops.where(ops.equal(low, high), 1, (high - low) / 255)
    zero, scale = (
        ops.as_type(ops.round_away(-128 - low / exact), x.dtype),
        ops.as_type(exact, x.dtype),
    )
    stored = ops.clip(ops.round_away(x * (1 / scale) + zero), -128, 127)
    return ops.cast(stored - zero, np.int16), scale

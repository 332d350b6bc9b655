"""ONNX Runtime's mixtures of experts. A loop gives each expert that is chosen its own tokens."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.activations import gelu, relu, swish
from ferrule.formats.onnx.arguments import given
from ferrule.formats.onnx.block_weights import unpacked_rows
from ferrule.formats.onnx.registry import expect_one_of, importer
from ferrule.graph import Dim, Value, constant
from ferrule.ops.halves import widened

Activation = Callable[[Value], Value]
ACTIVATIONS: dict[str, Activation] = {
    "relu": relu,
    "gelu": lambda x: gelu(x, approximate="tanh"),
    "silu": swish,
    "identity": lambda x: x,
}
DEFAULTS = {"swiglu_limit_after_activation": 0, "use_sparse_mixer": 0}


@dataclass(frozen=True)
class Projection:
    """Weights of [experts, outputs, inputs], and biases of [experts, outputs]."""

    weights: Value
    bias: Value | None

    def check(self, experts: Dim) -> None:
        shape = self.weights.shape
        fits = len(shape) == 3 and shape[0] == experts
        ops.expect(fits, f"weights of {list(shape)} for {experts} experts")
        ops.expect(self.bias is None or self.bias.shape == shape[:2], "its biases do not fit")

    def matrix(self, expert: Value) -> Value:
        return _of(expert, self.weights)

    def __call__(self, x: Value, expert: Value) -> Value:
        # With the weights on the left, they need not be packed into panels on each turn.
        y = ops.transpose(ops.matmul(self.matrix(expert), ops.transpose(x, [1, 0])), [1, 0])
        return y if self.bias is None else y + _of(expert, self.bias)


@dataclass(frozen=True)
class QuantizedProjection(Projection):
    """The weights stay packed in bytes. Each row has one scale, or one for each block."""

    scales: Value
    zeros: Value | None
    bits: int
    block: int

    def matrix(self, expert: Value) -> Value:
        expect_one_of("the weights' width", self.bits, 2, 4, 8)
        bits, (_, rows, size) = self.bits, self.weights.shape
        codes = unpacked_rows(_of(expert, self.weights), bits, rows, size * 8 // bits)
        scale = ops.reshape(_of(expert, self.scales), [rows, -1])
        block, zero = self.block if self.scales.rank == 3 else 0, constant(1 << bits - 1, np.uint8)
        if self.zeros is not None:
            lines = scale.shape if block else (1, rows)
            zero = ops.reshape(unpacked_rows(_of(expert, self.zeros), bits, *lines), scale.shape)
        return ops.dequantize(codes, scale, zero, bits=bits, axis=int(block > 0), block=block)


def _of(expert: Value, x: Value) -> Value:
    return widened(ops.gather(x, expert, negative=False))


def activation(name: str, fusion: int, alpha: float, beta: float, limit: float) -> Activation:
    expect_one_of("activation_type", name, *ACTIVATIONS, "swiglu")
    if name != "swiglu":
        return ACTIVATIONS[name]
    expect_one_of("swiglu_fusion", fusion, 1)

    def swiglu(x: Value) -> Value:
        gate, linear = (ops.slice_axis(x, 1, start, None, 2) for start in (0, 1))
        gate, linear = ops.minimum(gate, limit), ops.clip(linear, -limit, limit)
        return swish(gate, alpha=alpha) * (linear + beta)

    return swiglu


class Route(NamedTuple):
    """Each token's experts, and their shares of its result."""

    experts: Dim
    chosen: Value
    shares: Value


def routed(logits: Value, k: int, normalize: int, shares: Value | None = None) -> Route:
    fits = logits.rank == 2 and 0 < k <= logits.shape[1]
    ops.expect(fits, f"cannot choose {k} experts by scores of {list(logits.shape)}")
    logits = widened(logits)
    chosen = ops.argsort(logits, descending=True, count=k)
    shares = ops.gather_elements(ops.softmax(logits) if shares is None else shares, chosen, 1)
    shares = widened(shares)
    if normalize:
        total = ops.reduce("add", shares, 1, True)
        shares = ops.where(ops.equal(total, 0), 0, shares / total)
    return Route(logits.shape[1], chosen, shares)


def mixture(
    x: Value, route: Route, up: Projection, activate: Activation, down: Projection
) -> Value:
    count, chosen, shares = route
    up.check(count)
    down.check(count)
    ops.expect(down.weights.shape[1:2] == x.shape[-1:], "its result must be as wide as its input")
    tokens = widened(ops.reshape(x, [chosen.shape[0], x.shape[-1]]))

    def after(expert: Value) -> Value:
        return ops.reduce("min", ops.where(chosen > expert, chosen, count))

    def turn(states: list[Value]) -> list[Value]:
        expert, total = states
        is_own = ops.equal(chosen, expert)
        rows = ops.true_places(ops.reduce("max", is_own, 1))
        share = ops.reduce("add", ops.where(is_own, shares, 0), 1, True)
        y = down(activate(up(ops.gather(tokens, rows, negative=False), expert)), expert)
        y *= ops.gather(share, rows, negative=False)
        return [after(expert), ops.scatter_at(total, [rows], y, "add")]

    firsts = [after(constant(-1, np.int64)), ops.full(tokens.shape, 0, tokens.dtype)]
    _, y = ops.while_loop(lambda states: states[0] < count, turn, firsts)
    return ops.as_type(ops.reshape(y, x.shape), x.dtype)


@importer("com.microsoft:MoE", defaults=DEFAULTS)
def mixture_of_experts(
    x: Value,
    logits: Value,
    up: Value,
    up_bias: Value | None,
    down: Value,
    down_bias: Value | None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
) -> Value:
    function = activation(
        activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit
    )
    route = routed(logits, k, normalize_routing_weights)
    return mixture(x, route, Projection(up, up_bias), function, Projection(down, down_bias))


@importer("com.microsoft:QMoE", defaults={**DEFAULTS, "quant_type": "int"})
def quantized_mixture_of_experts(
    x: Value,
    logits: Value,
    up: Value,
    up_scales: Value,
    up_bias: Value | None,
    down: Value,
    down_scales: Value,
    down_bias: Value | None,
    gate: Value | None,
    gate_scales: Value | None,
    gate_bias: Value | None,
    up_zeros: Value | None,
    down_zeros: Value | None,
    gate_zeros: Value | None,
    shares: Value | None,
    *,
    accuracy_level: int = 0,  # only permits less than float32
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    weights_prepacked: int = -1,
) -> Value:
    ops.expect(given(gate) is None, "a third projection is not supported")
    expect_one_of("weights_prepacked", weights_prepacked, -1, 0)  # 1 is a GPU's own order
    up_bits, down_bits = (
        bits or expert_weight_bits for bits in (fc1_expert_weight_bits, fc2_expert_weight_bits)
    )
    first = QuantizedProjection(up, up_bias, up_scales, up_zeros, up_bits, block_size)
    last = QuantizedProjection(down, down_bias, down_scales, down_zeros, down_bits, block_size)
    function = activation(
        activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit
    )
    # On a CPU, the softmax is over the chosen experts alone, whatever the attribute says.
    route = routed(logits, k, shares is None or normalize_routing_weights, shares)
    return mixture(x, route, first, function, last)

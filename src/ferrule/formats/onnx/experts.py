"""ONNX Runtime's mixtures of experts. A loop gives each expert that is chosen its own tokens."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.onnx.activations import gelu, relu, swish
from ferrule.formats.onnx.arguments import given
from ferrule.formats.onnx.block_weights import unpacked_rows
from ferrule.formats.onnx.registry import expect_one_of, importer
from ferrule.graph import Value, constant
from ferrule.ops.halves import widened

Activation = Callable[[Value], Value]
ACTIVATIONS: dict[str, Activation] = {
    "relu": relu,
    "gelu": lambda x: gelu(x, approximate="tanh"),
    "silu": swish,
    "identity": lambda x: x,
}
DEFAULTS = {"swiglu_limit_after_activation": 0, "use_sparse_mixer": 0}


class Projection(NamedTuple):
    """Weights of [experts, outputs, inputs], and biases of [experts, outputs]."""

    weights: Value
    bias: Value | None

    def __call__(self, x: Value, expert: Value) -> Value:
        weights = widened(ops.gather(self.weights, expert, negative=False))
        y = ops.transpose(ops.matmul(weights, ops.transpose(x, [1, 0])), [1, 0])
        if self.bias is None:
            return y
        return y + widened(ops.gather(self.bias, expert, negative=False))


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


def routed(logits: Value, k: int, normalize: int, shares: Value | None = None) -> list[Value]:
    """Each token's `k` experts, and their shares of its result."""
    fits = logits.rank == 2 and 0 < k <= logits.shape[1]
    ops.expect(fits, f"cannot choose {k} experts by scores of {list(logits.shape)}")
    logits = widened(logits)
    chosen = ops.argsort(logits, descending=True, count=k)
    shares = ops.gather_elements(ops.softmax(logits) if shares is None else shares, chosen, 1)
    shares = widened(shares)
    if normalize:
        total = ops.reduce("add", shares, 1, True)
        shares = ops.where(ops.equal(total, 0), 0, shares / total)
    return [chosen, shares]


def mixture(
    x: Value, chosen: Value, shares: Value, up: Projection, activate: Activation, down: Projection
) -> Value:
    ops.expect(up.weights.rank == down.weights.rank == 3, "its weights must have three axes")
    tokens, count = widened(ops.reshape(x, [chosen.shape[0], x.shape[-1]])), up.weights.shape[0]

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
    ops.expect(logits.shape[1:] == up.shape[:1], "it needs a score for each expert")
    function = activation(
        activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit
    )
    chosen, shares = routed(logits, k, normalize_routing_weights)
    return mixture(
        x, chosen, shares, Projection(up, up_bias), function, Projection(down, down_bias)
    )


def _dequantized(
    packed: Value, scales: Value | None, zeros: Value | None, bits: int, block: int
) -> Value:
    """Each row has one scale, or one for each block."""
    expect_one_of("the weights' width", bits, 2, 4, 8)
    if scales is None or packed.rank != 3:
        raise FerruleError("its weights must have three axes, and scales")
    experts, rows, columns = *packed.shape[:2], packed.shape[2] * 8 // bits
    codes = ops.reshape(unpacked_rows(packed, bits, experts * rows, columns), [experts, rows, -1])
    scale, zero = ops.reshape(scales, [experts, rows, -1]), constant(1 << bits - 1, np.uint8)
    if zeros is not None:
        lines = zeros.size // zeros.shape[-1]
        zero = ops.reshape(unpacked_rows(zeros, bits, lines, scale.size // lines), scale.shape)
    size = block if scales.rank == 3 else 0
    return ops.dequantize(codes, scale, zero, bits=bits, axis=2 if size else 0, block=size)


@importer("com.microsoft:QMoE", defaults={**DEFAULTS, "quant_type": "int"})
def quantized_mixture_of_experts(
    x: Value,
    logits: Value,
    up: Value,
    up_scales: Value | None,
    up_bias: Value | None,
    down: Value,
    down_scales: Value | None,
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
    ops.expect(logits.shape[1:] == up.shape[:1], "it needs a score for each expert")
    up_bits, down_bits = (
        bits or expert_weight_bits for bits in (fc1_expert_weight_bits, fc2_expert_weight_bits)
    )
    first = Projection(_dequantized(up, up_scales, up_zeros, up_bits, block_size), up_bias)
    last = Projection(_dequantized(down, down_scales, down_zeros, down_bits, block_size), down_bias)
    function = activation(
        activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit
    )
    # On a CPU, the softmax is over the chosen experts alone, whatever the attribute says.
    chosen, shares = routed(logits, k, shares is None or normalize_routing_weights, shares)
    return mixture(x, chosen, shares, first, function, last)

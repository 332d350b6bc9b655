"""Activation functions."""

import math

import numpy as np

from ferrule import ops
from ferrule.formats.common import formulas
from ferrule.formats.onnx.arguments import floating
from ferrule.formats.onnx.registry import expect_one_of, importer
from ferrule.graph import Value

# The normal distribution's share beyond a is exp(-a^2 / 2) t P(t), where t = scale / (scale + a).
# P is a minimax fit, lowest power first, whose relative error is 1.3e-7 up to a = 14.
TAIL_SCALE = 3.25
TAIL_FIT = (
    0.122727024,
    0.123308595,
    0.105858591,
    0.114888035,
    -0.0251587451,
    0.169007237,
    -0.146896238,
    0.0362655642,
)


@importer("Relu")
def relu(x: Value) -> Value:
    return ops.maximum(x, 0)


@importer("Sigmoid")
def sigmoid(x: Value) -> Value:
    return ops.sigmoid(x)


importer("LeakyRelu")(formulas.leaky_relu)


@importer("PRelu", since=7)
def prelu(x: Value, slope: Value) -> Value:
    return ops.where(x < 0, x * slope, x)


@importer("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    ops.expect_kind("ThresholdedRelu", x, "f")
    return ops.where(x > alpha, x, 0)


importer("Elu")(formulas.elu)
importer("Selu")(formulas.selu)


@importer("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(x < 0, ops.expm1(x / alpha) * alpha, x)


@importer("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    ops.expect_kind("HardSigmoid", x, "f")
    return ops.clip(x * alpha + beta, 0, 1)


@importer("HardSwish")
def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x, alpha=1 / 6)


@importer("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return x * ops.sigmoid(x * alpha)


importer("Softplus")(formulas.softplus)
importer("Softsign")(formulas.softsign)


@importer("Mish")
def mish(x: Value) -> Value:
    return x * ops.tanh(formulas.softplus(x))


@importer("Gelu", "com.microsoft:Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    expect_one_of("approximate", approximate, "none", "tanh")
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel
        return x * ops.sigmoid(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))
    return x * _normal_share(x)


def _normal_share(x: Value) -> Value:
    """The normal distribution's share below x. In float32, 1 + erf would lose the lower tail."""
    if x.dtype == np.float64:
        return (ops.erf(x * math.sqrt(0.5)) + 1) * 0.5
    t = TAIL_SCALE / (abs(x) + TAIL_SCALE)
    fit = ops.as_value(TAIL_FIT[-1], x.dtype)
    for coefficient in TAIL_FIT[-2::-1]:
        fit = fit * t + coefficient
    tail = ops.exp(x * x * -0.5) * t * fit
    return ops.where(x < 0, tail, 1 - tail)


@importer("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    wide = floating(x)
    shrunk = ops.where(wide < -lambd, wide + bias, ops.where(wide > lambd, wide - bias, 0))
    return ops.as_type(shrunk, x.dtype)

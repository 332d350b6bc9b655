"""One rescale where a quantized layer spells several, as ONNX's `QLinear` operators have.

It rounds otherwise, so it is part of a model's meaning, and runs for both engines.

    quantize(sums * a + bias, s) == quantize((sums + bias / a) * (a / s), 1)
    quantize(dequantize(x, a) + dequantize(y, b), s) == quantize(x * (a / s) + y * (b / s), 1)
"""

import math

import numpy as np

from ferrule import ops
from ferrule.graph import Value, apply, constant, size_of
from ferrule.ops.elementwise import Cast, Elementwise
from ferrule.ops.products import Conv, MatMul
from ferrule.ops.quantization import Dequantize, Quantize
from ferrule.ops.views import Reshape, Transpose
from ferrule.passes.magnitudes import reach
from ferrule.passes.patterns import AnyValue, call, rule

SCALED = call(Cast, AnyValue("sums")) * AnyValue("factor")
BIASED = call("add", SCALED, AnyValue("bias"))
CLAMPS = Elementwise("max"), Elementwise("min")
DEEPEST = 6
MOST_BIAS = 2**24


@rule(call(Quantize, AnyValue("x"), AnyValue("scale"), AnyValue("zero")))
def rescale_once(op: Quantize, x: Value, scale: Value, zero: Value) -> Value | None:
    step = ops.scalar_of(scale) or 0
    if op.ties != "even" or x.dtype != np.float32 or not 2**-40 < step < 2**40:
        return None
    steps = _divided(x, step, DEEPEST)
    return None if steps is None else apply(op, steps, ops.full(scale.shape, 1, x.dtype), zero)


def _divided(x: Value, step: float, depth: int, is_term: bool = False) -> Value | None:
    """`x / step`, if the division folds into constants."""
    if x.constant:
        return x / step
    if (found := BIASED.match(x)) and (y := _with_integer_bias(**found)) is not None:
        x = y
    if (found := SCALED.match(x)) and _is_scaled(**found):
        factor: Value = found["factor"]
        return ops.cast(found["sums"], x.dtype) * (factor / step)
    if is_term and isinstance(x.op, Dequantize) and x.operands[1].constant:
        codes, scale, zero = x.operands
        return apply(x.op, codes, ops.cast(scale, x.dtype) / step, zero)
    is_sum = x.op == Elementwise("add")
    if is_term and is_sum and not any(part.constant for part in x.operands):
        return None  # a sum of sums is a residual stream, which each reader would then repeat
    commutes = isinstance(x.op, Reshape | Transpose) or x.op in CLAMPS
    if not x.op or not depth or not (is_sum or commutes):
        return None
    tried = (_divided(part, step, depth - 1, is_term or is_sum) for part in x.operands)
    parts = [part for part in tried if part is not None]
    return apply(x.op, *parts) if len(parts) == len(x.operands) else None


def _is_scaled(sums: Value, factor: Value) -> bool:
    return sums.dtype == np.int32 and bool(factor.constant)


def _has_room(sums: Value) -> bool:
    """Whether these are sums of products so small and few that a bias cannot make them wrap."""
    if sums.dtype != np.int32 or not isinstance(sums.op, Conv | MatMul):
        return False
    left, right = sums.operands
    terms = right.shape[-2] if isinstance(sums.op, MatMul) else size_of(right.shape[:-1])
    most = reach(left) * reach(right) * terms if isinstance(terms, int) else math.inf
    return most + MOST_BIAS < 2**31


def _with_integer_bias(sums: Value, factor: Value, bias: Value) -> Value | None:
    """Quantizers store a bias as a whole number of the sums' steps."""
    if not _has_room(sums) or factor.data is None or bias.data is None:
        return None
    with np.errstate(all="ignore"):
        steps = bias.data.astype(np.float64) / factor.data
        is_whole = (abs(steps - np.rint(steps)) <= abs(steps) * 2**-22) & (abs(steps) < MOST_BIAS)
    if not is_whole.all():
        return None
    return ops.cast(sums + constant(np.rint(steps), np.int32), factor.dtype) * factor

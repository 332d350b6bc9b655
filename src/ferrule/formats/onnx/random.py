"""Operators that draw random numbers."""

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.arguments import scalar
from ferrule.formats.onnx.blocks import OnnxBlock, OnnxStep
from ferrule.formats.onnx.messages import TensorProto
from ferrule.formats.onnx.registry import Ints, importer
from ferrule.formats.onnx.tensors import code_of, dtype_of, small_float
from ferrule.graph import DType, Value, constant
from ferrule.ops import draws

FLOAT, INT32 = TensorProto.FLOAT, TensorProto.INT32
HAVE_SUBGRAPHS = {"If", "Loop", "Scan", "SequenceMap"}  # any other body is a function's
ALWAYS_RANDOM = {"Bernoulli", "Multinomial"} | {
    f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")
}


def is_random(block: OnnxBlock, outer: frozenset[str] = frozenset()) -> bool:
    """`outer` names the tensors from outside it that are always false."""
    known = block.constants | {
        step.outputs[0]: step.attributes["value"]
        for step in block.steps
        if step.operator == "Constant" and "value" in step.attributes
    }
    flags = {name: x for name, x in known.items() if x.dtype == bool and x.size == 1}
    false = {*outer, *(name for name, x in flags.items() if not ops.scalar_of(x))}
    for step in block.steps:
        if step.operator == "Identity" and step.inputs[0] in false:
            false.update(step.outputs)

    def passed(step: OnnxStep, body: OnnxBlock) -> frozenset[str]:
        if step.operator in HAVE_SUBGRAPHS:
            return frozenset(false - set(body.inputs))
        return frozenset(a for a, b in zip(body.inputs, step.inputs, strict=False) if b in false)

    def may_draw(step: OnnxStep) -> bool:
        if step.operator == "Dropout":
            return len(step.inputs) > 2 and step.inputs[2] not in false
        inner = (x for x in step.attributes.values() if isinstance(x, OnnxBlock))
        return step.operator in ALWAYS_RANDOM or any(is_random(x, passed(step, x)) for x in inner)

    return any(map(may_draw, block.steps))


def _type(code: int | None, like: Value) -> DType:
    return like.dtype if code is None else dtype_of(code)


@importer("RandomUniformLike")
def uniform_like(
    x: Value,
    *,
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> Value:
    return uniform(shape=x.shape, dtype=dtype or code_of(x.dtype), high=high, low=low, seed=seed)  # type: ignore[arg-type]


@importer("RandomUniform")
def uniform(
    *,
    shape: Ints,
    dtype: int = FLOAT,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> Value:
    x = draws.uniform(shape, dtype_of(dtype), seed) * (high - low) + low
    stored = (small_float(dtype) or x.dtype).type
    last = float(np.nextafter(stored(high), stored(low)))  # or rounding could reach `high`
    return ops.minimum(x, last) if low < high else x


@importer("RandomNormalLike")
def normal_like(
    x: Value,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return draws.normal(x.shape, _type(dtype, x), seed) * scale + mean


@importer("RandomNormal")
def normal(
    *,
    shape: Ints,
    dtype: int = FLOAT,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return draws.normal(shape, dtype_of(dtype), seed) * scale + mean


@importer("Bernoulli")
def bernoulli(chance: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    ops.expect_kind("a probability", chance, "f")
    wide = np.promote_types(chance.dtype, np.float32)
    is_one = draws.uniform(chance.shape, wide, seed) < ops.cast(chance, wide)
    return ops.cast(is_one, _type(dtype, chance))


@importer("Multinomial")
def multinomial(
    logits: Value, *, dtype: int = INT32, sample_size: int = 1, seed: float | None = None
) -> Value:
    return ops.cast(draws.categorical(logits, sample_size, seed), dtype_of(dtype))


@importer("Dropout", since=7)
def dropout_by_attribute(x: Value, *, ratio: float = 0.5) -> list[Value]:
    return [x, ops.full(x.shape, 1, x.dtype)]


@importer("Dropout", since=10)
def dropout_with_bool_mask(x: Value, *, ratio: float = 0.5) -> list[Value]:
    return dropout(x, None, None)


@importer("Dropout", since=12)
def dropout(
    x: Value, ratio: Value | None, training: Value | None, *, seed: int | None = None
) -> list[Value]:
    if training is None or ops.scalar_of(training) is False:
        return [x, ops.full(x.shape, True, bool)]
    share = constant(0.5, np.float32) if ratio is None else ops.cast(scalar(ratio), np.float32)
    share = ops.where(scalar(training), share, 0)
    share = ops.check(share, (share >= 0) & (share < 1), "its ratio must be from 0 up to 1")
    is_kept = draws.uniform(x.shape, share.dtype, seed) >= share
    return [ops.where(is_kept, x * ops.as_type(1 / (1 - share), x.dtype), 0), is_kept]

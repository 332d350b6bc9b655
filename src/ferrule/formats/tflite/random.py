"""Operators that draw random numbers."""

from ferrule import ops
from ferrule.formats.common.checks import single_size
from ferrule.formats.tflite.table import on_stored
from ferrule.formats.tflite.tensors import Spec
from ferrule.graph import Value
from ferrule.ops import draws


def _own_seed(seed: int, seed2: int) -> draws.Seed:
    return (seed, seed2) if seed or seed2 else None


@on_stored("RANDOM_UNIFORM", draws=True)
def uniform(shape: Value, *, out: Spec, seed: int = 0, seed2: int = 0) -> Value:
    return draws.uniform(ops.dims(shape), out.dtype, _own_seed(seed, seed2))


@on_stored("RANDOM_STANDARD_NORMAL", draws=True)
def normal(shape: Value, *, out: Spec, seed: int = 0, seed2: int = 0) -> Value:
    return draws.normal(ops.dims(shape), out.dtype, _own_seed(seed, seed2))


@on_stored("MULTINOMIAL", draws=True)
def multinomial(logits: Value, count: Value, *, out: Spec, seed: int = 0, seed2: int = 0) -> Value:
    classes = draws.categorical(logits, single_size(count), _own_seed(seed, seed2))
    return ops.cast(classes, out.dtype)

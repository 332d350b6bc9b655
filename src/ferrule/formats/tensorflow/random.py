"""Random operators. The stateless ones give TensorFlow's own numbers.

The others draw from Ferrule's generator, or take from it a new key for TensorFlow's.
"""

import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from ferrule import ops
from ferrule.formats.common.checks import single_size
from ferrule.formats.common.picks import entries_of
from ferrule.formats.common.sizes import required
from ferrule.formats.tensorflow.blocks import TfTrace
from ferrule.formats.tensorflow.philox import WIDE, Philox
from ferrule.formats.tensorflow.registry import importer
from ferrule.formats.tensorflow.tensors import TypeName, cast_to, declared_dtype, dtype_of
from ferrule.graph import Dim, DType, Value, constant
from ferrule.ops import draws
from ferrule.ops.weight_formats.floats import float_info

PHILOX, AUTOMATIC = 1, 3  # algorithms. On a CPU, TensorFlow's choice is Philox
FLOAT, UINT64, INT64 = TypeName("float"), np.dtype(np.uint64), np.dtype(np.int64)

Distribution = Callable[[Philox, Sequence[Dim], int], Value]


def _own_seed(trace: TfTrace, seed: int, seed2: int) -> draws.Seed:
    """Nodes with one seed draw alike, as in TensorFlow, unless different calls lead to them."""
    return (seed, seed2, zlib.crc32(repr(trace.calls).encode())) if seed or seed2 else None


def _fresh(trace: TfTrace, seed: int, seed2: int) -> Philox:
    return Philox(draws.bits((), _own_seed(trace, seed, seed2)), *[constant(0, WIDE)] * 2)


def _keyed(key: Value, counter: Value, algorithm: Value) -> Philox:
    fits = key.shape == (1,) and counter.rank == 1 and counter.size >= 2
    ops.expect(fits, f"a key of {list(key.shape)} with a counter of {list(counter.shape)}")
    is_philox = ops.equal(algorithm, PHILOX) | ops.equal(algorithm, AUTOMATIC)
    key = required(key, is_philox, "only the Philox algorithm is supported")
    return Philox(ops.reshape(key, ()), *entries_of(ops.narrow(counter, 0, 0, 2)))


@importer("StatelessRandomGetAlg", gives="int32")
def algorithm() -> Value:
    return constant(PHILOX, np.int32)


@importer("StatelessRandomGetKeyCounter", gives={"key": "uint64", "counter": "uint64"})
@importer(
    "StatelessRandomGetKeyCounterAlg", gives={"key": "uint64", "counter": "uint64", "alg": "int32"}
)
def key_and_counter(seed: Value) -> list[Value]:
    key, *counter = Philox.seeded(seed)
    return [ops.reshape(key, [1]), ops.stack(counter, 0), algorithm()]


def _digits(name: TypeName) -> int:
    ops.expect(name in ("half", "bfloat16", "float", "double"), f"cannot draw {name}")
    return int(float_info(declared_dtype(name)).nmant)


@importer("RandomUniform", gives="dtype", draws=True)
def uniform(
    shape: Value, *, dtype: TypeName, trace: TfTrace, seed: int = 0, seed2: int = 0
) -> Value:
    steps = 2.0 ** _digits(dtype)
    x = draws.uniform(ops.dims(shape), dtype_of(dtype), _own_seed(trace, seed, seed2))
    return ops.floor(x * steps) / steps if dtype == "bfloat16" else x  # it must not round up to 1


@importer("RandomStandardNormal", gives="dtype", draws=True)
def normal(
    shape: Value, *, dtype: TypeName, trace: TfTrace, seed: int = 0, seed2: int = 0
) -> Value:
    x = draws.normal(ops.dims(shape), dtype_of(dtype), _own_seed(trace, seed, seed2))
    return cast_to(x, dtype)


@importer("TruncatedNormal", gives="dtype", draws=True)
def truncated_normal(
    shape: Value, *, dtype: TypeName, trace: TfTrace, seed: int = 0, seed2: int = 0
) -> Value:
    x = _fresh(trace, seed, seed2).truncated_normal(ops.dims(shape), _digits(dtype))
    return cast_to(x, dtype)


def _stateless(name: str, distribution: Distribution) -> None:
    @importer(name, gives="dtype=float")
    def by_seed(shape: Value, seed: Value, *, dtype: TypeName = FLOAT) -> Value:
        return cast_to(distribution(Philox.seeded(seed), ops.dims(shape), _digits(dtype)), dtype)

    @importer(f"{name}V2", gives="dtype=float")
    def by_key(
        shape: Value, key: Value, counter: Value, alg: Value, *, dtype: TypeName = FLOAT
    ) -> Value:
        generator = _keyed(key, counter, alg)
        return cast_to(distribution(generator, ops.dims(shape), _digits(dtype)), dtype)


_stateless("StatelessRandomUniform", Philox.uniform)
_stateless("StatelessRandomNormal", Philox.normal)
_stateless("StatelessTruncatedNormal", Philox.truncated_normal)


def _between(generator: Philox, shape: Value, low: Value, high: Value) -> Value:
    ops.expect_kind("a bound", low, "iu")
    sizes, unsigned = ops.dims(shape), np.dtype(f"u{low.dtype.itemsize}")
    low, high = ops.reshape(low, ()), ops.reshape(high, ())
    is_valid = (low < high) | ops.equal(ops.reduce("min", shape), 0)
    span = ops.cast(required(high, is_valid, "its range is empty") - low, unsigned)
    return ops.cast(ops.rem(generator.integers(sizes, unsigned), span), low.dtype) + low


@importer("RandomUniformInt", gives="Tout", draws=True)
def integers(
    shape: Value, low: Value, high: Value, *, trace: TfTrace, seed: int = 0, seed2: int = 0
) -> Value:
    return _between(_fresh(trace, seed, seed2), shape, low, high)


@importer("StatelessRandomUniformInt", hints=["dtype"], gives="dtype")
def integers_by_seed(shape: Value, seed: Value, low: Value, high: Value) -> Value:
    return _between(Philox.seeded(seed), shape, low, high)


@importer("StatelessRandomUniformIntV2", hints=["dtype"], gives="dtype")
def integers_by_key(
    shape: Value, key: Value, counter: Value, alg: Value, low: Value, high: Value
) -> Value:
    return _between(_keyed(key, counter, alg), shape, low, high)


@importer("StatelessRandomUniformFullInt", gives="dtype=uint64")
def bits_by_seed(shape: Value, seed: Value, *, dtype: DType = UINT64) -> Value:
    return Philox.seeded(seed).integers(ops.dims(shape), dtype)


@importer("StatelessRandomUniformFullIntV2", gives="dtype=uint64")
def bits_by_key(
    shape: Value, key: Value, counter: Value, alg: Value, *, dtype: DType = UINT64
) -> Value:
    return _keyed(key, counter, alg).integers(ops.dims(shape), dtype)


@importer("Multinomial", gives="output_dtype=int64", draws=True)
def classes(
    logits: Value,
    count: Value,
    *,
    trace: TfTrace,
    seed: int = 0,
    seed2: int = 0,
    output_dtype: DType = INT64,
) -> Value:
    generator = _fresh(trace, seed, seed2)
    return ops.cast(generator.categorical(logits, single_size(count)), output_dtype)


@importer("StatelessMultinomial", gives="output_dtype=int64")
def classes_by_seed(
    logits: Value, count: Value, seed: Value, *, output_dtype: DType = INT64
) -> Value:
    return ops.cast(Philox.seeded(seed).categorical(logits, single_size(count)), output_dtype)


def _gamma(generator: Philox, shape: Sequence[Dim], alpha: Value) -> Value:
    lead = len(shape) - alpha.rank
    fits = lead >= 0 and tuple(shape[lead:]) == alpha.shape
    ops.expect(fits, f"the shape {list(shape)} does not end with alpha's, {list(alpha.shape)}")
    alphas = ops.reshape(ops.broadcast_to(alpha, shape), [math.prod(shape[:lead]), alpha.size])
    return ops.reshape(ops.as_type(generator.gamma(alphas), alpha.dtype), shape)


@importer("RandomGamma", hints=["S"], draws=True)
def gamma(shape: Value, alpha: Value, *, trace: TfTrace, seed: int = 0, seed2: int = 0) -> Value:
    return _gamma(_fresh(trace, seed, seed2), [*ops.dims(shape), *alpha.shape], alpha)


@importer("StatelessRandomGammaV2", hints=["dtype"], gives="dtype")
def gamma_by_seed(shape: Value, seed: Value, alpha: Value) -> Value:
    return _gamma(Philox.seeded(seed), ops.dims(shape), alpha)


@importer("StatelessRandomGammaV3", hints=["dtype"], gives="dtype")
def gamma_by_key(shape: Value, key: Value, counter: Value, alg: Value, alpha: Value) -> Value:
    return _gamma(_keyed(key, counter, alg), ops.dims(shape), alpha)


@importer("RandomShuffle", draws=True, moves=True)
def shuffle(x: Value, *, trace: TfTrace, seed: int = 0, seed2: int = 0) -> Value:
    if not x.rank:
        return x
    keys = draws.bits(x.shape[:1], _own_seed(trace, seed, seed2))
    return ops.gather(x, ops.argsort(keys), negative=False)

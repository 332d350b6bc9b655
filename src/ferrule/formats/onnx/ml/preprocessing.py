"""Scaling, filling in, picking and joining features."""

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.ml.scores import as_rows
from ferrule.formats.onnx.registry import Floats, Ints, expect_one_of, importer
from ferrule.graph import Value, constant, size_of


def _per_feature(name: str, numbers: Floats, x: Value) -> Value:
    """One number for all the features, or one for each entry of the last axis."""
    if len(numbers) == 1:
        return constant(numbers[0], x.dtype)
    fits = x.rank and len(numbers) == x.shape[-1]
    ops.expect(fits, f"{name} has {len(numbers)} numbers, for the shape {list(x.shape)}")
    return constant(numbers, x.dtype)


@importer("ai.onnx.ml:Scaler")
def scaler(x: Value, *, offset: Floats = (0,), scale: Floats = (1,)) -> Value:
    x = x if x.dtype == np.float64 else ops.cast(x, np.float32)
    y = (x - _per_feature("offset", offset, x)) * _per_feature("scale", scale, x)
    return ops.cast(y, np.float32)


@importer("ai.onnx.ml:Normalizer")
def normalizer(x: Value, *, norm: str = "MAX") -> Value:
    expect_one_of("norm", norm, "MAX", "L1", "L2")
    rows = ops.cast(as_rows(x), np.float32)
    terms = {"MAX": rows, "L1": abs(rows), "L2": rows * rows}[norm]
    size = ops.reduce("max" if norm == "MAX" else "add", terms, 1, keepdims=True)
    size = ops.sqrt(size) if norm == "L2" else size
    return ops.reshape(rows / ops.where(ops.equal(size, 0), 1, size), x.shape)


@importer("ai.onnx.ml:Imputer")
def imputer(
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    if x.dtype.kind == "f":
        fill = _per_feature("imputed_value_floats", imputed_value_floats, x)
        if np.isnan(replaced_value_float):
            return ops.where(ops.equal(x, x), x, fill)
        return ops.where(ops.equal(x, replaced_value_float), fill, x)
    fill = _per_feature("imputed_value_int64s", imputed_value_int64s, x)
    return ops.where(ops.equal(x, replaced_value_int64), fill, x)


@importer("ai.onnx.ml:Binarizer")
def binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    return ops.cast((x if x.dtype.kind == "f" else ops.cast(x, np.float64)) > threshold, x.dtype)


@importer("ai.onnx.ml:ArrayFeatureExtractor")
def array_feature_extractor(x: Value, indices: Value) -> Value:
    """A list of features gives one row."""
    picked = ops.gather(x, ops.reshape(indices, [indices.size]), -1, negative=False)
    return ops.with_rank(picked, max(x.rank, 2))


@importer("ai.onnx.ml:FeatureVectorizer")
def feature_vectorizer(*inputs: Value, inputdimensions: Ints) -> Value:
    """Each input is cut, or padded with zeros, to its number of features."""
    fits = len(inputdimensions) == len(inputs) and min(inputdimensions, default=0) >= 0
    ops.expect(fits, f"inputdimensions is {list(inputdimensions)}, for {len(inputs)} inputs")
    parts = []
    for x, wanted in zip(inputs, inputdimensions, strict=True):
        rows, *rest = x.shape if x.rank > 1 else (1, x.size)
        x = ops.reshape(ops.cast(x, np.float32), (rows, size_of(rest)))
        parts.append(ops.pad(x, [(0, 0), (0, wanted - x.shape[1])]))
    return ops.concat(parts, 1)

"""Categories and labels. Strings have become numbers by now: see `strings.py`."""

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.ml.lookup import look_up
from ferrule.formats.onnx.ml.scores import as_rows
from ferrule.formats.onnx.registry import Floats, Ints, importer
from ferrule.graph import Array, Value, constant


def listed(name: str, tensor: Value | None, floats: Floats = (), ints: Ints = ()) -> Array:
    """An attribute that a node may give in any one of these forms."""
    forms = (tensor is not None) + bool(floats) + bool(ints)
    ops.expect(forms <= 1, f"{name} is given in {forms} forms")
    if tensor is None:
        return np.array(floats, np.float32) if floats else np.array(ints, np.int64)
    assert tensor.data is not None
    return tensor.data.ravel()


@importer("ai.onnx.ml:OneHotEncoder")
def one_hot_encoder(x: Value, *, cats_int64s: Ints, zeros: int = 1) -> Value:
    found = ops.equal(ops.unsqueeze(ops.cast(x, np.int64), x.rank), constant(cats_int64s, np.int64))
    y = ops.cast(found, np.float32)
    if zeros:
        return y
    return ops.check(y, ops.reduce("max", found, -1, keepdims=True), "a category is unknown")


@importer("ai.onnx.ml:LabelEncoder", "ai.onnx.ml:CategoryMapper")
def label_encoder(
    x: Value,
    *,
    keys_int64s: Ints = (),
    keys_floats: Floats = (),
    keys_tensor: Value | None = None,
    values_int64s: Ints = (),
    values_floats: Floats = (),
    values_tensor: Value | None = None,
    default_int64: int = -1,
    default_float: float = -0.0,
    default_tensor: Value | None = None,
    default_string: str = "_Unused",
) -> Value:
    keys = listed("keys", keys_tensor, keys_floats, keys_int64s)
    values = listed("values", values_tensor, values_floats, values_int64s)
    ops.expect(keys.dtype == x.dtype, f"its keys are {keys.dtype}, but its input is {x.dtype}")
    default = np.array(default_float if values.dtype.kind == "f" else default_int64)
    if default_tensor is not None:
        default = listed("default", default_tensor).reshape(())
    return look_up(x, keys, values, default)


@importer("ai.onnx.ml:ZipMap")
def zip_map(x: Value, *, classlabels_int64s: Ints) -> Value:
    """The maps' values, a row for each. `TensorInfo.labels` has their keys."""
    rows, count = as_rows(x), len(classlabels_int64s)
    ops.expect(rows.shape[1] == count, f"it has {count} labels for {rows.shape[1]} classes")
    return ops.cast(rows, np.float32)

"""General operators that other converters write in the domain `com.microsoft`."""

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.registry import expect_one_of, importer
from ferrule.formats.onnx.shapes import range_of
from ferrule.graph import Value, constant


@importer("com.microsoft:CDist")
def distances(a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    """From each row of `a` to each row of `b`."""
    expect_one_of("metric", metric, "sqeuclidean", "euclidean")
    fits = a.rank == b.rank == 2 and a.shape[1] == b.shape[1]
    ops.expect(fits, f"cannot compare the rows of {list(a.shape)} and {list(b.shape)}")
    gaps = ops.unsqueeze(a, 1) - b
    squares = ops.reduce("add", gaps * gaps, 2)
    return ops.sqrt(squares) if metric == "euclidean" else squares


@importer("com.microsoft:GatherND")
def gather_nd(x: Value, indices: Value) -> Value:
    return ops.gather_nd(x, indices)


@importer("com.microsoft:MatMulInteger16")
def matmul_integer16(a: Value, b: Value) -> Value:
    ops.expect(a.dtype == b.dtype == np.int16, f"expected int16, not {a.dtype} and {b.dtype}")
    return ops.matmul(ops.cast(a, np.int32), ops.cast(b, np.int32))


@importer("com.microsoft:Range")
def range_with_optional_step(start: Value, limit: Value, delta: Value | None) -> Value:
    return range_of(start, limit, constant(1, start.dtype) if delta is None else delta)

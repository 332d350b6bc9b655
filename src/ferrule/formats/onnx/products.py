"""Matrix products."""

import numpy as np

from ferrule import ops
from ferrule.formats.common.einsum import einsum
from ferrule.formats.onnx.registry import importer
from ferrule.formats.onnx.shapes import transpose
from ferrule.graph import Value


@importer("MatMul")
def matmul(a: Value, b: Value) -> Value:
    ops.expect(a.dtype == b.dtype, f"cannot multiply {a.dtype} by {b.dtype}")
    return ops.matmul(a, b)


@importer("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    ops.expect(b.rank == 2, f"expected a matrix, not {list(b.shape)}")
    a = _flipped(a) if transA and a.rank > 1 else a
    y = _times(matmul(a, _flipped(b) if transB else b), alpha)
    if c is None or beta == 0:
        return y
    total = y + _times(c, beta)
    ops.expect(total.shape == y.shape, f"cannot add {list(c.shape)} to {list(y.shape)}")
    return total


def _flipped(x: Value) -> Value:
    return transpose(x, perm=[*range(x.rank - 2), -1, -2])


def _times(x: Value, factor: float) -> Value:
    if x.dtype.kind == "f" or factor.is_integer():
        return x * factor
    return ops.as_type(ops.cast(x, np.float64) * factor, x.dtype)


importer("Einsum")(einsum)


@importer("Det")
def determinant(x: Value) -> Value:
    """Gaussian elimination in float64, on the largest pivot that is left in each column."""
    square = x.rank >= 2 and x.shape[-1] == x.shape[-2]
    ops.expect(square, f"expected square matrices, not {list(x.shape)}")
    rows, _ = ops.positions(x.shape[-2:])

    def eliminate(states: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        (matrix, product), k = states, ops.reshape(entries[0], [1])
        sizes = ops.where(rows >= k, abs(ops.gather(matrix, k, -1)), -1)
        best = ops.arg_reduce("max", sizes, -2, True)
        pivots = ops.reduce("add", ops.where(ops.equal(rows, best), matrix, 0), -2, True)
        matrix = ops.where(ops.equal(rows, best), ops.gather(matrix, k, -2), matrix)
        pivot = ops.gather(pivots, k, -1)
        ratios = ops.gather(matrix, k, -1) / ops.where(ops.equal(pivot, 0), 1, pivot)
        return [
            matrix - ratios * pivots,
            product * ops.where(ops.equal(best, k), pivot, -pivot),
        ], []

    states = [ops.cast(x, np.float64), ops.full((*x.shape[:-2], 1, 1), 1, np.float64)]
    (_, product), _ = ops.scan(eliminate, states, [ops.iota(x.shape[-1])])
    return ops.as_type(ops.reshape(product, x.shape[:-2]), x.dtype)

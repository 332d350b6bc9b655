"""Matrix products, and factoring matrices a column at a time."""

import numpy as np

from ferrule import ops
from ferrule.formats.common.einsum import einsum
from ferrule.formats.tensorflow.indexing import diagonal_of
from ferrule.formats.tensorflow.registry import importer
from ferrule.graph import DType, Value

INT32 = np.dtype(np.int32)
SINGULAR = "the matrix is not invertible"
States = tuple[list[Value], list[Value]]

importer("Einsum")(einsum)


def _turned(x: Value, turn: bool = True) -> Value:
    ops.expect(x.rank >= 2, f"expected matrices, not the shape {list(x.shape)}")
    return ops.move_axis(x, -1, -2) if turn else x


@importer("MatMul", hints=["grad_a", "grad_b"])
@importer("SparseMatMul", hints=["a_is_sparse", "b_is_sparse"], gives="float")
def matmul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    return ops.as_type(ops.matmul(_turned(a, transpose_a), _turned(b, transpose_b)), a.dtype)


@importer("BatchMatMul", "BatchMatMulV2", hints=["grad_x", "grad_y"])
def batch_matmul(a: Value, b: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    return matmul(a, b, transpose_a=adj_x, transpose_b=adj_y)


@importer("BatchMatMulV3", hints=["grad_x", "grad_y"], gives="Tout")
def batch_matmul_v3(
    a: Value, b: Value, *, Tout: DType, adj_x: bool = False, adj_y: bool = False
) -> Value:
    return batch_matmul(ops.as_type(a, Tout), ops.as_type(b, Tout), adj_x=adj_x, adj_y=adj_y)


def _square(x: Value) -> list[Value]:
    """The row and the column of each element."""
    ops.expect_kind("factoring", x, "f")
    ops.expect(x.rank >= 2 and x.shape[-1] == x.shape[-2], f"{list(x.shape)} is not square")
    return ops.positions(x.shape[-2:])


def _line(x: Value, axis: int, k: Value) -> Value:
    return ops.gather(x, ops.reshape(k, [1]), axis, negative=False)


def _factor(x: Value) -> tuple[Value, Value, Value]:
    """Gaussian elimination with partial pivoting: L and U in one, the rows' order, and its sign."""
    rows, columns = _square(x)

    def step(states: list[Value], entries: list[Value]) -> States:
        (lu, order, sign), (k,) = states, entries
        best = ops.arg_reduce("max", ops.where(rows >= k, abs(_line(lu, -1, k)), -1), -2, True)
        swap = ops.where(ops.equal(rows, k), best, ops.where(ops.equal(rows, best), k, rows))
        lu = ops.gather_elements(lu, ops.broadcast_to(swap, lu.shape), -2, negative=False)
        row = _line(lu, -2, k)
        pivot = _line(row, -1, k)
        ratios = ops.where(ops.equal(pivot, 0), 0, _line(lu, -1, k) / pivot)
        below = ops.where(columns > k, lu - ratios * row, ratios)
        lu = ops.where((rows > k) & (columns >= k), below, lu)
        order = ops.gather_elements(order, swap, -2, negative=False)
        return [lu, order, ops.where(ops.equal(best, k), sign, -sign)], []

    firsts = [
        x,
        ops.broadcast_to(rows, (*x.shape[:-1], 1)),
        ops.full((*x.shape[:-2], 1, 1), 1, x.dtype),
    ]
    lu, order, sign = ops.scan(step, firsts, [ops.iota(x.shape[-1])])[0] if x.size else firsts
    return lu, order, ops.squeeze(sign, [-2, -1])


def _substitute(matrix: Value, b: Value, lower: bool) -> Value:
    rows, _ = _square(matrix)
    ops.expect(b.shape[-2:-1] == matrix.shape[-1:], "the two sides differ in their rows")
    b = ops.broadcast_to(b, ops.broadcast_shapes(b.shape, (*matrix.shape[:-1], 1)))

    def step(states: list[Value], entries: list[Value]) -> States:
        (y,), (k,) = states, entries
        column = _line(matrix, -1, k)
        pivot = _line(column, -2, k)
        solved = _line(y, -2, k) / ops.check(pivot, ~ops.equal(pivot, 0), SINGULAR)
        y = ops.where(rows > k if lower else rows < k, y - column * solved, y)
        return [ops.where(ops.equal(rows, k), solved, y)], []

    order = ops.slice_axis(ops.iota(b.shape[-2]), 0, None, None, 1 if lower else -1)
    return ops.scan(step, [b], [order])[0][0] if b.size else b


@importer("Lu", gives={"lu": "T", "p": "output_idx_type=int32"})
def lu(x: Value, *, output_idx_type: DType = INT32) -> list[Value]:
    factors, order, _ = _factor(x)
    factors = ops.check(factors, ops.unsqueeze(~ops.equal(diagonal_of(factors), 0), -1), SINGULAR)
    return [factors, ops.cast(ops.squeeze(order, -1), output_idx_type)]


@importer("MatrixTriangularSolve")
def triangular_solve(x: Value, b: Value, *, lower: bool = True, adjoint: bool = False) -> Value:
    return _substitute(_turned(x, adjoint), b, lower != adjoint)


@importer("MatrixSolve")
def solve(x: Value, b: Value, *, adjoint: bool = False) -> Value:
    ops.expect(x.shape[:-1] == b.shape[:-1], "the two sides differ in their rows")
    factors, order, _ = _factor(_turned(x, adjoint))
    b = ops.gather_elements(b, ops.broadcast_to(order, b.shape), -2, negative=False)
    y = _substitute(ops.where(ops.equal(*_square(x)), 1, factors), b, lower=True)
    return _substitute(factors, y, lower=False)


@importer("MatrixInverse")
def inverse(x: Value, *, adjoint: bool = False) -> Value:
    identity = ops.as_type(ops.equal(*_square(x)), x.dtype)
    return solve(x, ops.broadcast_to(identity, x.shape), adjoint=adjoint)


@importer("MatrixDeterminant")
def determinant(x: Value) -> Value:
    factors, _, sign = _factor(x)
    return sign * ops.reduce("mul", diagonal_of(factors), -1)


@importer("LogMatrixDeterminant", gives={"sign": "T", "log_abs_determinant": "T"})
def log_determinant(x: Value) -> list[Value]:
    factors, _, sign = _factor(x)
    pivots = diagonal_of(factors)
    signs = ops.as_type(pivots > 0, x.dtype) - ops.as_type(pivots < 0, x.dtype)
    return [sign * ops.reduce("mul", signs, -1), ops.reduce("add", ops.log(abs(pivots)), -1)]


@importer("Cholesky")
def cholesky(x: Value) -> Value:
    rows, columns = _square(x)

    def step(states: list[Value], entries: list[Value]) -> States:
        (y,), (k,) = states, entries
        column = _line(y, -1, k)
        column = column / ops.sqrt(_line(column, -2, k))
        y = ops.where(columns > k, y - column * _turned(column), y)
        return [ops.where(ops.equal(columns, k), column, y)], []

    y = ops.scan(step, [x], [ops.iota(x.shape[-1])])[0][0] if x.size else x
    return ops.where(rows >= columns, y, 0)

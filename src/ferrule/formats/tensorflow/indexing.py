"""Operators that pick or place elements by position."""

import numpy as np

from ferrule import ops
from ferrule.formats.common import picks
from ferrule.formats.common.checks import expect_axes, expect_rank, single, single_size
from ferrule.formats.common.sizes import at_most
from ferrule.formats.tensorflow.registry import importer
from ferrule.graph import DType, Value, constant
from ferrule.graph.dims import larger

INT32 = np.dtype(np.int32)

importer("Slice", moves=True)(picks.slice_)
importer("ReverseV2", moves=True)(picks.reverse)
importer("ReverseSequence", moves=True)(picks.reverse_sequence)
importer("Where", gives="int64")(ops.nonzero)


@importer("StridedSlice", moves=True)
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    return picks.strided_slice(
        *(x, begin, end, strides),
        begin_mask=begin_mask & ~shrink_axis_mask,  # unlike in TFLite, shrinking overrides it
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )


@importer("TensorStridedSliceUpdate")
def update_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    updates: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    places = strided_slice(
        *(ops.reshape(ops.iota(x.size), x.shape), begin, end, strides),
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )
    return ops.reshape(ops.scatter(ops.reshape(x, [x.size]), places, updates), x.shape)


@importer("Gather", hints=["validate_indices"], gives="Tparams", moves=True)
def gather(x: Value, indices: Value) -> Value:
    return picks.gather(x, indices)


@importer("GatherV2", gives="Tparams", moves=True)
def gather_v2(x: Value, indices: Value, axis: Value, *, batch_dims: int = 0) -> Value:
    return picks.gather(x, indices, axis=single(axis), batch_dims=batch_dims)


def _expect_strict(policy: str) -> None:
    ops.expect(policy in ("", "DEFAULT", "ERROR"), f"the policy {policy!r} is not supported")


@importer("GatherNd", gives="Tparams", moves=True)
def gather_nd(x: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    _expect_strict(bad_indices_policy)
    return ops.gather_nd(x, indices, negative=False)


@importer("OneHot")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1) -> Value:
    return picks.one_hot(indices, depth, on, off, axis=axis)


@importer("Roll", moves=True)
def roll(x: Value, shifts: Value, axes: Value) -> Value:
    ops.expect(shifts.size == axes.size, f"{shifts.size} shifts for {axes.size} axes")
    moves = picks.entries_of(ops.cast(ops.reshape(shifts, [shifts.size]), np.int64))
    for shift, axis in zip(moves, ops.ints(axes), strict=True):
        if size := x.shape[ops.wrap_axis(axis, x.rank)]:
            places = ops.rem(ops.iota(size) - ops.rem(shift, size) + size, size)
            x = ops.gather(x, places, axis, negative=False)
    return x


@importer("InvertPermutation")
def invert_permutation(x: Value) -> Value:
    expect_rank(x, 1)
    count = x.shape[0]
    inverse = ops.scatter(ops.full([count], -1, x.dtype), x, ops.as_type(ops.iota(count), x.dtype))
    return ops.check(inverse, inverse >= 0, "it is not a permutation")


def _scatter(x: Value, indices: Value, updates: Value, function: str | None) -> Value:
    expect_axes(indices, 1, "indices")
    indices = ops.unsqueeze(indices, -1) if indices.rank == 1 else indices
    fits = updates.shape == indices.shape[:-1] + x.shape[int(indices.shape[-1]) :]
    ops.expect(fits, f"indices of {list(indices.shape)} for updates of {list(updates.shape)}")
    function = "max" if function == "add" and x.dtype == bool else function
    return ops.scatter_at(x, picks.entries_of(indices), updates, function, negative=False)


def _tensor_scatter(name: str, function: str | None, negated: bool = False) -> None:
    @importer(f"TensorScatter{name}")
    def scatter(x: Value, indices: Value, updates: Value, *, bad_indices_policy: str = "") -> Value:
        _expect_strict(bad_indices_policy)
        return _scatter(x, indices, -updates if negated else updates, function)


_tensor_scatter("Update", None)
_tensor_scatter("Add", "add")
_tensor_scatter("Sub", "add", negated=True)
_tensor_scatter("Max", "max")
_tensor_scatter("Min", "min")


@importer("ScatterNd")
def scatter_nd(
    indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str = ""
) -> Value:
    _expect_strict(bad_indices_policy)
    return _scatter(ops.full(ops.dims(shape), 0, updates.dtype), indices, updates, "add")


@importer("SparseToDense", hints=["validate_indices"])
def sparse_to_dense(indices: Value, shape: Value, values: Value, default: Value) -> Value:
    indices = indices if indices.rank == 2 else ops.reshape(indices, [indices.size, 1])
    updates = ops.broadcast_to(values, indices.shape[:1])
    return _scatter(ops.broadcast_to(default, ops.dims(shape)), indices, updates, None)


@importer("SparseTensorDenseAdd")
def sparse_add(indices: Value, values: Value, shape: Value, x: Value) -> Value:
    ops.expect(tuple(ops.dims(shape)) == x.shape, "the two tensors differ in shape")
    return _scatter(x, indices, values, "add")


def _expect_main(k: Value | None) -> None:
    ops.expect(k is None or not any(ops.ints(k)), "only the main diagonal is supported")


@importer("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", hints=["align"])
def set_diagonal(x: Value, diagonal: Value, k: Value | None = None) -> Value:
    _expect_main(k)
    return picks.with_diagonal(x, diagonal)


@importer("MatrixDiag")
def from_diagonal(x: Value) -> Value:
    expect_axes(x, 1)
    return picks.with_diagonal(ops.full((*x.shape, x.shape[-1]), 0, x.dtype), x)


@importer("MatrixDiagV2", "MatrixDiagV3", hints=["align"])
def from_diagonal_v2(x: Value, k: Value, rows: Value, columns: Value, fill: Value) -> Value:
    _expect_main(k)
    expect_axes(x, 1)
    sizes = [larger(single_size(count), x.shape[-1]) for count in (rows, columns)]
    return picks.with_diagonal(ops.broadcast_to(fill, (*x.shape[:-1], *sizes)), x)


@importer("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", hints=["align"])
def diagonal_of(x: Value, k: Value | None = None, fill: Value | None = None) -> Value:
    _expect_main(k)
    expect_axes(x, 2)
    *batch, rows, columns = x.shape
    flat = ops.reshape(x, [*batch, rows * columns])
    return ops.gather(flat, ops.iota(at_most(rows, columns)) * (columns + 1), -1, negative=False)


@importer("Diag")
def diag(x: Value) -> Value:
    return ops.reshape(from_diagonal(ops.reshape(x, [x.size])), x.shape * 2)


@importer("DiagPart")
def diag_part(x: Value) -> Value:
    half = x.shape[: x.rank // 2]
    ops.expect(x.shape == half * 2, f"the two halves of {list(x.shape)} differ")
    return ops.gather_at(x, ops.positions(half) * 2, negative=False)


@importer("MatrixBandPart")
def band_part(x: Value, lower: Value, upper: Value) -> Value:
    expect_axes(x, 2)
    rows, columns = ops.positions(x.shape[-2:])
    below, above = ops.cast(lower, np.int64), ops.cast(upper, np.int64)
    inside = ((below < 0) | (rows - columns <= below)) & ((above < 0) | (columns - rows <= above))
    return ops.where(inside, x, 0)


@importer("TopK", hints=["sorted"], gives={"values": "T", "indices": "int32"})
def top_k_by_attribute(x: Value, *, k: int) -> list[Value]:
    return top_k(x, constant(k))


@importer("TopKV2", hints=["sorted"], gives={"values": "T", "indices": "index_type=int32"})
def top_k(x: Value, k: Value, *, index_type: DType = INT32) -> list[Value]:
    count = single_size(k)
    places = ops.argsort(x, -1, descending=True, count=count)
    return [ops.gather_elements(x, places, -1, negative=False), ops.cast(places, index_type)]


@importer("NthElement")
def nth_element(x: Value, n: Value, *, reverse: bool = False) -> Value:
    place = ops.gather(ops.argsort(x, -1, reverse), ops.reshape(n, [1]), -1, negative=False)
    return ops.squeeze(ops.gather_elements(x, place, -1, negative=False), -1)


@importer("InTopKV2", gives="bool")
def in_top_k(scores: Value, targets: Value, k: Value) -> Value:
    expect_rank(scores, 2, "scores")
    ops.expect_kind("InTopK", scores, "f")
    places = ops.unsqueeze(ops.cast(targets, np.int64), 1)
    inside = ops.clip(places, 0, scores.shape[1] - 1)
    own = ops.gather_elements(scores, inside, 1, negative=False)
    better = ops.reduce("add", ops.cast(scores > own, np.int64), 1)
    usable = ops.reduce("min", ops.equal(places, inside) & (abs(scores) < np.inf), 1)
    return usable & (better < ops.cast(k, np.int64))

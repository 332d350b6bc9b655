"""TensorFlow 2's lists, and TensorFlow 1's TensorArrays, whose `flow` holds such a list here."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ferrule import ops
from ferrule.formats.common.checks import single, single_size
from ferrule.formats.limits import MAX_PARTS, part_count
from ferrule.formats.tensorflow.items import Handle, Item, TensorList
from ferrule.formats.tensorflow.registry import importer
from ferrule.graph import Dim, DType, Shape, Value, constant, same
from ferrule.graph.dims import ramp
from ferrule.ops.growing import is_inner

MAX_ENTRIES = 1 << 20
LIST = {"hints": ["element_dtype"], "gives": "variant"}
ELEMENTS = {"hints": ["element_dtype", "num_elements"], "gives": "element_dtype"}
FLOW = {"gives": "float"}


def _known(shape: Shape | None) -> Shape | None:
    return None if shape is None or any(dim < 0 for dim in shape) else shape


def _shape_in(x: Value) -> Shape | None:
    return _known(tuple(ops.dims(x))) if x.rank else None


def _shaped(xs: TensorList, shape: Shape | None) -> TensorList:
    return xs if xs.element is not None else replace(xs, element=shape)


def _unset(dtype: DType, size: Value, element: Shape | None, grows: bool = False) -> TensorList:
    count = single_size(size)
    ops.expect(0 <= count <= MAX_ENTRIES, f"a list has 0 to {MAX_ENTRIES} entries, not {count}")
    return TensorList(dtype, count, element, grows)


def _get(xs: TensorList, index: Value) -> Value:
    if isinstance(xs.contents, tuple) and index.data is not None:
        place = single(index)
        ops.expect(0 <= place < xs.length, f"entry {place} of a list of {xs.length}")
        entry = xs.contents[place]
        return ops.full(xs.element_shape(), 0, xs.dtype) if entry is None else entry
    return ops.gather(xs.stacked(), ops.reshape(index, ()), negative=False)


def _is_listed(xs: TensorList, place: Value) -> bool:
    """Whether its entries can stay separate, since it is known which are meant."""
    is_fixed = place.data is not None and isinstance(xs.length, int)
    return is_fixed and not isinstance(xs.contents, Value)


def _rows(xs: TensorList, element: Shape, needed: Callable[[], Dim]) -> Value:
    """Stacked. If it may grow, zeros follow until it has the `needed` length."""
    rows = replace(xs, element=element).stacked()
    if not xs.grows:
        return rows
    length = needed()
    ops.expect(length <= MAX_ENTRIES, f"a list has 0 to {MAX_ENTRIES} entries, not {length}")
    return ops.concat([rows, ops.full((ramp(length - xs.length), *element), 0, xs.dtype)], 0)


def _pushed(xs: TensorList, x: Value) -> TensorList:
    ops.expect(x.dtype == xs.dtype, f"a list of {xs.dtype} cannot hold {x.dtype}")
    x = ops.rounded(x)
    if _is_listed(xs, constant(0)) or not xs.has_only(x.shape):
        return replace(xs, contents=(*xs.entries, x))
    rows = replace(xs, element=x.shape).stacked()
    return replace(xs, contents=ops.concat([rows, ops.unsqueeze(x, 0)], 0))


def _set(xs: TensorList, index: Value, x: Value) -> TensorList:
    ops.expect(x.dtype == xs.dtype, f"a list of {xs.dtype} cannot hold {x.dtype}")
    x = ops.rounded(x)
    if not _is_listed(xs, index) and xs.has_only(x.shape):
        if xs.grows and same(single_size(index), xs.length):
            return _pushed(xs, x)
        rows = _rows(xs, x.shape, lambda: single_size(index) + 1)
        return replace(xs, contents=ops.scatter(rows, ops.reshape(index, ()), x))
    entries, place = xs.entries, single_size(index)
    ops.expect(not is_inner(place), "the list's elements differ in shape")
    limit = MAX_PARTS if xs.grows else len(entries)
    ops.expect(0 <= place < limit, f"entry {place} of a list of {len(entries)}")
    entries += [None] * (int(place) + 1 - len(entries))
    entries[int(place)] = x
    return replace(xs, contents=tuple(entries))


def _scatter(xs: TensorList, indices: Value, rows: Value) -> TensorList:
    ops.expect(indices.shape == rows.shape[:1], "there is not one index for each row")
    rows = ops.rounded(rows)
    if not xs.has_only(rows.shape[1:]):
        part_count(indices.size)
        for i, place in enumerate(ops.ints(indices)):
            xs = _set(xs, constant(place), ops.gather(rows, constant(i)))
        return xs
    in_order = indices.data is not None and (indices.data == np.arange(indices.data.size)).all()
    if in_order and same(xs.length, rows.shape[0]):
        return replace(xs, contents=rows)
    last = ops.maximum(ops.reduce("max", indices), -1)
    old = _rows(xs, rows.shape[1:], lambda: single_size(last + 1))
    return replace(xs, contents=ops.scatter(old, indices, rows))


def _gather(xs: TensorList, indices: Value) -> Value:
    if isinstance(xs.contents, tuple) and indices.data is not None and indices.data.size:
        part_count(indices.size)
        return ops.stack([_get(xs, constant(place)) for place in ops.ints(indices)], 0)
    return ops.gather(xs.stacked(), indices, negative=False)


def _concat(xs: TensorList, tail: Shape | None) -> list[Value]:
    if isinstance(rows := xs.contents, Value) and rows.rank > 1:
        count, size, *rest = rows.shape
        return [ops.reshape(rows, [count * size, *rest]), ops.full([count], size, np.int64)]
    if xs.length == 0:
        empty = ops.full((0, *(_known(tail) or ())), 0, xs.dtype)
        return [empty, ops.full([0], 0, np.int64)]
    parts = xs.filled()
    lengths = constant(np.array([part.shape[0] for part in parts], object), np.int64)
    return [ops.concat(parts, 0), lengths]


@importer("TensorListReserve", gives="variant")
def reserve(element_shape: Value, size: Value, *, element_dtype: DType) -> TensorList:
    return _unset(element_dtype, size, _shape_in(element_shape))


@importer("EmptyTensorList", gives="variant")
def empty(element_shape: Value, most: Value, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, (), _shape_in(element_shape))


@importer("TensorListFromTensor", **LIST)
def from_tensor(x: Value, element_shape: Value) -> TensorList:
    ops.expect(x.rank, "a scalar has no entries")
    return TensorList(x.dtype, x)


@importer("TensorListGetItem", **ELEMENTS)
def get_item(xs: TensorList, index: Value, element_shape: Value) -> Value:
    return _get(_shaped(xs, _shape_in(element_shape)), index)


@importer("TensorListSetItem", **LIST)
def set_item(
    xs: TensorList, index: Value, x: Value, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    return _set(replace(xs, grows=resize_if_index_out_of_bounds), index, x)


@importer("TensorListPushBack", **LIST)
def push(xs: TensorList, x: Value) -> TensorList:
    return _pushed(xs, x)


@importer(
    "TensorListPopBack",
    hints=["element_dtype"],
    gives={"output_handle": "variant", "tensor": "element_dtype"},
)
def pop(xs: TensorList, element_shape: Value) -> list[Item]:
    ops.expect(xs.length > 0, "the list is empty")
    xs = _shaped(xs, _shape_in(element_shape))
    if isinstance(xs.contents, tuple):
        *rest, last = xs.filled()
        return [replace(xs, contents=tuple(rest)), last]
    rows, row = ops.split(xs.stacked(), 0, [xs.length - 1, 1])
    return [replace(xs, contents=rows), ops.squeeze(row, 0)]


@importer("TensorListStack", **ELEMENTS)
def stack(xs: TensorList, element_shape: Value) -> Value:
    return _shaped(xs, _shape_in(element_shape)).stacked()


@importer("TensorListGather", **ELEMENTS)
def gather(xs: TensorList, indices: Value, element_shape: Value) -> Value:
    return _gather(_shaped(xs, _shape_in(element_shape)), indices)


@importer("TensorListScatterIntoExistingList", **LIST)
def scatter(xs: TensorList, rows: Value, indices: Value) -> TensorList:
    return _scatter(xs, indices, rows)


@importer(
    "TensorListConcatV2",
    hints=["element_dtype"],
    gives={"tensor": "element_dtype", "lengths": "int64"},
)
def concat(xs: TensorList, element_shape: Value, leading_dims: Value) -> list[Value]:
    return _concat(xs, tuple(ops.dims(element_shape)[1:]))


@importer("TensorListLength", gives="int32")
def length(xs: TensorList) -> Value:
    return constant(xs.length, np.int32)


@importer(
    "TensorArrayV3",
    hints=["clear_after_read", "identical_element_shapes", "tensor_array_name"],
    gives={"handle": "resource", "flow": "variant"},
)
def array(
    size: Value,
    *,
    dtype: DType,
    element_shape: tuple[int, ...] | None = None,
    dynamic_size: bool = False,
) -> list[Item]:
    return [Handle(), _unset(dtype, size, _known(element_shape), dynamic_size)]


@importer("TensorArrayWriteV3", **FLOW)
def write(handle: Handle, index: Value, x: Value, flow: TensorList) -> TensorList:
    return _set(flow, index, x)


@importer("TensorArrayReadV3", hints=["dtype"], gives="dtype")
def read(handle: Handle, index: Value, flow: TensorList) -> Value:
    return _get(flow, index)


@importer("TensorArrayScatterV3", **FLOW)
def array_scatter(handle: Handle, indices: Value, rows: Value, flow: TensorList) -> TensorList:
    return _scatter(flow, indices, rows)


@importer("TensorArrayGatherV3", hints=["dtype"], gives="dtype")
def array_gather(
    handle: Handle,
    indices: Value,
    flow: TensorList,
    *,
    element_shape: tuple[int, ...] | None = None,
) -> Value:
    return _gather(_shaped(flow, _known(element_shape)), indices)


@importer("TensorArrayConcatV3", hints=["dtype"], gives={"value": "dtype", "lengths": "int64"})
def array_concat(
    handle: Handle, flow: TensorList, *, element_shape_except0: tuple[int, ...] | None = None
) -> list[Value]:
    return _concat(flow, element_shape_except0)


@importer("TensorArraySplitV3", **FLOW)
def array_split(handle: Handle, x: Value, lengths: Value, flow: TensorList) -> TensorList:
    return replace(flow, contents=tuple(ops.split(x, 0, ops.dims(lengths))))


@importer("TensorArraySizeV3", gives="int32")
def array_size(handle: Handle, flow: TensorList) -> Value:
    return length(flow)


@importer("TensorArrayCloseV3", gives={})
def close(handle: Handle) -> list[Value]:
    return []

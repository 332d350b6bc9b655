"""Sequences and optionals, which are resolved while the graph is built."""

from ferrule import ops
from ferrule.formats.limits import part_count
from ferrule.formats.onnx.arguments import dim_of
from ferrule.formats.onnx.messages import TypeProto
from ferrule.formats.onnx.registry import Item, Items, Nothing, importer
from ferrule.graph import Value, constant


def _place(items: Items, position: Value | None, spare: int = 0) -> int:
    """Counted from the start. By default it is the last, which `spare` puts past the end."""
    count = len(items.tensors)
    place = count + spare - 1 if position is None else int(dim_of(position))
    ops.expect(-count <= place < count + spare, f"there is no place {place} among {count} tensors")
    return place + count if place < 0 else place


@importer("SequenceEmpty")
def empty(*, dtype: int = 1) -> Items:
    return Items(())


@importer("SequenceConstruct")
def construct(*tensors: Value) -> Items:
    return Items(tensors)


@importer("SequenceLength")
def length(items: Items) -> Value:
    return constant(len(items.tensors), "int64")


@importer("SequenceAt")
def at(items: Items, position: Value) -> Value:
    return items.tensors[_place(items, position)]


@importer("SequenceInsert")
def insert(items: Items, x: Value, position: Value | None) -> Items:
    place = _place(items, position, spare=1)
    return Items((*items.tensors[:place], x, *items.tensors[place:]))


@importer("SequenceErase")
def erase(items: Items, position: Value | None) -> Items:
    place = _place(items, position)
    return Items(items.tensors[:place] + items.tensors[place + 1 :])


@importer("SplitToSequence")
def split(x: Value, sizes: Value | None, *, axis: int = 0, keepdims: int = 1) -> Items:
    if sizes is not None and sizes.rank:
        part_count(sizes.size)
        return Items(tuple(ops.split(x, axis, ops.dims(sizes))))
    total, size = x.shape[ops.wrap_axis(axis, x.rank)], 1 if sizes is None else dim_of(sizes)
    ops.expect(size > 0, f"cannot split into parts of {size}")
    rest = total % size
    parts = ops.split(x, axis, [size] * part_count(total // size) + ([rest] if rest else []))
    squeezed = sizes is None and not keepdims
    return Items(tuple(ops.squeeze(part, axis) if squeezed else part for part in parts))


@importer("ConcatFromSequence")
def join(items: Items, *, axis: int, new_axis: int = 0) -> Value:
    return (ops.stack if new_axis else ops.concat)(items.tensors, axis)


@importer("Optional")
def optional(x: Item | None, *, type: TypeProto | None = None) -> Item:
    return Nothing() if x is None else x


@importer("OptionalGetElement")
def element(x: Item) -> Item:
    ops.expect(not isinstance(x, Nothing), "the optional is empty")
    return x


@importer("OptionalHasElement")
def has_element(x: Item | None) -> Value:
    return constant(x is not None and not isinstance(x, Nothing))

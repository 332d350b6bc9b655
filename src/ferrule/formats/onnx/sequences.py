"""Sequences and optionals. Tensors that are alike can be picked and counted at run time."""

from ferrule import ops
from ferrule.formats.common.sizes import varies
from ferrule.formats.limits import part_count
from ferrule.formats.onnx.arguments import dim_of, scalar
from ferrule.formats.onnx.items import Item, Items, Nothing
from ferrule.formats.onnx.messages import TypeProto
from ferrule.formats.onnx.registry import Subgraph, as_value, importer
from ferrule.graph import Dim, Value, constant
from ferrule.ops.draws import at_turn
from ferrule.ops.flow import Attempt, drawing_scan


def _place(items: Items, position: Value | None, spare: int = 0) -> Dim:
    """Counted from the start. By default it is the last, which `spare` puts past the end."""
    count = items.length
    place = count + spare - 1 if position is None else dim_of(position)
    ops.expect(-count <= place < count + spare, f"there is no place {place} among {count} tensors")
    return place + count if place < 0 else place


def _as_rows(items: Items, position: Value | None) -> Value | None:
    """The stacked tensors, if they are alike. Separate ones stay so at a position that is fixed."""
    if isinstance(contents := items.whole, Value):
        return contents
    is_fixed = position is None or position.data is not None
    return items.rows if contents and not is_fixed and items.has_only(contents[0].shape) else None


def _spliced(items: Items, position: Value | None, new: tuple[Value, ...]) -> Items:
    """With a new tensor at this position, or without the one that is there."""
    place, rows = _place(items, position, spare=len(new)), _as_rows(items, position)
    end = place + 1 - len(new)
    if rows is None or not all(items.has_only(x.shape) for x in new):
        return Items((*items.tensors[: int(place)], *new, *items.tensors[int(end) :]))
    before, after = ops.narrow(rows, 0, 0, place), ops.narrow(rows, 0, end, items.length - end)
    return Items(ops.concat([before, *(ops.unsqueeze(x, 0) for x in new), after], 0))


@importer("SequenceEmpty")
def empty(*, dtype: int = 1) -> Items:
    return Items()


@importer("SequenceConstruct")
def construct(*tensors: Value) -> Items:
    return Items(tuple(map(ops.rounded, tensors)))


@importer("SequenceLength")
def length(items: Items) -> Value:
    return constant(items.length, "int64")


@importer("SequenceAt")
def at(items: Items, position: Value) -> Value:
    if (rows := _as_rows(items, position)) is None:
        return items.tensors[int(_place(items, position))]
    if varies(position):
        return ops.gather(rows, scalar(position))
    return ops.squeeze(ops.narrow(rows, 0, _place(items, position), 1), 0)


@importer("SequenceInsert")
def insert(items: Items, x: Value, position: Value | None) -> Items:
    x = ops.rounded(x)
    return items.appended(x) if position is None else _spliced(items, position, (x,))


@importer("SequenceErase")
def erase(items: Items, position: Value | None) -> Items:
    return _spliced(items, position, ())


@importer("SplitToSequence")
def split(x: Value, sizes: Value | None, *, axis: int = 0, keepdims: int = 1) -> Items:
    x, axis = ops.rounded(x), ops.wrap_axis(axis, x.rank)
    if sizes is not None and sizes.rank:
        part_count(sizes.size)
        return Items(tuple(ops.split(x, axis, ops.dims(sizes))))
    if sizes is None and not keepdims:
        return Items(ops.move_axis(x, axis, 0))
    total, size = x.shape[axis], 1 if sizes is None else dim_of(sizes)
    ops.expect(size > 0, f"cannot split into parts of {size}")
    if rest := total % size:
        return Items(tuple(ops.split(x, axis, [size] * part_count(total // size) + [rest])))
    parts = ops.reshape(x, [*x.shape[:axis], total // size, size, *x.shape[axis + 1 :]])
    return Items(ops.move_axis(parts, axis, 0))


@importer("ConcatFromSequence")
def join(items: Items, *, axis: int, new_axis: int = 0) -> Value:
    if isinstance(rows := items.whole, tuple):
        return (ops.stack if new_axis else ops.concat)(rows, axis)
    count, *shape = rows.shape
    axis = ops.wrap_axis(axis, len(shape) + bool(new_axis))
    if new_axis:
        return ops.move_axis(rows, 0, axis)
    shape[axis] *= count
    return ops.reshape(ops.move_axis(rows, 0, axis), shape)


@importer("SequenceMap")
def mapped(first: Items, *rest: Item, body: Subgraph, outputs: int) -> list[Items]:
    """The body gets one tensor of each sequence, and the whole of any other input."""
    sequences = [x for x in (first, *rest) if isinstance(x, Items)]
    ops.expect(all(x.length == first.length for x in sequences), "its sequences differ in length")

    def step(_: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        supply = iter(entries)
        results = body(*(next(supply) if isinstance(x, Items) else x for x in (first, *rest)))
        ops.expect(len(results) >= outputs, "its body gives too few results")
        return [], [ops.rounded(as_value(x)) for x in results[:outputs]]

    if any(isinstance(x.whole, Value) for x in sequences):
        with Attempt():
            return list(map(Items, drawing_scan(step, [], [x.rows for x in sequences])[1]))
    rows = []
    for i, xs in enumerate(zip(*(x.tensors for x in sequences), strict=True)):
        with at_turn(constant(i)):
            rows.append(step([], list(xs))[1])
    return [Items(tuple(row[i] for row in rows)) for i in range(outputs)]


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

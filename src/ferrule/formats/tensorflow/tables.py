"""Hash tables with integer keys, which a SavedModel fills once when it is loaded."""

import numpy as np

from ferrule import ops
from ferrule.formats.tensorflow.blocks import TfTrace
from ferrule.formats.tensorflow.items import Handle
from ferrule.formats.tensorflow.registry import importer
from ferrule.graph import Value, constant

TABLE = "HashTableV2"
DESCRIPTION = ("container", "shared_name", "use_node_name_sharing", "key_dtype", "value_dtype")


@importer(TABLE, hints=DESCRIPTION, gives="resource")
def handle(*, trace: TfTrace) -> Handle:
    return Handle(trace.node)


@importer("LookupTableImportV2", "InitializeTableV2", gives={})
def fill(table: Handle, keys: Value, values: Value, *, trace: TfTrace) -> list[Value]:
    ops.expect(keys.constant and values.constant, "a table must be filled with constants")
    ops.expect(table.name not in trace.tables, f"the table {table.name!r} is filled twice")
    trace.tables = {**trace.tables, table.name: (keys, values)}
    return []


def _contents(table: Handle, trace: TfTrace) -> tuple[Value, Value]:
    ops.expect(table.name in trace.tables, f"nothing fills the table {table.name!r}")
    return trace.tables[table.name]


@importer("LookupTableSizeV2", gives="int64")
def size(table: Handle, *, trace: TfTrace) -> Value:
    return constant(len(np.unique(ops.contents(_contents(table, trace)[0]))), np.int64)


@importer("LookupTableFindV2", gives="Tout")
def find(table: Handle, x: Value, default: Value, *, trace: TfTrace) -> Value:
    return look_up(*_contents(table, trace), x, default)


def look_up(keys: Value, values: Value, x: Value, default: Value) -> Value:
    """By binary search, which takes a gather for each bit of the table's size."""
    fits = keys.rank == 1 and keys.shape == values.shape
    ops.expect(fits, f"keys of {list(keys.shape)} with values of {list(values.shape)}")
    default = ops.reshape(default, ())
    if not keys.size:
        return ops.broadcast_to(default, x.shape)
    ordered, order = map(constant, np.unique(ops.contents(keys), return_index=True))
    count, place = int(ordered.size), ops.full(x.shape, 0, np.int64)
    for bit in reversed(range((count - 1).bit_length())):
        ahead = ops.minimum(place + (1 << bit), count - 1)
        place = ops.where(ops.gather(ordered, ahead, negative=False) <= x, ahead, place)
    is_there = ops.equal(ops.gather(ordered, place, negative=False), x)
    return ops.where(
        is_there, ops.gather(ops.gather(values, order), place, negative=False), default
    )

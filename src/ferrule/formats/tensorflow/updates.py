"""Operators that change a part of a variable."""

from ferrule import ops
from ferrule.formats.common import formulas
from ferrule.formats.tensorflow import indexing
from ferrule.formats.tensorflow.blocks import TfTrace
from ferrule.formats.tensorflow.items import Handle
from ferrule.formats.tensorflow.registry import IMPORTERS, importer
from ferrule.formats.tensorflow.variables import BY_PLACES, BY_ROWS, assign
from ferrule.graph import Value


def _with_rows(how: str, x: Value, indices: Value, rows: Value) -> Value:
    fits = not rows.rank or rows.shape == indices.shape + x.shape[1:]
    ops.expect(fits, f"indices of {list(indices.shape)} for updates of {list(rows.shape)}")
    if how == "Div":  # by the product of the divisors, since a row may have several
        return x / formulas.divisor(
            ops.scatter(ops.full(x.shape, 1, x.dtype), indices, rows, "mul")
        )
    if how == "Sub":
        return ops.scatter(x, indices, -rows, "add")
    return ops.scatter(x, indices, rows, None if how == "Update" else how.lower())


def _by_rows(name: str, how: str) -> None:
    @importer(name, hints=["dtype"], gives={})
    def scatter(variable: Handle, indices: Value, rows: Value, *, trace: TfTrace) -> list[Value]:
        return assign(variable, _with_rows(how, trace.read(variable), indices, rows), trace=trace)


def _by_places(name: str, how: str) -> None:
    @importer(name, hints=["use_locking"], gives={})
    def scatter(
        variable: Handle, indices: Value, x: Value, *, trace: TfTrace, bad_indices_policy: str = ""
    ) -> list[Value]:
        pure = IMPORTERS[f"TensorScatter{how}"].function
        y = pure(trace.read(variable), indices, x, bad_indices_policy=bad_indices_policy)
        return assign(variable, y, trace=trace)


for _name, _how in BY_ROWS.items():
    _by_rows(_name, _how)
for _name, _how in BY_PLACES.items():
    _by_places(_name, _how)


@importer("ResourceStridedSliceAssign", gives={})
def assign_slice(
    variable: Handle,
    begin: Value,
    end: Value,
    strides: Value,
    x: Value,
    *,
    trace: TfTrace,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> list[Value]:
    y = indexing.update_slice(
        *(trace.read(variable), begin, end, strides, x),
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )
    return assign(variable, y, trace=trace)

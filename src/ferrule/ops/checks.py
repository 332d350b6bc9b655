"""Checks that the type rules share."""

from collections.abc import Iterable, Sequence

from ferrule.errors import FerruleError
from ferrule.errors import expect as expect
from ferrule.graph import Dim, DType, Shape, Value, same

_KINDS = {"b": "bool", "i": "signed integer", "u": "unsigned integer", "f": "float"}


def expect_kind(name: str, x: Value, kinds: str) -> None:
    """`kinds` holds NumPy's letters for families of types."""
    if x.dtype.kind not in kinds:
        wanted = " or ".join(_KINDS[kind] for kind in kinds)
        raise FerruleError(f"{name} needs {wanted} tensors, not {x.dtype}")


def common_dtype(name: str, values: Sequence[Value]) -> DType:
    if any(x.dtype != values[0].dtype for x in values):
        found = " and ".join(dict.fromkeys(str(x.dtype) for x in values))
        raise FerruleError(f"{name} needs tensors of one type, not {found}")
    return values[0].dtype


def wrap_axis(axis: int, rank: int) -> int:
    """An axis that may count from the end, as one that counts from the start."""
    expect(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def wrap_axes(axes: int | Iterable[int] | None, rank: int) -> tuple[int, ...]:
    """Sorted and distinct axes. None means all of them."""
    if axes is None:
        return tuple(range(rank))
    listed = axes if isinstance(axes, Iterable) else [axes]
    return tuple(sorted({wrap_axis(axis, rank) for axis in listed}))


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, dim in enumerate(shape, rank - len(shape)):
            # The order matters: the tests that record no guard come first.
            if same(result[axis], 1):
                result[axis] = dim
            elif same(dim, 1) or dim == result[axis] or dim == 1:
                continue
            elif result[axis] == 1:
                result[axis] = dim
            else:
                listed = " and ".join(str(list(shape)) for shape in shapes)
                raise FerruleError(f"shapes {listed} do not broadcast")
    return tuple(result)


def replace_dim(shape: Shape, axis: int, dim: Dim) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])

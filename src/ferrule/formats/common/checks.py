"""Checks on an operator's inputs."""

from ferrule import ops
from ferrule.graph import Dim, Value


def expect_rank(x: Value, rank: int, role: str = "input") -> None:
    ops.expect(x.rank == rank, f"the {role} must have rank {rank}, not shape {list(x.shape)}")


def expect_axes(x: Value, least: int, role: str = "input") -> None:
    fits = x.rank >= least
    ops.expect(fits, f"the {role} must have rank {least} or more, not shape {list(x.shape)}")


def single(x: Value) -> int:
    """The one integer in a tensor, such as an axis."""
    return int(single_size(x))


def single_size(x: Value) -> Dim:
    """As `single`, for a number that may stay a symbol."""
    ops.expect(x.size == 1, f"expected one number, not shape {list(x.shape)}")
    return ops.dims(x)[0]

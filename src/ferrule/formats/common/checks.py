"""Checks on an operator's inputs."""

from ferrule import ops
from ferrule.graph import Value


def expect_rank(x: Value, rank: int, role: str = "input") -> None:
    ops.expect(x.rank == rank, f"the {role} must have rank {rank}, not shape {list(x.shape)}")


def single(x: Value) -> int:
    """The one integer in a tensor, such as an axis."""
    ops.expect(x.size == 1, f"expected one number, not shape {list(x.shape)}")
    return ops.ints(x)[0]
